"""Holds one engine in a worker, and times it with the same clock and scope as every other."""

import gc
import os
import re
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from tvmbench import accuracy
from tvmbench.bench import cores
from tvmbench.devices.cpu import Cpu
from tvmbench.engines.engine import Engine, Job, Trainer
from tvmbench.workers import importing

_IDLE_POLL, _IDLE_LIMIT = 0.005, 1.0  # seconds


class Loaded(NamedTuple):
    description: str
    note: str | None
    error: float
    limit: float | None  # where the engine has its own
    load_ms: float
    first_call_ms: float | None


class _Stream:
    """One instance of an engine. It is made and called by one thread, whose pool it then uses."""

    def __init__(self, load: Callable[[Job], Any], job: Job) -> None:
        began = time.perf_counter()
        self.engine = load(job)
        load_ms = 1e3 * (time.perf_counter() - began)
        self._call = self.engine.run
        if job.mode == "train":
            trainer: Trainer = self.engine
            error, limit = map(float, trainer.check())
            note = getattr(trainer, "note", None)
            self.loaded = Loaded(trainer.description, note, error, limit, load_ms, None)
            return
        engine: Engine = self.engine
        if job.end_to_end:
            self._inputs, self._call = engine.sample(job.network), self._with_copies
        ((start, end),) = self.calls(1)
        engine.settle()
        self._call()
        error = accuracy.relative_error(engine.outputs(), engine.references(job.network))
        first_ms = 1e3 * (end - start)
        self.loaded = Loaded(engine.description, engine.note, error, None, load_ms, first_ms)

    def calls(self, count: int) -> list[tuple[float, float]]:
        """When each began and ended, by a clock that all processes share."""
        spans = []
        for _ in range(count):
            start = time.monotonic()
            self._call()
            spans.append((start, time.monotonic()))
        return spans

    def _with_copies(self) -> None:
        self.engine.set_inputs(self._inputs)
        self.engine.run()
        self.engine.outputs()


class Timer:
    """Runs the job's streams of these numbers. Most answers have an item for each."""

    def __init__(self, module: str, job: Job, numbers: Sequence[int]) -> None:
        self._job, self._streams = job, list[_Stream]()
        shares = [os.sched_getaffinity(0)] * job.streams
        if job.streams > 1 and isinstance(job.device, Cpu):
            shares = cores.share(job.streams, job.device.threads)
        # Pools inherit the affinity of the thread that starts them, some as early as the import.
        os.sched_setaffinity(0, shares[numbers[0]])
        with importing.quickly():
            self._load = import_module(module).load
        self._threads = [
            ThreadPoolExecutor(1, initializer=os.sched_setaffinity, initargs=(0, shares[number]))
            for number in numbers[1:]
        ]

    def load(self) -> list[Loaded]:
        """One after the other, since compilers are not safe in threads."""
        self._streams = [_Stream(self._load, self._job)]
        self._streams += [t.submit(_Stream, self._load, self._job).result() for t in self._threads]
        gc.collect()
        gc.freeze()  # a framework's objects make each collection take milliseconds
        return [stream.loaded for stream in self._streams]

    def turn(self, warmup: int, samples: int, start: float = 0) -> list[list[tuple[float, float]]]:
        """Streams in processes of their own meet at `start`, on the monotonic clock."""
        while time.monotonic() < start:
            pass  # a sleep would end late
        return self._together(lambda stream: stream.calls(samples), warmup)

    def evaluate(self, samples: int) -> list[list[float]]:
        """Milliseconds by TVM's `time_evaluator`, or nothing where the engine has none."""
        if not hasattr(self._streams[0].engine, "evaluate"):
            return []
        return self._together(lambda stream: stream.engine.evaluate(samples))

    def phases(self, samples: int) -> list[list[tuple[float, float]]]:
        return self._together(lambda stream: [stream.engine.phases() for _ in range(samples)])

    def rest(self) -> None:
        """Thread pools spin for a while after their work, and would slow the next engine's turn."""
        deadline = time.monotonic() + _IDLE_LIMIT
        while time.monotonic() < deadline:
            used = time.process_time()
            time.sleep(_IDLE_POLL)
            if time.process_time() - used < _IDLE_POLL / 5:
                return

    def peak_memory_mb(self) -> float:
        # `getrusage` would count what the parent held when it started this process.
        (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
        return int(kilobytes) / 1024

    def _together[T](self, work: Callable[[_Stream], T], warmup: int = 0) -> list[T]:
        gate = threading.Barrier(len(self._streams))

        def run(stream: _Stream) -> T:
            try:
                stream.calls(warmup)
            finally:  # the others must not wait for one that failed
                gate.wait()
            return work(stream)

        first, *others = self._streams
        running = [t.submit(run, stream) for t, stream in zip(self._threads, others, strict=True)]
        return [run(first), *(future.result() for future in running)]
