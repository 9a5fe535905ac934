"""The whole-network race that ends tuning, so that the result is never slower than the start.

A kernel's neighbours change its speed, so the search's times only pick the finalists. Those are
timed inside the network. The best of each are put together, and race the network as it was.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Self

import numpy as np

from tvmbench.accuracy import TOLERANCE
from tvmbench.compiler.compiler import Compiler, Lowered
from tvmbench.errors import WrongOutputError
from tvmbench.graph.program import TemplateStep
from tvmbench.kernels.template import Schedule
from tvmbench.tuning.budget import Budget
from tvmbench.tuning.task import Task
from tvmbench.tuning.trials import Lab
from tvmbench.workers.worker import Worker
from tvmbench.workloads import Workload

Lineup = Mapping[Workload, Schedule]

_MOST_HEATS = 4
_CONTENDER = 1.15  # times the best; anything slower is no finalist
_SHARE = 0.3  # of the budget, at most, for a race with more than one heat
_TIMED_RUNS = 40  # of each network, where the time allows
_BEFORE, _AFTER = "before", "after"


@dataclass(frozen=True)
class Outcome:
    winner: Lineup
    before_ms: float | None  # None if the network's outputs were wrong
    after_ms: float
    kernel_times: Mapping[Workload, list[float]]  # the winner's, inside the network


class Race:
    def __init__(self, compiler: Compiler) -> None:
        self._compiler = compiler
        self._worker = Worker("network", "tvmbench.tuning.track")
        self._held = False
        self._entrants: dict[str, Lineup] = {}
        self._error = 0.0  # of the last network that was refused

    def open(self, lowered: Lowered, start: Lineup) -> float | None:
        """Time the network as it is. None if its outputs are wrong."""
        self._lowered, self._start = lowered, start
        began = time.monotonic()
        self._compiler.build(lowered, start)
        built = time.monotonic()
        self._hold()
        held = time.monotonic()
        right = self._enter(_BEFORE, start)
        loaded = time.monotonic()
        self._latency = median(self._worker.call("race", [_BEFORE], 0.1)[0]) / 1e3 if right else 0.0
        kernels_per_worker = len(lowered.program.kernels) / self._compiler.workers
        self._entry_seconds = (
            loaded
            - held
            + max(min(built - began, 0.15 * kernels_per_worker), 0.08 * kernels_per_worker)
        )
        return 1e3 * self._latency if right else None

    def reserve(self, budget: Budget) -> None:
        """Keep back the time for as many heats as the budget can afford."""
        allowed = _SHARE * budget.seconds_left
        affordable = (
            heats for heats in range(_MOST_HEATS, 1, -1) if self._seconds(heats) <= allowed
        )
        self._heats = next(affordable, 1)
        least = self._entry_seconds + 12 * self._latency
        budget.reserve = max(min(self._seconds(self._heats), allowed), least)

    def finish(self, tasks: Sequence[Task], lab: Lab, budget: Budget) -> Outcome:
        finalists = {task.kernel.work: _finalists(task) for task in tasks if task.best}
        for heat in range(self._heats):
            picks = {work: found[heat % len(found)] for work, found in finalists.items()}
            needed = 2 * self._entry_seconds + 20 * self._latency
            if heat == 0 or budget.seconds_left > needed:
                self._enter(f"heat {heat}", {**self._start, **picks})
        if not self._entrants:
            raise WrongOutputError(
                f"{self._lowered.network.name}'s outputs differ from its source's by "
                f"{self._error:.1e} (the limit is {TOLERANCE:.0e}), so no schedule was chosen."
            )

        names = list(self._entrants)
        spare = budget.seconds_left - self._entry_seconds * (len(names) > 2)
        times = self._time_kernels(names, min(spare / 2, self._timing_seconds(len(names))))
        if len(names) > 2:
            self._enter(_AFTER, self._combine(times, tasks, lab))
        fastest_heat = min(names, key=lambda name: (name == _BEFORE, self._total(times, name)))
        runners = [n for n in dict.fromkeys([_BEFORE, fastest_heat, _AFTER]) if n in self._entrants]
        seconds = min(budget.seconds_left, self._timing_seconds(len(runners)))
        medians = dict(
            zip(runners, map(median, self._worker.call("race", runners, seconds)), strict=True)
        )
        best = min(runners, key=medians.__getitem__)
        winner = self._entrants[best]
        kernel_times = {work: times[work, schedule] for work, schedule in winner.items()}
        return Outcome(winner, medians.get(_BEFORE), medians[best], kernel_times)

    def _seconds(self, heats: int) -> float:
        entries = heats + (heats > 1)
        return (
            entries * self._entry_seconds
            + self._timing_seconds(heats + 1)
            + self._timing_seconds(3)
        )

    def _timing_seconds(self, networks: int) -> float:
        return networks * min(max(_TIMED_RUNS * self._latency, 0.3), 1 + 5 * self._latency)

    def _hold(self) -> None:
        if not self._held:
            self._worker.hold("Track")
            self._held = True

    def _enter(self, name: str, lineup: Lineup) -> bool:
        """Add a network to the race, unless it is there already or its outputs are wrong."""
        if lineup in self._entrants.values():
            return True
        error = self._worker.call("enter", name, self._compiler.build(self._lowered, lineup))
        if error <= TOLERANCE:
            self._entrants[name] = lineup
        else:
            self._worker.call("leave", [name])
            self._error = error
        return bool(error <= TOLERANCE)

    def _time_kernels(
        self, names: Sequence[str], seconds: float
    ) -> dict[tuple[Workload, Schedule], list[float]]:
        """For each schedule in the race, its mean time over its uses, in each round."""
        steps: dict[Workload, list[int]] = {}
        for index, step in enumerate(self._lowered.program.steps):
            if isinstance(step, TemplateStep):
                steps.setdefault(step.kernel.work, []).append(index)
        times: dict[tuple[Workload, Schedule], list[float]] = {}
        for name, rounds in zip(
            names, self._worker.call("time_steps", names, seconds), strict=True
        ):
            by_step = np.array(rounds)
            for work, schedule in self._entrants[name].items():
                times.setdefault((work, schedule), []).extend(by_step[:, steps[work]].mean(axis=1))
        return times

    def _total(self, times: Mapping[tuple[Workload, Schedule], list[float]], name: str) -> float:
        lineup, kernels = self._entrants[name], self._lowered.program.kernels
        return sum(uses * median(times[k.work, lineup[k.work]]) for k, uses in kernels.items())

    def _combine(
        self,
        times: Mapping[tuple[Workload, Schedule], list[float]],
        tasks: Sequence[Task],
        lab: Lab,
    ) -> Lineup:
        """The schedule of each workload that was fastest inside the network."""
        lineup = {}
        for work, schedule in sorted(times, key=lambda pair: median(times[pair]), reverse=True):
            lineup[work] = schedule
        return lineup

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._worker.close()


def _finalists(task: Task) -> list[Schedule]:
    assert task.best and task.best_ms
    close = [s for s in task.fastest() if task.scores[s] <= _CONTENDER * task.best_ms]
    return list(dict.fromkeys([task.best, *close]))
