"""The folder of a run: a journal that outlives a kill, a log, and the results so far."""

import codecs
import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from glob import escape
from pathlib import Path
from typing import BinaryIO, Literal

from pydantic import BaseModel, Field, ValidationError

from tvmbench import bounds, cache, leftovers
from tvmbench.bench.result import Machine, Result, Row
from tvmbench.errors import InputError

JOURNAL, LOG = "journal.jsonl", "suite.log"
RESULT, TABLE, DETAILS = "result.json", "result.csv", "details.csv"
_ENTRY_START = b'{"format":'


class SuiteResult(Result):
    complete: bool = False  # every cell has had its turn
    named_engines: set[str] = Field(default=set(), exclude=True)  # by the file or the caller


class Entry(BaseModel):
    """A line of the journal: a cell's rows, or the log that tuning wrote."""

    format: Literal[1] = 1
    key: str
    machine: Machine
    rows: list[Row] = []
    tuning_log: Path | None = None


class Folder:
    def __init__(self, path: Path, journal: BinaryIO, log: BinaryIO) -> None:
        self.path, self._journal, self._log = path, journal, log
        self.entries: dict[str, Entry] = {}  # the latest of each key
        content = bounds.read_whole(path / JOURNAL, bounds.RESULT_BYTES)
        lines = content.removeprefix(codecs.BOM_UTF8).split(b"\n")
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                entry = Entry.model_validate_json(line)
            except ValidationError as error:
                if number == len(lines) and _is_torn(line, error):
                    journal.truncate(len(content) - len(line))
                    return
                raise InputError(
                    f"Line {number} of {path / JOURNAL} is damaged, or from a newer tvmbench. "
                    "Delete that line, or pass another --out."
                ) from None
            self.entries[entry.key] = entry
        if lines[-1]:  # an editor, or a kill, left it without its end
            journal.write(b"\n")

    def add(self, entry: Entry) -> None:
        self._journal.write(entry.model_dump_json().encode() + b"\n")
        self._journal.flush()
        os.fsync(self._journal.fileno())
        self.entries[entry.key] = entry

    def log(self, text: str) -> None:
        line = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} {text}".replace("\n", "\n    ")
        self._log.write(f"{line}\n".encode(errors="backslashreplace"))
        self._log.flush()

    def write(self, name: str, text: str) -> None:
        cache.write_atomically(self.path / name, text.encode())


@contextmanager
def opened(path: Path, machine: Machine) -> Iterator[Folder]:
    """For this process alone. It refuses to replace what no suite wrote, or to mix machines."""
    if not (path / JOURNAL).exists():
        for name in (RESULT, TABLE, DETAILS):
            if (path / name).exists():
                raise InputError(f"{path} has a {name} that is no suite's. Pass another --out.")
    with ExitStack() as stack:
        try:
            path.mkdir(parents=True, exist_ok=True)
            journal, log = (stack.enter_context(_appending(path / name)) for name in (JOURNAL, LOG))
            fcntl.flock(journal, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another suite is running in {path}. Pass another --out.") from None
        except OSError as error:
            raise InputError(f"Cannot write {error.filename}: {error.strerror}.") from None
        for name in (RESULT, TABLE, DETAILS):  # under the lock, only a killed run's can be here
            for draft in path.glob(f"{leftovers.DRAFT}*-{name}"):
                draft.unlink()
        folder = Folder(path, journal, log)
        for other in (entry.machine for entry in folder.entries.values()):
            if (other.cpu, other.cpus) != (machine.cpu, machine.cpus):
                raise InputError(
                    f"{path} holds results from another machine: {other.cpu}, {other.cpus} CPUs. "
                    "Pass another --out."
                )
        yield folder


def usual(suite: Path) -> Path:
    """The folder of this file's last run if that was cut short, and otherwise a new one."""
    results, suite = cache.data_folder() / "results", suite.resolve()
    prefix = f"{suite.stem[:40]}-{cache.key(str(suite))[:8]}-"
    if last := max(results.glob(f"{escape(prefix)}*"), default=None):
        if not (last / RESULT).exists():
            return last
        with suppress(OSError, ValidationError):
            if not SuiteResult.model_validate_json((last / RESULT).read_bytes()).complete:
                return last
    return results / f"{prefix}{datetime.now(UTC):%Y%m%d-%H%M%S-%f}"


def _is_torn(line: bytes, error: ValidationError) -> bool:
    """By a kill or a full disk. Any other line is not ours to remove."""
    is_ours = _ENTRY_START.startswith(line[: len(_ENTRY_START)])
    return is_ours and error.errors()[0]["type"] == "json_invalid"


def _appending(path: Path) -> BinaryIO:
    """A link would lead out of the folder."""
    return open(path, "a+b", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW, 0o666))
