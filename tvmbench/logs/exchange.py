"""Imports, exports and prunes logs."""

import fcntl
import gzip
import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from glob import escape
from itertools import chain
from pathlib import Path

from tvmbench import cache, leftovers
from tvmbench.errors import InputError
from tvmbench.escaping import printable
from tvmbench.logs import foreign, record, store
from tvmbench.logs.lines import COMMENT, TOO_LONG, Line, Outlined, best_few, lines_of, outline
from tvmbench.logs.record import Record
from tvmbench.progress import Progress, Stage

_ALREADY_THERE = "already in the logs"


@dataclass
class Imported:
    path: Path
    records: int = 0
    seeds: int = 0
    skipped: Counter[str] = field(default_factory=Counter)  # by the reason
    is_log: bool = False


@dataclass(frozen=True)
class Pruned:
    kept: int
    dropped: int
    unreadable: int  # these are kept too


def take_in(paths: Sequence[Path], progress: Progress) -> list[Imported]:
    """All that is new goes into one file, which appears whole or not at all."""
    store.Sources(tuple(paths))  # they exist
    outcomes = [
        Imported(file)
        for path in paths
        for file in (sorted(path.rglob("*")) if path.is_dir() else [path])
        if file.is_file() and ".git" not in file.relative_to(path).parts
    ]

    def new_lines() -> Iterator[bytes]:
        known = {_digest(line.text) for path in store.Sources().files() for line in lines_of(path)}
        for outcome in outcomes:
            progress(Stage(f"Reading {printable(outcome.path.name)}"))
            for found in _records_in(outcome):
                text = found.model_dump_json().encode()
                if (digest := _digest(text)) in known:
                    outcome.skipped[_ALREADY_THERE] += 1
                    continue
                known.add(digest)
                outcome.seeds += found.status == "seed"
                outcome.records += found.status != "seed"
                yield text

    with store.locked(folder := store.own_folder(), fcntl.LOCK_SH):
        _write_whole(store.new_path(folder), new_lines())
    return outcomes


def _records_in(outcome: Imported) -> Iterator[Record]:
    """Ours as they come, and then the fastest of another program's for each workload."""
    seeds: dict[object, foreign.Seed] = {}
    for line in lines_of(outcome.path):
        if line.text.startswith(COMMENT):
            continue
        found = record.parse(line.text)
        other = foreign.read(line.text) if isinstance(found, str) else None
        outcome.is_log |= other is not None or b'"workload"' in line.text
        if isinstance(found, Record):
            yield found
        elif isinstance(other, foreign.Seed):
            key = other.record.workload, other.record.device
            if key in seeds:
                outcome.skipped[f"{other.record.reason}: another record of it is faster"] += 1
            seeds[key] = min(seeds.get(key, other), other, key=lambda seed: seed.seconds)
        else:
            outcome.skipped[printable(other or found)] += 1
    yield from (seed.record for seed in seeds.values())


def write_best(records: Iterable[Record], path: Path) -> int:
    """Write the best few of each workload on each device, and return how many that is."""
    lines = [line.text for line in _best(records)]
    if not lines:
        raise InputError(
            "The logs have no such records. `tvmbench logs list` shows what they have."
        )
    _write_whole(path, lines)
    return len(lines)


def prune() -> Pruned:
    """Merge the files in the user's folder. What is dropped was read, and is of no further use."""
    folder, unreadable, spared, total = store.own_folder(), [], [], 0

    def records(paths: Sequence[Path]) -> Iterator[Record]:
        nonlocal total
        for file, line in ((path, line) for path in paths for line in lines_of(path)):
            if isinstance(found := record.parse(line.text), Record) and _is_all_known(found, line):
                total += 1
                yield found
            elif line.text == TOO_LONG:  # it was not read, so only its own file can keep it
                spared.append(file)
            else:
                unreadable.append(line.text)

    with store.locked(folder):
        paths = [
            path
            for path in store.logs_in(folder)
            if path.parent == folder and not path.is_symlink()
        ]
        kept = [line.text for line in _best(records(paths))]
        _write_whole(store.new_path(folder), [*kept, *dict.fromkeys(unreadable)])
        for path in set(paths).difference(spared):
            path.unlink()
    return Pruned(len(kept), total - len(kept), len(unreadable) + len(spared))


def _is_all_known(found: Record, line: Line) -> bool:
    """A later version may have added a field, which writing the record again would lose."""
    text = found.model_dump_json().encode()
    return text == line.text or _keys(line.text) <= _keys(text)


def _keys(text: bytes) -> set[bytes]:
    return set(re.findall(rb'"(\w+)"\s*:', text))


def _best(records: Iterable[Record]) -> Iterator[Line]:
    groups: dict[object, list[Outlined]] = defaultdict(list)
    for found in records:
        if found.checked or found.status == "seed":
            text = found.model_dump_json().encode()
            groups[found.workload, found.device].append((outline(text), Line(0, 0, text)))
    return (line for group in groups.values() for _, line in best_few(group))


def _write_whole(path: Path, lines: Iterable[bytes]) -> None:
    """With no lines, there is no file."""
    leftovers.remove_drafts(store.own_folder())
    leftovers.remove_drafts(path.parent, f"*-{escape(path.name)}")
    if (first := next(lines := iter(lines), None)) is None:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with cache.draft_of(path) as draft, draft.open("wb") as raw:
        with (
            gzip.GzipFile("", "wb", fileobj=raw)
            if path.suffix.lower() == ".gz"
            else nullcontext(raw) as file
        ):
            file.writelines(line + b"\n" for line in chain([first], lines))
        raw.flush()
        os.fsync(raw.fileno())


def _digest(text: bytes) -> bytes:
    return hashlib.blake2b(text, digest_size=12).digest()
