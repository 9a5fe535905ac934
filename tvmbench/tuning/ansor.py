"""Proposes traces for the tasks whose search space MetaSchedule generates."""

from math import inf
from typing import Self

from tvmbench.devices.device import Device
from tvmbench.errors import WorkerError
from tvmbench.kernels.generated.schedules import Trace
from tvmbench.kernels.template import Schedule
from tvmbench.progress import Note, Progress
from tvmbench.tuning.task import BATCH, Task
from tvmbench.workers.worker import Worker

_TIMEOUT = 60.0
_MOST_TOLD = 32  # of a task's logged trials, since each has to be replayed
_ATTEMPTS = 2  # at a batch with something new, before the space counts as spent


class Ansor:
    """Its worker starts when it is first needed. If that dies, only the task in hand ends."""

    def __init__(self, device: Device, progress: Progress) -> None:
        self._device, self._progress = device, progress
        self._worker: Worker | None = None
        self._told: dict[Task, set[Schedule]] = {}

    def propose(self, task: Task, count: int) -> list[Schedule]:
        taken = task.pending.union(task.scores)
        picks = [task.start] if task.start not in taken else []
        for _ in range(_ATTEMPTS if count > len(picks) else 0):
            if new := [trace for trace in dict.fromkeys(self._breed(task)) if trace not in taken]:
                return [*picks, *new][:count]
        task.is_spent = count > len(picks)
        return picks

    def _breed(self, task: Task) -> list[Trace]:
        if task.is_spent:
            return []
        try:
            if not (self._worker and self._worker.alive):
                self.__exit__()
                self._worker, self._told = Worker("Ansor", "tvmbench.tuning.evolution"), {}
                self._worker.hold("Evolution", self._device, BATCH)
            told = self._told.setdefault(task, set())
            fresh = [s for s in task.scores if isinstance(s, Trace) and s not in told]
            told.update(fresh)
            news = sorted(((s, task.scores.get(s, inf)) for s in fresh), key=lambda pair: pair[1])
            return self._worker.call("propose", task.kernel, news[:_MOST_TOLD], timeout=_TIMEOUT)  # type: ignore[no-any-return]
        except WorkerError as error:
            reason = str(error).splitlines()[0]
            self._progress(Note(f"Ansor cannot search {task.kernel.work}. {reason}"))
            task.is_spent = True
            return []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._worker:
            self._worker.close()
