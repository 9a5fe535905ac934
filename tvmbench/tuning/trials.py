"""Turns candidates into log records. Whatever a candidate does, it costs one trial."""

from collections.abc import Sequence
from math import inf
from statistics import median
from typing import Any, Self

from tvmbench import accuracy
from tvmbench.compiler.compiler import Compiler
from tvmbench.errors import WorkerError
from tvmbench.kernels.binary import Binary
from tvmbench.kernels.template import Schedule
from tvmbench.logs.record import Record, describe, timed
from tvmbench.logs.store import Writer
from tvmbench.tuning.task import Task
from tvmbench.workers.site import HERE, AnyWorker, Site

Built = dict[Schedule, Binary | WorkerError]

_WORTH_CHECKING = 0.99  # of the best time; a check costs as much as several trials
_PATIENCE = 15.0  # seconds for a call, on top of what grows with its kernel
_MOST_COMPILES = 50  # in a call, since a driver may compile each candidate


class Lab:
    """Builds, times, checks and logs. One other thread may `build` while it does the rest.

    It measures on one site. A farm has a lab on each server, and a task is in one at a time.
    """

    def __init__(self, compiler: Compiler, log: Writer, site: Site = HERE[0]) -> None:
        self._compiler, self.device, self._log, self.site = compiler, compiler.device, log, site
        self._worker, self._ready = self._start_worker(), False
        self._anchors: dict[Task, Built] = {}
        self.weight_count = 0  # the network's, which decides how cold a kernel's weights are
        self.failures: list[str] = []

    def build(self, plan: Sequence[tuple[Task, Sequence[Schedule]]]) -> list[Built]:
        wanted = [(task.kernel, schedule) for task, schedules in plan for schedule in schedules]
        results = iter(self._compiler.binaries(wanted, keep=False))
        return [{schedule: next(results) for schedule in schedules} for _, schedules in plan]

    def run(self, task: Task, built: Built) -> None:
        """Time the candidates, check any that wins, and log them all."""
        outcomes = self._time(task, built)
        task.trials += len(built)
        task.stale += len(built)

        def may_win(schedule: Schedule) -> bool:
            return (outcomes[schedule].score_ms or inf) < _WORTH_CHECKING * (task.best_ms or inf)

        # The losers are logged at once, so that an interrupted check cannot take them with it.
        contenders = list(filter(may_win, outcomes))
        self._record(task, {s: record for s, record in outcomes.items() if s not in contenders})
        if task.best:
            # Of many candidates some win by luck. Only a second timing says by how much they lead.
            outcomes |= self._time(task, {schedule: built[schedule] for schedule in contenders})
        for schedule in sorted(contenders, key=lambda s: outcomes[s].score_ms or inf):
            record, code = outcomes[schedule], built[schedule]
            if may_win(schedule) and isinstance(code, Binary):
                record = self._check(task, schedule, code, record)
            self._record(task, {schedule: record})

    def verify(self, task: Task, schedule: Schedule) -> bool:
        """Check a schedule outside the search. If it is wrong, the task and the log learn that."""
        code = self.build([(task, [schedule])])[0][schedule]
        if isinstance(code, WorkerError):
            record = self._failed(task, schedule, code)
        else:
            record = self._check(task, schedule, code, describe(task.kernel, schedule, self.device))
        if record.status != "ok":
            self._record(task, {schedule: record})
        return record.status == "ok"

    def _time(self, task: Task, built: Built) -> dict[Schedule, Record]:
        """Candidates run in turns with the task's anchor, whose known time cancels the drift."""
        outcomes = {
            s: self._failed(task, s, e) for s, e in built.items() if isinstance(e, WorkerError)
        }
        runnable = {s: code for s, code in built.items() if s not in outcomes}
        if not runnable:
            return outcomes
        anchor = self._anchor(task)
        try:
            samples = self._call(task, "time", [*runnable.items(), *anchor.items()])
        except WorkerError as error:
            if len(runnable) == 1:
                return outcomes | {s: self._failed(task, s, error) for s in runnable}
            for schedule, code in runnable.items():  # find the culprit
                outcomes |= self._time(task, {schedule: code})
            return outcomes
        correction = 1.0
        for schedule in anchor:
            correction = task.scores[schedule] / median(samples[-1])
        for schedule, times in zip(runnable, samples, strict=False):
            record = describe(task.kernel, schedule, self.device)
            outcomes[schedule] = timed(record, times, median(times) * correction)
        return outcomes

    def _anchor(self, task: Task) -> Built:
        """Always the same schedule: were it the latest best, lucky wins would add up."""
        if task not in self._anchors and task.best:
            known = task.start if task.scores.get(task.start, inf) < inf else task.best
            (self._anchors[task],) = self.build([(task, [known])])
        return {
            s: code
            for s, code in self._anchors.get(task, {}).items()
            if isinstance(code, Binary) and task.scores[s] < inf
        }

    def _check(self, task: Task, schedule: Schedule, code: Binary, record: Record) -> Record:
        try:
            error = self._call(task, "check", (schedule, code))
        except WorkerError as crash:
            return self._failed(task, schedule, crash)
        wrong = {"status": "wrong", "reason": f"relative error {error:.1e}"}
        verdict = {} if error <= accuracy.limits(task.kernel.work.dtype).kernel else wrong
        return record.model_copy(update={**verdict, "checked": True})

    def _failed(self, task: Task, schedule: Schedule, error: WorkerError) -> Record:
        record = describe(task.kernel, schedule, self.device, "failed")
        return record.model_copy(update={"reason": str(error).splitlines()[0]})

    def _record(self, task: Task, outcomes: dict[Schedule, Record]) -> None:
        self._log.write(list(outcomes.values()))
        for schedule, record in outcomes.items():
            task.note(schedule, record)
            if record.status != "ok":
                self.failures.append(f"{record.status}: {record.reason}")

    def _call(self, task: Task, method: str, argument: object) -> Any:
        if not self._worker.alive:
            self._worker.close()
            self._worker, self._ready = self._start_worker(), False
        if not self._ready:
            self._worker.hold("Stopwatch", self.device, self.weight_count)
            self._ready = True
        # Far more than any legal schedule needs: a thousand runs, or NumPy's slow reference.
        timeout = _PATIENCE + task.estimate_ms + sum(task.kernel.operand_sizes) / 1e6
        compiling = _MOST_COMPILES * self.device.build_seconds
        try:
            return self._worker.call(method, task.kernel, argument, timeout=timeout + compiling)
        except WorkerError:
            self._worker.kill()  # after a fault, a GPU's context refuses all further work
            raise

    def _start_worker(self) -> AnyWorker:
        return self.site.worker("measuring", "tvmbench.tuning.measure")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._worker.close()
