"""Holds whole networks in a worker, and times them against each other."""

import time
from collections.abc import Callable, Sequence

from tvmbench.runtime.build import Build
from tvmbench.runtime.executor import Executor, load

_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 2000


class Track:
    def __init__(self) -> None:
        self._entrants: dict[str, Executor] = {}

    def enter(self, name: str, build: Build) -> float:
        """Load a network, and return its error against its source."""
        self._entrants[name] = load(build)
        return self._entrants[name].error()

    def race(self, names: Sequence[str], seconds: float) -> list[list[float]]:
        """Each network's milliseconds, a sample for each round."""

        def lap(executor: Executor) -> float:
            start = time.perf_counter()
            executor.run()
            return 1e3 * (time.perf_counter() - start)

        return self._alternate(names, seconds, lap)

    def time_steps(self, names: Sequence[str], seconds: float) -> list[list[list[float]]]:
        """Milliseconds by network, round and step."""
        return self._alternate(names, seconds, lambda executor: executor.time_steps())

    def _alternate[T](
        self, names: Sequence[str], seconds: float, measure: Callable[[Executor], T]
    ) -> list[list[T]]:
        start = time.perf_counter()
        samples: list[list[T]] = [[] for _ in names]
        for done in range(1, _MOST_ROUNDS + 1):
            for name, own in zip(names, samples, strict=True):
                executor, before = self._entrants[name], time.perf_counter()
                # A quick network fits the caches, which the others have just taken from it.
                first = measure(executor)
                quick = len(names) > 1 and time.perf_counter() - before < 0.01
                own.append(measure(executor) if quick else first)
            elapsed = time.perf_counter() - start
            if done >= _FEWEST_ROUNDS and elapsed * (done + 1) / done > seconds:
                break
        return samples
