"""Shares trials out among the sites that have the device."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Self

from tvmbench.compiler.compiler import Compiler
from tvmbench.errors import ServerLostError
from tvmbench.kernels.template import Schedule
from tvmbench.logs.store import Writer
from tvmbench.progress import Note, Progress
from tvmbench.tuning.task import Task
from tvmbench.tuning.trials import Built, Lab
from tvmbench.workers.site import on_any


class Labs:
    def __init__(self, compiler: Compiler, log: Writer, progress: Progress) -> None:
        self._sites, self._progress = compiler.sites, progress
        self._labs = {site: Lab(compiler, log, site) for site in compiler.sites}
        self.build = self._labs[self._sites[0]].build
        self._threads = ThreadPoolExecutor(len(self._labs))

    def __iter__(self) -> Iterator[Lab]:
        return iter(self._labs.values())

    def __len__(self) -> int:
        return sum(site.alive for site in self._sites)

    def on_any[T](self, work: Callable[[Lab], T]) -> T:
        return on_any(self._sites, lambda site: work(self._labs[site]))

    def verify(self, task: Task, schedule: Schedule) -> bool:
        return self.on_any(lambda lab: lab.verify(task, schedule))

    def run(
        self, batches: Iterable[tuple[Task, Built]], go_on: Callable[[], bool]
    ) -> Iterator[None]:
        """Yield as each is done. Each is of another task. A server that dies loses only its own."""
        idle: SimpleQueue[Lab] = SimpleQueue()
        for lab in self:
            if lab.site.alive:
                idle.put(lab)

        def run(batch: tuple[Task, Built]) -> None:
            (task, built), lab = batch, idle.get()
            try:
                if go_on():
                    lab.run(task, built)
            except ServerLostError as error:
                self._progress(Note(f"{error} Its trials in flight are dropped."))
            finally:
                task.pending.difference_update(built)
                if lab.site.alive or not len(self):  # the last must not leave others waiting
                    idle.put(lab)

        self.on_any(lambda lab: None)  # one is left
        yield from (self._threads.map if len(self) > 1 else map)(run, batches)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for lab in self:
            if kind is not None:
                lab.site.close()  # or its worker would first finish the call in hand
            lab.__exit__()
