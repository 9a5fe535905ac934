"""Where state lives, and a bounded cache whose entries are either whole or absent."""

import fcntl
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Literal, get_args

import platformdirs

from tvmbench import leftovers
from tvmbench.errors import InputError, is_full_disk
from tvmbench.leftovers import CONTENTS, DRAFT

PACKAGE = Path(__file__).parent
SHIPPED = PACKAGE / "shipped"

Kind = Literal[
    "captured",
    "checks",
    "data-files",
    "float16",
    "inductor",
    "kernels",
    "layers",
    "log-indexes",
    "mnn",
    "ncnn",
    "networks",
    "programs",
]

_USUAL_GB = "20"
_WORTH_TRIMMING = 1e-5  # of the bound; a smaller entry is not worth a walk through the others


def data_folder() -> Path:
    """Holds what cannot be made again: `logs/` and `results/`."""
    home = os.environ.get("TVMBENCH_HOME")
    return Path(home).expanduser().absolute() if home else platformdirs.user_data_path("tvmbench")


def cache_folder() -> Path:
    if os.environ.get("TVMBENCH_HOME"):
        return data_folder() / "cache"
    return platformdirs.user_cache_path("tvmbench")


def explain(error: OSError) -> str:
    """With the remedy, where our own folders are at fault."""
    elsewhere = "set TVMBENCH_HOME to another folder"
    if is_full_disk(error):
        return (
            f"{error.strerror}. Make room, or {elsewhere}. "
            f"Deleting {cache_folder()} only costs time."
        )
    if not isinstance(error.filename, str | Path):
        return str(error)
    path, folders = Path(error.filename), (data_folder(), cache_folder())
    ours = any(path.is_relative_to(each) or each.is_relative_to(path) for each in folders)
    return f"Cannot use {path}: {error.strerror}." + f" Mend that, or {elsewhere}." * ours


def key(*parts: object) -> str:
    """A name for whatever depends on exactly `parts`, whose reprs must be stable."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def code_version(*sources: str, libraries: tuple[str, ...] = ()) -> str:
    """A key that changes with our source files matching the globs, and with library versions."""
    files = sorted(path for pattern in sources for path in PACKAGE.glob(pattern))
    return key([file_digest(path) for path in files], [metadata.version(n) for n in libraries])


def entry(kind: Kind, name: str, fill: Callable[[Path], object]) -> Path:
    """The folder of a cache entry. If it is missing or damaged, `fill` writes its files first.

    Whoever reads it later than at once must `leftovers.keep` it.
    """
    folder = cache_folder() / kind / name
    if _is_whole(folder):
        with suppress(OSError):  # a cache that may only be read
            os.utime(folder)
        return folder
    most_bytes = _most_bytes()
    folder.parent.mkdir(parents=True, exist_ok=True)
    ours = [cache_folder() / each for each in get_args(Kind)]  # others may have files here too
    for each in ours:
        leftovers.remove_drafts(each)
    draft = Path(tempfile.mkdtemp(prefix=DRAFT, dir=folder.parent))
    try:
        with leftovers.in_use(draft) as contents:
            fill(draft)
            files = [path for path in draft.rglob("*") if path.is_file() and path.name != CONTENTS]
            stamps = {str(path.relative_to(draft)): _stamp(path) for path in files}
            contents.write(json.dumps(stamps).encode())
            contents.flush()
            _put_in_place(draft, folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    if sum(size for size, _ in stamps.values()) > _WORTH_TRIMMING * most_bytes:
        leftovers.trim((path for each in ours for path in each.glob("*")), most_bytes)
    return folder


def _put_in_place(draft: Path, folder: Path) -> None:
    """Unless another process has made the same entry meanwhile."""
    with (folder.parent.parent / ".lock").open("a+b") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _is_whole(folder):
            shutil.rmtree(folder, ignore_errors=True)
            draft.rename(folder)


def _is_whole(folder: Path) -> bool:
    """Its files are as they were written. Reading them all would take as long as using them."""
    try:
        stamps = json.loads((folder / CONTENTS).read_bytes())
        return all(_stamp(folder / name) == stamp for name, stamp in stamps.items())
    except (OSError, ValueError, AttributeError):
        return False


def _stamp(file: Path) -> list[int]:
    status = file.stat()
    return [status.st_size, status.st_mtime_ns]


def _most_bytes() -> float:
    text = os.environ.get("TVMBENCH_CACHE_GB") or _USUAL_GB
    with suppress(ValueError):
        if (gigabytes := float(text)) >= 0:
            return 1e9 * gigabytes
    raise InputError(f"TVMBENCH_CACHE_GB is {text!r}. Set it to a number, like {_USUAL_GB}.")


@contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A file to write, which takes `path`'s place if that succeeds."""
    draft = path.with_name(f"{DRAFT}{os.getpid()}-{path.name}")
    try:
        with leftovers.in_use(draft):
            yield draft
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with draft_of(path) as draft:
        draft.write_bytes(content)
