"""The whole-network race that ends tuning, so that the result is never slower than the start.

A kernel's neighbours change its speed, so the search's times only pick the finalists. Heats time
those inside the network. The best of each are put together, and race the network as it was.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any, Self

import numpy as np

from tvmbench import accuracy
from tvmbench.compiler.compiler import Compiler, Lowered
from tvmbench.errors import WorkerError, WrongOutputError
from tvmbench.kernels.template import Schedule
from tvmbench.tuning.budget import Budget
from tvmbench.tuning.labs import Labs
from tvmbench.tuning.task import Task
from tvmbench.workers.site import AnyWorker, Site, on_any
from tvmbench.workloads import Workload

Lineup = Mapping[Workload, Schedule]
KernelTimes = dict[tuple[Workload, Schedule], list[float]]

_TRACK = "tvmbench.tuning.track"
_MOST_HEATS = 4
_SHARE = 0.25  # of the budget, at most, for a race with several heats
_TIMED_RUNS = 40  # of each network, where the time allows
_FEWEST_RUNS = 12  # in the shortest race, all networks together
_BEFORE, _FIRST_HEAT, _COMBINED = "before", "heat 0", "combined"


@dataclass(frozen=True)
class Outcome:
    winner: Lineup
    before_ms: float | None  # None if the network's outputs were wrong
    after_ms: float
    kernel_times: KernelTimes  # inside the network


class Race:
    def __init__(self, lowered: Lowered, compiler: Compiler) -> None:
        self._lowered, self._compiler = lowered, compiler
        self._worker: AnyWorker = compiler.sites[0].worker("network", _TRACK)
        self._holder: Site | None = None  # where the entrants are loaded
        self._entrants: dict[str, Lineup] = {}
        self._start: Lineup = {}
        self._error = 0.0  # of the last network to enter
        self._limits = lowered.network.limits(lowered.program.precision)
        self._limit = self._limits.network
        self._load_seconds = self._run_seconds = 0.0
        self._heats = 1

    def open(self, start: Lineup) -> float | None:
        """Time the network as it is. None if its outputs are wrong."""
        self._start = start
        if not self._enter(_BEFORE, start):
            return None
        self._limit = max(self._error, self._limits.comfortable)  # as the compiler will demand
        (samples,) = self._call("race", [_BEFORE], 0.1)
        self._run_seconds = median(samples) / 1e3
        return float(median(samples))

    def shares(self) -> dict[Workload, float]:
        """Of the time of the network as it is."""
        (rounds,) = self._call("time_steps", [_BEFORE], 0.1)
        by_step = np.median(rounds, axis=0)
        return {work: by_step[own].sum() / by_step.sum() for work, own in self._steps().items()}

    def reserve(self, budget: Budget) -> None:
        """Keep back the time for as many heats as the budget can afford."""

        def seconds(heats: int) -> float:
            entries = (heats + (heats > 1)) * self._entry_seconds
            return entries + self._timing_seconds(heats + 1) + self._timing_seconds(3)

        allowed = _SHARE * budget.seconds_left
        self._heats = max(n for n in range(1, _MOST_HEATS + 1) if n == 1 or seconds(n) <= allowed)
        least = self._entry_seconds + _FEWEST_RUNS * self._run_seconds
        budget.reserve = max(min(seconds(self._heats), allowed), least)

    def finish(self, tasks: Sequence[Task], labs: Labs, budget: Budget) -> Outcome:
        # Time that the user asked for and the search could not use goes into more samples.
        generous = budget.seconds is not None and budget.search_seconds_left <= 0

        def timing_seconds(networks: int, available: float) -> float:
            return available if generous else min(available, self._timing_seconds(networks))

        self._enter_heats(tasks, budget)
        names, combine = list(self._entrants), self._heats > 1
        spare = budget.seconds_left - 1.5 * self._entry_seconds * combine
        times = self._time_kernels(names, timing_seconds(len(names), spare / 2))
        if combine:
            self._enter(_COMBINED, {**self._start, **_fastest_right(times, tasks, labs)})

        # Later heats hold schedules that have had no check of their own, so they cannot win.
        runners = [name for name in (_BEFORE, _FIRST_HEAT, _COMBINED) if name in self._entrants]
        if not runners:
            raise self._wrong()
        samples = self._call("race", runners, timing_seconds(len(runners), budget.seconds_left))
        medians = dict(zip(runners, map(median, samples), strict=True))
        best = min(runners, key=medians.__getitem__)
        return Outcome(self._entrants[best], medians.get(_BEFORE), medians[best], times)

    @property
    def _entry_seconds(self) -> float:
        builds = len(self._lowered.program.kernels) / self._compiler.workers
        return self._load_seconds + builds * self._compiler.device.build_seconds

    def _timing_seconds(self, networks: int) -> float:
        return networks * min(max(_TIMED_RUNS * self._run_seconds, 0.3), 1 + 5 * self._run_seconds)

    def _enter_heats(self, tasks: Sequence[Task], budget: Budget) -> None:
        """Heat n has each kernel's n-th finalist."""
        finalists = {task.kernel.work: task.finalists() for task in tasks if task.best}
        for heat in range(self._heats):
            needed = 2 * (self._entry_seconds + _FEWEST_RUNS * self._run_seconds)
            if heat == 0 or budget.seconds_left > needed:
                picks = {work: found[heat % len(found)] for work, found in finalists.items()}
                self._enter(f"heat {heat}", {**self._start, **picks})
        if not self._entrants:
            raise self._wrong()

    def _enter(self, name: str, lineup: Lineup) -> bool:
        """Add a network to the race, unless it is a runner already, or broken."""
        if lineup in (self._entrants.get(_BEFORE), self._entrants.get(_FIRST_HEAT)):
            return True
        try:
            build = self._compiler.build(self._lowered, lineup)
        except WorkerError:  # a schedule was built for only one of its workload's kernels
            return False
        began = time.monotonic()
        self._error = self._call("enter", name, build)
        self._load_seconds = time.monotonic() - began
        if self._error <= self._limit:
            self._entrants[name] = lineup
        return name in self._entrants

    def _call(self, method: str, *arguments: object) -> Any:
        """If the server that has the entrants dies, another gets them."""

        def call(site: Site) -> Any:
            if site is not self._holder:
                if site is not self._compiler.sites[0]:
                    self._worker = site.worker("network", _TRACK)
                self._worker.hold("Track")
                for name, lineup in self._entrants.items():
                    self._worker.call("enter", name, self._compiler.build(self._lowered, lineup))
                self._holder = site
            return self._worker.call(method, *arguments)

        return on_any(self._compiler.sites, call)

    def _wrong(self) -> WrongOutputError:
        reason = accuracy.explain(self._error, self._limits.network)
        return WrongOutputError(f"Nothing was chosen: {self._lowered.network.name}'s {reason}.")

    def _time_kernels(self, names: Sequence[str], seconds: float) -> KernelTimes:
        """For each schedule in the race, the mean over its uses, in each round."""
        steps = self._steps()
        times: KernelTimes = {}
        samples = self._call("time_steps", names, seconds)
        for name, by_step in zip(names, map(np.array, samples), strict=True):
            for work, schedule in self._entrants[name].items():
                times.setdefault((work, schedule), []).extend(by_step[:, steps[work]].mean(axis=1))
        return times

    def _steps(self) -> dict[Workload, list[int]]:
        steps: dict[Workload, list[int]] = {}
        for index, step in enumerate(self._lowered.program.steps):
            if kernel := self._lowered.program.kernel_of(step):
                steps.setdefault(kernel.work, []).append(index)
        return steps

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._worker.close()


def _fastest_right(times: KernelTimes, tasks: Sequence[Task], labs: Labs) -> Lineup:
    """For each task, the schedule that was fastest inside the network and passes its check."""
    ranking = sorted(times, key=lambda pair: median(times[pair]))
    lineup = {}
    for task in tasks:
        for work, schedule in (pair for pair in ranking if pair[0] == task.kernel.work):
            if schedule in (task.best, task.start) or labs.verify(task, schedule):
                lineup[work] = schedule
                break
    return lineup
