"""Where tuning logs lie, and how they are written."""

import fcntl
import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from tvmbench import cache, leftovers
from tvmbench.errors import InputError
from tvmbench.logs.record import Record

_ENDINGS = (".jsonl", ".jsonl.gz")


def own_folder() -> Path:
    return cache.data_folder() / "logs"


@dataclass(frozen=True)
class Sources:
    """Which logs to read: the shipped ones and the user's own, and any that they name."""

    named: tuple[Path, ...] = ()
    usual: bool = True
    shipped: bool = True  # whether those are among the usual ones

    def __post_init__(self) -> None:
        for path in self.named:
            if not path.exists():
                raise InputError(f"There is no tuning log or folder {path}.")

    def files(self) -> list[Path]:
        usual = [*[cache.SHIPPED / "tuning_logs"] * self.shipped, own_folder()] * self.usual
        found = [
            file.resolve()
            for path in (*usual, *self.named)
            for file in ([path] if path.is_file() else logs_in(path))
        ]
        return list(dict.fromkeys(found))


def logs_in(folder: Path) -> list[Path]:
    """A hidden file is a draft, or a file manager's."""
    found = (path for path in folder.rglob("*") if path.name.lower().endswith(_ENDINGS))
    return sorted(path for path in found if not path.name.startswith(".") and _is_log(path))


def _is_log(path: Path) -> bool:
    """One that has just vanished stays listed, so that its reader knows to look again."""
    return path.is_file() or not os.path.lexists(path)


def new_path(folder: Path) -> Path:
    return folder / f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:8]}.jsonl"


@contextmanager
def locked(folder: Path, mode: int = fcntl.LOCK_EX) -> Iterator[None]:
    """Writers and imports share the lock, and `prune` takes it alone."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("a+") as lock:
        fcntl.flock(lock, mode)
        yield


class Writer:
    """One tuning run's own file, so that nothing is ever appended to a torn line."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        leftovers.remove_drafts(folder)
        self.path = new_path(folder)

    def write(self, records: Sequence[Record]) -> None:
        """The records are on disk when this returns."""
        if records:
            with locked(self.path.parent, fcntl.LOCK_SH), self.path.open("ab") as file:
                file.write(serialise(records))
                file.flush()
                os.fsync(file.fileno())


def serialise(records: Sequence[Record]) -> bytes:
    return "".join(f"{record.model_dump_json()}\n" for record in records).encode()
