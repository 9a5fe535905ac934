"""Several workers that take calls in parallel."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from queue import LifoQueue
from typing import Any, Self

from tvmbench.errors import WorkerError
from tvmbench.workers.worker import Worker


class Pool:
    """Workers start when first needed and stay warm. One that dies is replaced."""

    def __init__(self, name: str, module: str, size: int) -> None:
        self.size = size
        self._name, self._module = name, module
        self._closed = False
        self._started: list[Worker] = []
        self._idle: LifoQueue[Worker | None] = LifoQueue()
        for _ in range(size):
            self._idle.put(None)
        self._threads = ThreadPoolExecutor(size)

    def map(self, target: str, calls: Iterable[tuple[Any, ...]], timeout: float) -> list[Any]:
        """Each call's result, or its `WorkerError`. All workers are idle when this returns."""
        return list(self._threads.map(lambda call: self._call(target, call, timeout), calls))

    def _call(self, target: str, arguments: tuple[Any, ...], timeout: float) -> Any:
        worker = self._idle.get()
        try:
            if not (self._closed or (worker and worker.alive)):
                worker = Worker(self._name, self._module)
                self._started.append(worker)
            return worker and worker.call(target, *arguments, timeout=timeout)
        except WorkerError as error:
            return error
        finally:
            self._idle.put(worker)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._closed = True
        for worker in self._started:
            worker.kill()  # wakes the threads that wait for it
        self._threads.shutdown(cancel_futures=True)
        for worker in self._started:
            worker.close()
