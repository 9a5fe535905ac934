"""Finds result files, and reads each into entries or names it as unreadable.

`Result` is not used to read them: a report takes thousands of files, from older and newer versions
too, so it asks for as little as it can.
"""

import codecs
import os
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import numpy as np

from tvmbench import bounds
from tvmbench.engines.engine import ENGINES
from tvmbench.errors import InputError
from tvmbench.escaping import printable
from tvmbench.report import cnn_benchmarks
from tvmbench.report.entries import Amount, Entry, Host, Recorded, Times, Unreadable

_NO_SAMPLES = np.empty(0)
_WITH_CUDNN = ("torch", "tensorflow", "onnxruntime")


class SavedRow(Recorded, kw_only=True, gc=False):
    input_shapes: dict[str, tuple[int, ...]] | None = None
    samples_ms: list[Amount] | None = None
    median_ms: Amount | None = None
    forward_ms: Amount | None = None
    backward_ms: Amount | None = None


class _Saved(msgspec.Struct, gc=False):
    format: int | None = None
    time: datetime | None = None
    machine: Host = msgspec.field(default_factory=Host)
    results: list[SavedRow] | None = None


_decode = msgspec.json.Decoder(_Saved).decode


def read(paths: Iterable[Path]) -> tuple[list[Entry], list[Unreadable]]:
    entries: list[Entry] = []
    unreadable: list[Unreadable] = []
    seen: set[str] = set()
    for path in paths:
        if not path.exists():
            raise InputError(f"There is no file or folder {printable(str(path))}.")
        for file in _walk(str(path), os.path.realpath(path), path.is_dir(), seen, unreadable):
            try:
                entries += _read_file(file)
            except (
                OSError,
                ValueError,
                OverflowError,
                RecursionError,
                msgspec.DecodeError,
            ) as error:
                unreadable.append(_unreadable(file, error))
    return entries, unreadable


def _walk(
    path: str, real: str, is_folder: bool, seen: set[str], unreadable: list[Unreadable]
) -> Iterator[str]:
    """Each file once, however many paths and links lead to it."""
    if real in seen:
        return
    seen.add(real)
    if not is_folder:
        yield path
        return
    try:
        children = sorted(os.scandir(path), key=lambda child: child.name)
    except OSError as error:
        unreadable.append(_unreadable(path, error))
        return
    for child in children:
        linked = child.is_symlink()
        is_folder = os.path.isdir(child) if linked else child.is_dir()  # noqa: PTH112
        if not child.name.startswith(".") and (is_folder or child.name.lower().endswith(".json")):
            target = os.path.realpath(child) if linked else real + os.sep + child.name
            yield from _walk(child.path, target, is_folder, seen, unreadable)


def _unreadable(file: str, error: Exception) -> Unreadable:
    if isinstance(error, OSError):
        reason = error.strerror or str(error)
    elif type(error) in (msgspec.DecodeError, UnicodeDecodeError):
        reason = f"it is not whole JSON in UTF-8 ({error})"
    elif isinstance(error, RecursionError):
        reason = f"it is {bounds.TOO_DEEP}"
    else:
        reason = str(error).replace(file, "it") if isinstance(error, InputError) else str(error)
    return Unreadable(printable(file), printable(reason))


def _read_file(file: str) -> list[Entry]:
    content = bounds.read_whole(file, bounds.RESULT_BYTES).removeprefix(codecs.BOM_UTF8)
    saved, name = _decode(content), printable(file)
    if saved.format not in (None, 1):
        raise ValueError(f"it has format {saved.format}, which needs a newer tvmbench")
    if saved.results is None:
        if cnn_benchmarks.MARK not in content:
            raise ValueError("it is not a result of tvmbench or of cnn-benchmarks")
        return [cnn_benchmarks.read(content, name)]
    time = saved.time and saved.time.replace(tzinfo=saved.time.tzinfo or UTC).astimezone(UTC)
    host = saved.machine
    for row in saved.results:
        _respell(row)
    devices = {"cpu": host.cpu} | {row.target: row.device for row in saved.results if row.device}
    for row in saved.results:
        row.device = row.device or devices.get(row.target, host.gpu)
    return [_entry(row, name, time, host) for row in saved.results]


def _respell(row: SavedRow) -> None:
    """A row that someone typed must meet its like among those that we wrote."""
    row.target, row.mode, row.status = _plain(row.target), _plain(row.mode), _plain(row.status)
    row.dtype = _plain(row.dtype).replace("fp", "float")
    if _plain(row.engine) in ENGINES:
        row.engine = _plain(row.engine)


def _plain(word: str) -> str:
    return word.strip().lower()


def _entry(row: SavedRow, file: str, time: datetime | None, host: Host) -> Entry:
    fields = msgspec.structs.asdict(row)
    shapes, listed = fields.pop("input_shapes") or {}, fields.pop("samples_ms") or ()
    median, forward, backward = map(fields.pop, ("median_ms", "forward_ms", "backward_ms"))
    samples = np.fromiter(listed, float, len(listed)) if row.status == "ok" else _NO_SAMPLES
    entry = Entry(
        **fields,
        file=file,
        time=time,
        host=host,
        inputs=tuple(shapes.values()),
        samples=samples,
        total=Times.of(samples, median) if row.status == "ok" else None,
    )
    if row.target in ("cuda", "nvptx") and row.engine.startswith(_WITH_CUDNN):
        entry.cudnn = host.cudnn
    if entry.total:
        entry.forward = Times(forward) if forward else None
        entry.backward = Times(backward) if backward else None
        if not row.throughput and row.batch and row.streams == 1:
            entry.throughput = 1e3 * row.batch / entry.total.median
    else:
        entry.throughput = None
    return entry
