"""Holds one engine in a worker, and times it with the same clock and scope as every other."""

import gc
import time
from importlib import import_module

from tvmbench.accuracy import relative_error
from tvmbench.engines.engine import Engine, Job

_IDLE_POLL, _IDLE_LIMIT = 0.005, 1.0  # seconds


class Timer:
    def __init__(self, engine: str, job: Job) -> None:
        self._network = job.network
        self._engine: Engine = import_module(f"tvmbench.engines.{engine}").load(job)
        gc.collect()
        gc.freeze()  # a framework's objects make each collection take milliseconds

    def check(self) -> tuple[str, float]:
        """The engine's description, and its error against the source."""
        self._engine.run()
        error = relative_error(self._engine.outputs(), self._network.reference_outputs())
        return self._engine.description, error

    def turn(self, warmup: int, samples: int, evaluator: bool) -> tuple[list[float], list[float]]:
        """Milliseconds by the host's clock and, for TVM, by `time_evaluator`."""
        times = []
        for _ in range(warmup + samples):
            start = time.perf_counter()
            self._engine.run()
            times.append(1e3 * (time.perf_counter() - start))
        evaluated = self._engine.evaluate(samples) if evaluator else []  # type: ignore[attr-defined]
        _wait_until_idle()
        return times[warmup:], evaluated


def _wait_until_idle() -> None:
    """Thread pools spin for a while after their work, and would slow the next engine's turn."""
    deadline = time.monotonic() + _IDLE_LIMIT
    while time.monotonic() < deadline:
        used = time.process_time()
        time.sleep(_IDLE_POLL)
        if time.process_time() - used < _IDLE_POLL / 5:
            return
