"""Picks each workload's schedule: measured here, else carried over, else the template's own."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from tvmbench.devices.device import Device
from tvmbench.kernels import catalog
from tvmbench.kernels.generated.schedules import Generic
from tvmbench.kernels.template import ROUNDING_LEVELS, Schedule
from tvmbench.logs import transfer
from tvmbench.logs.history import History
from tvmbench.logs.record import Record
from tvmbench.workloads import Fused, Kernel, Workload

Rung = Literal["tuned", "transferred", "default", "generic"]


@dataclass(frozen=True)
class Choice:
    schedule: Schedule
    rung: Rung


def choose(
    kernels: Iterable[Kernel],
    device: Device,
    history: History,
    rounding: int = max(ROUNDING_LEVELS),
    barred: Collection[Schedule] = (),
) -> dict[Workload, Choice]:
    """The best known schedules among those that round no worse than `rounding`."""
    choices: dict[Workload, Choice] = {}
    for kernel in kernels:
        if kernel.work not in choices:
            choices[kernel.work] = _choose(kernel, device, history, rounding, barred)
    return choices


def coverage(choices: Mapping[Workload, Choice], device: Device) -> dict[str, int]:
    """How many distinct tunable workloads stand on each rung. A fused one counts once tuned."""
    rungs = [
        choice.rung
        for work, choice in choices.items()
        if isinstance(work, Fused) or catalog.is_tunable(work, device)
    ]
    return {rung: rungs.count(rung) for rung in get_args(Rung) if rung != "generic"}


def _refused(records: Sequence[Record], device: Device) -> set[Schedule]:
    """The schedules that were wrong when they were last checked."""
    verdicts = {
        schedule: record.status
        for record in sorted(records, key=lambda record: record.time)
        if record.checked and (schedule := record.schedule(device))
    }
    return {schedule for schedule, status in verdicts.items() if status == "wrong"}


def _choose(
    kernel: Kernel, device: Device, history: History, rounding: int, barred: Collection[Schedule]
) -> Choice:
    work, records = kernel.work, history.best(kernel.work, device)

    def rank(record: Record) -> tuple[object, ...]:
        # A race's verdict outranks kernel times, and times with another tail include other work.
        current = record.template_version == catalog.version_of(record.template)
        raced = record.time.timestamp() if record.chosen else 0.0
        return current, record.chosen, raced, record.tail == kernel.tail, -(record.score_ms or 0)

    def allowed(schedule: Schedule) -> bool:
        return schedule not in wrong and schedule.rounding(work) <= rounding

    wrong = _refused(records, device).union(barred)
    trusted = [r for r in records if r.status == "ok" and r.checked and r.score_ms]
    for record in sorted(trusted, key=rank, reverse=True):
        if (schedule := record.schedule(device)) and allowed(schedule):
            current = record.template_version == schedule.version
            return Choice(schedule, "tuned" if current else "transferred")
    if isinstance(work, Fused):
        return Choice(Generic(), "generic")
    ranked = catalog.ranked(work, device)
    nearest = next(transfer.guesses(work, device, history), None) if len(ranked) > 1 else None
    if nearest and nearest.beats_default and allowed(nearest.schedule):
        return Choice(nearest.schedule, "transferred")
    return Choice(next(filter(allowed, ranked), ranked[0]), "default")
