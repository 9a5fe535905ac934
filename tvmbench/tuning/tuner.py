"""Tunes one network: a search over each kernel's schedules, then a race of whole networks."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import inf
from pathlib import Path
from statistics import median

from tvmbench.compiler.compiler import Compiler, Lowered
from tvmbench.devices.device import Device
from tvmbench.kernels import catalog
from tvmbench.logs.history import History
from tvmbench.logs.record import Record, describe, timed
from tvmbench.logs.store import Writer
from tvmbench.progress import KernelStatus, Note, Progress, Stage, TuningStatus
from tvmbench.tuning.ansor import Ansor
from tvmbench.tuning.budget import Budget
from tvmbench.tuning.labs import Labs
from tvmbench.tuning.race import Lineup, Outcome, Race
from tvmbench.tuning.search import Proposer, search
from tvmbench.tuning.task import BATCH, Task, Tuner, make_tasks
from tvmbench.tuning.trials import Lab
from tvmbench.workloads import Kernel, Workload

_LARGEST_WEIGHT_POOL = 64 << 20  # floats; beyond any cache
_LOGGED_SAMPLES = 20
# Of the network's time, for a kernel with no template to be tuned.
_LEAST_SHARE: dict[Tuner, float] = {"auto": 0.02, "ansor": 0.005}


@dataclass(frozen=True)
class Tuned:
    """What tuning one network came to. Both latencies are from the final race."""

    network: str
    before_ms: float | None  # None if the outputs were wrong before
    after_ms: float
    kernels: int
    trials: int
    seconds: float
    log: Path


def tune(
    lowered: Lowered,
    compiler: Compiler,
    history: History,
    log: Writer,
    budget: Budget,
    progress: Progress,
    tuner: Tuner = "auto",
) -> Tuned:
    name, device, kernels = lowered.network.name, compiler.device, lowered.program.kernels
    began = budget.clock()
    with (
        Labs(compiler, log, progress) as labs,
        Race(lowered, compiler) as race,
        Ansor(device, progress) as ansor,
    ):
        start = compiler.best_known(lowered, history)
        progress(Stage(f"Timing {name} as it is"))
        tasks = make_tasks(kernels, start.schedules, device, history, start.rounding, tuner)
        weight_count = _weight_count(lowered, start.schedules, device)
        for lab in labs:
            lab.weight_count = min(weight_count, _LARGEST_WEIGHT_POOL)
        before_ms = race.open(start.schedules)
        if before_ms is None:
            progress(Note(f"{name}'s outputs are wrong as it is, so every kernel gets checked."))
            for task in tasks:
                labs.on_any(partial(_replace_if_wrong, task))
        else:
            _calibrate(tasks, before_ms)
            if tuner in _LEAST_SHARE and lowered.program.fused:
                fused = make_tasks(
                    lowered.program.all_kernels - kernels, start.schedules, device, history
                )
                tasks += _hot(fused, race.shares(), _LEAST_SHARE[tuner], before_ms)
        race.reserve(budget)
        proposer = Proposer(tuner, tasks, ansor, device, history)
        for _ in search(tasks, proposer, labs, compiler, budget):
            fraction = _fraction(tasks)
            budget.report(fraction)
            progress(_status(name, before_ms or 0.0, fraction, tasks, budget))
        progress(Stage(f"Racing the best versions of {name}"))
        outcome = race.finish(tasks, labs, budget)

    chosen = [_chosen(task.kernel, outcome, device) for task in tasks]
    log.write(chosen)
    history.add(chosen)  # for the next network, which may share kernels with this one
    trials, seconds = sum(task.trials for task in tasks), budget.clock() - began
    if failures := [failure for lab in labs for failure in lab.failures]:
        reason, _ = Counter(failures).most_common(1)[0]
        count = "All candidates" if len(failures) >= trials else f"{len(failures)} candidates"
        progress(Note(f"{count} were refused, most often as {reason}"))
    return Tuned(name, outcome.before_ms, outcome.after_ms, len(tasks), trials, seconds, log.path)


def _chosen(kernel: Kernel, outcome: Outcome, device: Device) -> Record:
    schedule = outcome.winner[kernel.work]
    times, record = outcome.kernel_times[kernel.work, schedule], describe(kernel, schedule, device)
    return timed(record, times[:_LOGGED_SAMPLES], median(times), checked=True, chosen=True)


def _calibrate(tasks: Sequence[Task], network_ms: float) -> None:
    """Estimates stand beside measured times, and know nothing of the device's real speed."""
    estimated = sum(task.uses * task.estimate_ms for task in tasks)
    for task in tasks:
        task.estimate_ms *= network_ms / estimated


def _hot(
    fused: Sequence[Task], shares: Mapping[Workload, float], least: float, network_ms: float
) -> list[Task]:
    for task in fused:
        task.estimate_ms = network_ms * shares[task.kernel.work] / task.uses
    return [task for task in fused if shares[task.kernel.work] >= least]


def _replace_if_wrong(task: Task, lab: Lab) -> None:
    """If the schedule in use is wrong, find the task a right one, whatever the budget says."""
    if not lab.verify(task, task.start):
        ranked = task.space or catalog.ranked(task.kernel.work, lab.device)
        untried = (schedule for schedule in ranked[:BATCH] if schedule not in task.scores)
        while task.best is None and (schedule := next(untried, None)):
            lab.run(task, *lab.build([(task, [schedule])]))


def _weight_count(lowered: Lowered, schedules: Lineup, device: Device) -> int:
    kernels = lowered.program.kernels.items()
    return sum(uses * schedules[k.work].packed_size(k.work, device) for k, uses in kernels)


def _first_ms(task: Task) -> float | None:
    first = task.scores.get(task.start, inf)
    return first if first < inf else None


def _fraction(tasks: Sequence[Task]) -> float:
    """The kernels' time now, over their time with the schedules that the network began with."""
    first = sum(task.uses * ms if (ms := _first_ms(task)) else task.weight_ms for task in tasks)
    return sum(task.weight_ms for task in tasks) / first


def _status(
    name: str, before_ms: float, fraction: float, tasks: Sequence[Task], budget: Budget
) -> TuningStatus:
    kernels = tuple(
        KernelStatus(
            str(task.kernel.work),
            task.uses,
            task.trials,
            _first_ms(task),
            task.best_ms,
            (task.best or task.start).template,
        )
        for task in sorted(tasks, key=lambda task: -task.weight_ms)
    )
    left = max(budget.seconds_left, 0) if budget.seconds_left < inf else None
    trials = sum(task.trials for task in tasks)
    return TuningStatus(name, kernels, trials, before_ms, before_ms * fraction, left)
