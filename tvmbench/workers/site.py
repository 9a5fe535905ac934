"""Where workers run: on this machine, or on a server."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self

from tvmbench.errors import ServerLostError
from tvmbench.workers.worker import Worker


class AnyWorker(Protocol):
    @property
    def alive(self) -> bool: ...

    def call(self, target: str, *arguments: Any, timeout: float = ...) -> Any: ...

    def hold(self, factory: str, *arguments: Any, timeout: float = ...) -> None: ...

    def kill(self) -> None: ...

    def close(self) -> None: ...

    def __enter__(self) -> Self: ...

    def __exit__(self, *exception: object) -> None: ...


class Site(Protocol):
    is_remote: bool

    @property
    def alive(self) -> bool: ...

    def worker(self, name: str, module: str) -> AnyWorker: ...

    def close(self) -> None: ...


class _Here:
    is_remote, alive = False, True

    def worker(self, name: str, module: str) -> Worker:
        return Worker(name, module)

    def close(self) -> None:
        pass


HERE: tuple[Site, ...] = (_Here(),)


def on_any[T](sites: Sequence[Site], work: Callable[[Site], T]) -> T:
    """On the first site that lives to finish it."""
    for site in sites:
        try:
            if site.alive:
                return work(site)
        except ServerLostError:
            continue
    raise ServerLostError("Every server has gone. What was measured is in the logs.")
