"""Removes what no process is using. A lock ends with its process, however that ends."""

import fcntl
import os
import shutil
import time
import weakref
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Literal

DRAFT = ".draft-"
CONTENTS = ".contents"  # in a folder. It carries the folder's lock, since NFS locks only files

_LOCKING_SECONDS = 1.0  # from making a draft to locking it
_FRESH_SECONDS = 60.0  # from asking for an entry to having read it, where it is not kept


def in_use(path: Path) -> BinaryIO:
    """Nothing here removes `path` until this is closed. A file that is missing is made."""
    return _locked(path, fcntl.LOCK_SH)


def keep(entry: Path, owner: object) -> None:
    """For as long as `owner` lives."""
    weakref.finalize(owner, _locked(entry, fcntl.LOCK_SH, "rb").close)


def remove_drafts(folder: Path, pattern: str = "*") -> None:
    """Those that a killed process of this user left."""
    for draft in folder.glob(DRAFT + pattern):
        with suppress(OSError):  # it is in use, or has just been finished
            status = draft.lstat()
            if status.st_uid == os.getuid() and time.time() - status.st_mtime > _LOCKING_SECONDS:
                _remove(draft)


def trim(entries: Iterable[Path], most_bytes: float) -> None:
    """Remove the least recently used, until the rest fit or are in use."""
    found = []
    for entry in entries:
        with suppress(FileNotFoundError):
            states = [path.stat() for path in (entry, *entry.rglob("*"))]
            found.append((max(s.st_mtime for s in states), sum(s.st_size for s in states), entry))
    total = sum(size for _, size, _ in found)
    for used, size, entry in sorted(found):
        if total <= most_bytes or time.time() - used < _FRESH_SECONDS:
            return
        with suppress(OSError):
            _remove(entry)
            total -= size


def _remove(path: Path) -> None:
    with _locked(path, fcntl.LOCK_EX | fcntl.LOCK_NB):
        if path.is_dir():
            (path / CONTENTS).unlink()  # so that what a kill leaves is no entry any more
            shutil.rmtree(path)
        else:
            path.unlink()


def _locked(path: Path, lock: int, mode: Literal["rb", "a+b"] = "a+b") -> BinaryIO:
    file = (path / CONTENTS if path.is_dir() else path).open(mode)
    try:
        fcntl.flock(file, lock)
    except OSError:
        file.close()
        raise
    return file
