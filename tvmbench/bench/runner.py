"""One row's workers, and what they have measured."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain
from math import ceil, isfinite
from statistics import fmean, median
from typing import Any

import numpy as np

from tvmbench import accuracy
from tvmbench.bench import statistics
from tvmbench.bench.result import Row
from tvmbench.bench.timer import Loaded, Timer
from tvmbench.engines.engine import TVM, Entry, Job, UnavailableError
from tvmbench.errors import InputError, WorkerError
from tvmbench.workers.site import AnyWorker, Site
from tvmbench.workers.worker import Worker

_REWARM_MS = 20  # at the start of each turn, since the other engines have had the caches
_OUTLASTS_CACHES_MS = 500
_MOST_PHASES = 5  # in a turn
_NOTICE = 0.005  # seconds for a worker to hear when its turn starts
# The frameworks allocate every activation anew. Whether glibc keeps that memory between calls, or
# has it paged in again, would otherwise depend on what the process happened to free as it loaded.
KEEPING_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}


class Runner:
    def __init__(self, entry: Entry, job: Job, row: Row, site: Site, timeout: float) -> None:
        self.entry, self.row, self._job, self._timeout = entry, row, job, timeout
        streams = range(job.streams)
        self._numbers = [[*streams]] if entry.threaded else [[number] for number in streams]
        self._workers = [_start(entry, site) for _ in self._numbers]
        self.rough_ms = 0.0
        self._spans: list[np.ndarray] = []  # each round's: by stream, sample, and start or end
        self._evaluated: list[list[list[float]]] = []  # by round, stream and sample
        self._phases: list[tuple[float, float]] = []

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """One engine's failure is its own row's, and the others go on."""
        try:
            yield
        except UnavailableError as error:
            self._retire("skipped", str(error))
        except (WorkerError, InputError) as error:
            # An imported model has been accepted already. A compiled file's weights have not.
            if isinstance(error, InputError) and self._job.network.origin is None:
                raise
            self._retire("failed", str(error))

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

    def import_engine(self) -> None:
        module = self.entry.module(self._job)
        with self.guarded():
            for worker, numbers in zip(self._workers, self._numbers, strict=True):
                worker.hold(Timer.__name__, module, self._job, numbers, timeout=self._timeout)

    def load(self, warmup: int) -> None:
        """Every stream's outputs are checked. The times of loading are the first one's."""
        row, is_ours = self.row, self.entry.name == TVM
        answers = [worker.call("load", timeout=self._timeout) for worker in self._workers]
        streams = [Loaded(*each) for each in chain.from_iterable(answers)]
        first, error = streams[0], float(np.max([stream.error for stream in streams]))
        row.version, row.note, row.first_call_ms = (
            first.description,
            first.note,
            first.first_call_ms,
        )
        row.load_ms = first.load_ms + self._job.compile_ms * is_ours
        row.rel_error = error if isfinite(error) else None
        usual = accuracy.limits(self._job.precision)
        limit = first.limit or (usual.network if is_ours else usual.baseline)
        if not error <= limit:
            self._retire("wrong", accuracy.explain(error, limit))
            return
        spans = np.array(self._ask("turn", max(warmup - 1, 0), 1, timeout=self._timeout))
        self.rough_ms = float(_milliseconds(spans).max())
        self._tell("rest", timeout=self._timeout)

    def take_turn(self, samples: int) -> None:
        rewarm = min(ceil(_REWARM_MS / self.rough_ms), 20) * (self.rough_ms < _OUTLASTS_CACHES_MS)
        patience = self.rough_ms * (rewarm + samples) / 10  # a hundred times what it should take
        timeout = min(self._timeout, 60) + patience
        start = 0.0
        if len(self._workers) > 1:  # they have no barrier to meet at after warming up
            self._tell("turn", rewarm, 0, timeout=timeout)
            rewarm, start = 0, time.monotonic() + _NOTICE * len(self._workers)
        self._spans.append(np.array(self._ask("turn", rewarm, samples, start, timeout=timeout)))
        if self.entry.family == TVM:
            self._evaluated.append(self._ask("evaluate", samples, timeout=timeout))
        if self._job.mode == "train":
            self._phases += chain(*self._ask("phases", min(samples, _MOST_PHASES), timeout=timeout))
        self._tell("rest", timeout=timeout)

    @property
    def rounds(self) -> list[list[float]]:
        """Each round's milliseconds, over all streams."""
        return [_milliseconds(spans).ravel().tolist() for spans in self._spans]

    def summarise(self) -> None:
        row = self.row
        row.peak_memory_mb = sum(self._tell("peak_memory_mb", timeout=self._timeout))
        row.samples_ms = samples = list(chain.from_iterable(self.rounds))
        row.min_ms, row.mean_ms, row.max_ms = min(samples), fmean(samples), max(samples)
        row.median_ms, row.noisy = median(samples), statistics.is_noisy(samples)
        row.p90_ms, row.p99_ms = np.percentile(samples, [90, 99]).tolist()
        row.throughput = 1e3 * row.batch / row.median_ms
        if row.streams > 1:
            row.throughput = row.batch * statistics.calls_a_second(self._spans)
            row.stream_ms = np.median(_milliseconds(np.hstack(self._spans)), axis=1).tolist()
        if any(self._evaluated):
            evaluated = np.hstack(self._evaluated)
            row.evaluator_samples_ms = evaluated.ravel().tolist()
            row.evaluator_ms = float(np.median(evaluated))
            if row.streams > 1:
                row.evaluator_stream_ms = np.median(evaluated, axis=1).tolist()
        if self._phases:
            row.forward_ms, row.backward_ms = np.median(self._phases, axis=0).tolist()

    def _ask(self, method: str, *arguments: float, timeout: float) -> list[Any]:
        """Each stream's answer."""
        return list(chain.from_iterable(self._tell(method, *arguments, timeout=timeout)))

    def _tell(self, method: str, *arguments: float, timeout: float) -> list[Any]:
        """Each worker's answer. They are all called at once."""

        def call(worker: AnyWorker) -> Any:
            return worker.call(method, *arguments, timeout=timeout)

        if len(self._workers) == 1:
            return [call(self._workers[0])]
        with side_by_side(len(self._workers)) as threads:
            return list(threads.map(call, self._workers))

    def _retire(self, status: Any, reason: str) -> None:
        self.row.status, self.row.reason = status, reason
        for worker in self._workers:
            worker.kill()


@contextmanager
def side_by_side(count: int) -> Iterator[ThreadPoolExecutor]:
    """Threads that wait for workers. Ctrl-C does not wait for them: they end with their workers."""
    threads = ThreadPoolExecutor(max(count, 1))
    try:
        yield threads
    finally:
        threads.shutdown(wait=False)


def _start(entry: Entry, site: Site) -> AnyWorker:
    if site.is_remote:
        return site.worker(entry.title, Timer.__module__)
    if entry.framework:  # Keras too imports a part of SciPy that fails where torch is blocked
        return Worker(entry.title, Timer.__module__, needs_torch=True, environment=KEEPING_MEMORY)
    return Worker(entry.title, Timer.__module__)


def _milliseconds(spans: np.ndarray) -> np.ndarray:
    return np.asarray(1e3 * (spans[..., 1] - spans[..., 0]))
