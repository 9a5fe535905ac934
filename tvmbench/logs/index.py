"""Where each workload's records lie in a log. It is cached, so a log is only parsed once."""

from array import array
from collections import defaultdict
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import msgspec
from pydantic import TypeAdapter, ValidationError

from tvmbench import cache
from tvmbench.devices.device import Device
from tvmbench.logs import record
from tvmbench.logs.lines import COMMENT, Outlined, best_few, lines_of, outline
from tvmbench.workloads import Workload

_MOST_HELD = 256  # of one group's records, while the best are sought
_SOURCES = ("logs/index.py", "logs/lines.py", "logs/record.py", "bounds.py", "workloads.py")
_WORKLOAD: TypeAdapter[Workload] = TypeAdapter(Workload)
_DEVICE: TypeAdapter[Device] = TypeAdapter(record.TaggedDevice)


class Group(msgspec.Struct, array_like=True):
    """The records of one workload on one device. A span is a start and a length."""

    workload: bytes
    device: bytes
    trials: int
    seeds: int
    best: list[tuple[int, int]]
    packed_spans: bytes

    @property
    def place(self) -> tuple[Workload, Device]:
        return _workload(self.workload), _device(self.device)

    @property
    def spans(self) -> list[tuple[int, int]]:
        numbers = array("Q", self.packed_spans)
        return list(zip(numbers[::2], numbers[1::2], strict=True))


class Index(msgspec.Struct):
    stamp: str
    groups: list[Group]
    skipped: int
    first_skipped: tuple[int, str] | None  # its line's number, and why


def of(path: Path) -> Index:
    stamp, stored = stamp_of(path), cache.cache_folder() / "log-indexes" / cache.key(path)
    with suppress(OSError, msgspec.DecodeError, UnicodeDecodeError):
        index = msgspec.msgpack.decode(stored.read_bytes(), type=Index)
        if index.stamp == stamp:
            return index
    index = _scan(path, stamp)
    with suppress(OSError):  # a full disk only costs the next run another scan
        cache.write_atomically(stored, msgspec.msgpack.encode(index))
    return index


def stamp_of(path: Path) -> str:
    status, version = path.stat(), cache.code_version(*_SOURCES, "devices/?pu.py")
    return cache.key(status.st_ino, status.st_size, status.st_ctime_ns, version)


@lru_cache(maxsize=4096)
def _workload(text: bytes) -> Workload:
    return _WORKLOAD.validate_json(text)


@lru_cache(maxsize=256)
def _device(text: bytes) -> Device:
    return _DEVICE.validate_json(text)


def _scan(path: Path, stamp: str) -> Index:
    spans: dict[tuple[bytes, bytes], array[int]] = defaultdict(lambda: array("Q"))
    held: dict[tuple[bytes, bytes], list[Outlined]] = defaultdict(list)
    seeds: dict[tuple[bytes, bytes], int] = defaultdict(int)
    index = Index(stamp, [], 0, None)
    for line in lines_of(path):
        try:
            found = outline(line.text)
            key = bytes(found.workload), bytes(found.device)
            fault = None if key in spans else record.absurd(_workload(key[0]), _device(key[1]))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, ValidationError) as error:
            fault = str(error)
        if fault:
            index.skipped += not line.text.startswith(COMMENT)
            if index.skipped and not index.first_skipped:
                whole = record.parse(line.text)  # which explains better
                index.first_skipped = line.number, whole if isinstance(whole, str) else fault
            continue
        spans[key].extend((line.start, len(line.text)))
        if found.checked or found.status == "seed":
            seeds[key] += found.status == "seed"
            held[key].append((found, line))
            if len(held[key]) % _MOST_HELD == 0:
                held[key] = best_few(held[key])
    for key, places in spans.items():
        best = [(line.start, len(line.text)) for _, line in best_few(held[key])]
        trials = len(places) // 2 - seeds[key]
        index.groups.append(Group(*key, trials, seeds[key], best, places.tobytes()))
    return index
