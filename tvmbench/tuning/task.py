"""One workload's search: what has been measured, and what to measure next."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from math import inf
from typing import Literal

import numpy as np

from tvmbench.devices.device import Device
from tvmbench.kernels import catalog
from tvmbench.kernels.generated.schedules import Trace, has_definition
from tvmbench.kernels.template import ROUNDING_LEVELS, Schedule, Template
from tvmbench.logs import transfer
from tvmbench.logs.history import History
from tvmbench.logs.record import Record
from tvmbench.workloads import Fused, Kernel, Workload

BATCH = 8  # candidates of one kernel that are timed together

_REAL_GAIN = 0.015  # a smaller one may be noise, and does not renew a task's promise
_JITTER = 0.03  # noise on the predicted log time, so that near ties all get their turn
_CONTENDER = 1.15  # times the best
_NOMINAL_CYCLES_PER_MS = 3e6
_MOST_HINTS = 2
_GENERATING_SECONDS = 0.8  # what a trace takes to breed, replay and compile, beyond a template

Tuner = Literal["auto", "autotvm", "ansor", "random"]


@dataclass(eq=False)
class Task:
    kernel: Kernel  # of those that share the workload, the one that runs most often
    uses: int
    space: tuple[Template, ...]  # empty where MetaSchedule generates it
    start: Schedule  # what the network ran before this search
    estimate_ms: float
    hints: tuple[Schedule, ...] = ()  # adapted from other devices and shapes, and measured first
    scores: dict[Schedule, float] = field(default_factory=dict)  # infinite where it went wrong
    pending: set[Schedule] = field(default_factory=set)  # proposed, and not measured yet
    best: Schedule | None = None  # the fastest that has been checked
    trials: int = 0  # in this run
    stale: int = 0  # trials since the last real gain
    price: float = 1.0  # of a trial, as a multiple of a template's
    is_spent: bool = False  # a generated space that yields nothing new

    @property
    def best_ms(self) -> float | None:
        return None if self.best is None else self.scores[self.best]

    @property
    def weight_ms(self) -> float:
        """The network's time in this workload."""
        return self.uses * (self.best_ms or self.estimate_ms)

    @property
    def exhausted(self) -> bool:
        if not self.space:
            return self.is_spent
        listed = sum(not isinstance(each, Trace) for each in (*self.scores, *self.pending))
        return listed >= len(self.space)

    def promise(self) -> float:
        """What another trial is worth: more where the time goes, less as gains dry up."""
        spent = 4 + self.stale + len(self.pending) + len(self.scores) / 4
        return self.weight_ms / spent / self.price * (1 if self.trials or self.pending else 4)

    def note(self, schedule: Schedule, record: Record) -> None:
        """Take in a measurement, from this run or from a log."""
        self.pending.discard(schedule)
        self.scores[schedule] = score = (record.score_ms if record.status == "ok" else None) or inf
        if schedule == self.best and score == inf:
            self.best = None
        elif record.checked and score < (self.best_ms or inf):
            if score < (self.best_ms or inf) * (1 - _REAL_GAIN):
                self.stale = 0
            self.best = schedule

    def fastest(self) -> list[Schedule]:
        """The schedules that ran, checked or not."""
        return sorted((s for s, ms in self.scores.items() if ms < inf), key=self.scores.__getitem__)

    def finalists(self) -> list[Schedule]:
        """The best, then those close enough to overtake it inside the network."""
        assert self.best and self.best_ms
        close = [s for s in self.fastest() if self.scores[s] <= _CONTENDER * self.best_ms]
        return list(dict.fromkeys([self.best, *close]))

    def propose(
        self, predicted: np.ndarray, count: int, rng: np.random.Generator
    ) -> list[Schedule]:
        """Untried schedules: mostly the best by `predicted` log time, and a few long shots."""
        jitter = np.full(count, _JITTER)
        jitter[3::4] *= 5
        taken = self.pending.union(self.scores)
        remaining = np.where([s in taken for s in self.space], inf, predicted)
        picks = [s for s in dict.fromkeys([self.start, *self.hints]) if s not in taken][:count]
        remaining[[self.space.index(s) for s in picks if not isinstance(s, Trace)]] = inf
        for spread in jitter[len(picks) :]:
            pick = int(np.argmin(remaining + rng.normal(0, spread, remaining.size)))
            if remaining[pick] < inf:
                picks.append(self.space[pick])
                remaining[pick] = inf
        return picks


def make_tasks(
    kernels: Counter[Kernel],
    starts: Mapping[Workload, Schedule],
    device: Device,
    history: History,
    rounding: int = max(ROUNDING_LEVELS),
    tuner: Tuner = "auto",
) -> list[Task]:
    """A task for each tunable workload, resuming from the trials in `history`."""
    tasks: dict[Workload, Task] = {}
    for kernel, uses in kernels.most_common():
        work = kernel.work
        if work in tasks:
            tasks[work].uses += uses
        elif isinstance(work, Fused) or catalog.is_tunable(work, device):
            tasks[work] = task = Task(kernel, uses, (), starts[work], _estimate_ms(work, device))
            if isinstance(work, Fused) or (tuner == "ansor" and has_definition(work)):
                task.price = 1 + _GENERATING_SECONDS / device.build_seconds
            else:
                ranked = catalog.ranked(work, device)
                task.space = tuple(s for s in ranked if s.rounding(work) <= rounding)
                guesses = islice(transfer.guesses(work, device, history), _MOST_HINTS)
                hints = (g.schedule for g in guesses if g.schedule in task.space)
                # The estimates compare schedules of one template better than they do templates.
                first = {schedule.template: schedule for schedule in reversed(task.space)}
                leaders = sorted(first.values(), key=task.space.index)
                task.hints = () if tuner == "random" else (*hints, *leaders)
            _resume(task, history.trials(work, device), device)
    return list(tasks.values())


def _estimate_ms(work: Workload, device: Device) -> float:
    """The caller measures a fused workload's."""
    ranked = catalog.ranked(work, device)
    return ranked[0].cost(work, device).cycles / _NOMINAL_CYCLES_PER_MS if ranked else 0.0


def _resume(task: Task, records: Sequence[Record], device: Device) -> None:
    space = set(task.space)
    for record in sorted(records, key=lambda record: record.time):
        schedule = record.schedule(device)
        # A race's times were taken inside a network, and another tail's include other work.
        comparable = not record.chosen and record.tail == task.kernel.tail
        relevant = comparable or record.status == "wrong"
        if (
            relevant
            and schedule
            and (
                schedule in space
                or schedule == task.start
                or (not space and isinstance(schedule, Trace))
            )
            and record.template_version == schedule.version
        ):
            task.note(schedule, record)
