"""A report's rows, whatever kind of file they came from."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from math import sqrt
from operator import attrgetter
from typing import Annotated, Self

import msgspec
import numpy as np

from tvmbench import bounds
from tvmbench.bench.statistics import Ratio

Amount = Annotated[float, msgspec.Meta(ge=0, le=1e15)]
Count = Annotated[int, msgspec.Meta(ge=1, le=bounds.NUMBER)]
Name = Annotated[str, msgspec.Meta(max_length=bounds.NAME_LETTERS)]

_LEAST_MS = 1e-9  # less is no time at all, and ratios of it would overflow
_QUANTILES = np.array([0, 0.25, 0.5, 0.75, 0.9, 0.99, 1])
_UNDATED = datetime.min.replace(tzinfo=UTC)


class Times(msgspec.Struct, gc=False):
    """Milliseconds. Where a file has no samples, only the median is known."""

    median: float
    mean: float | None = None
    std: float | None = None
    spread: float | None = None  # half the interquartile range, over the median
    min: float | None = None
    p90: float | None = None
    p99: float | None = None
    max: float | None = None

    @classmethod
    def of(cls, samples: np.ndarray, median: float | None = None) -> Self | None:
        # `np.percentile` and `np.std` would take most of a large report's time.
        median = median if median and median >= _LEAST_MS else None
        if not (count := len(samples)):
            return cls(median) if median else None
        quantiles = np.interp(_QUANTILES * (count - 1), np.arange(count), np.sort(samples))
        least, low, middle, high, p90, p99, most = quantiles.tolist()
        if middle < _LEAST_MS:
            return None
        mean = float(samples.sum()) / count
        deviations = samples - mean
        std = sqrt(deviations.dot(deviations) / count)
        return cls(median or middle, mean, std, (high - low) / 2 / middle, least, p90, p99, most)


class Change(msgspec.Struct, gc=False):
    verdict: str  # regression, slower, same, faster, fixed or new
    percent: float | None = None  # of the baseline's median
    baseline_ms: float | None = None
    tested: bool = True  # there were enough samples to test for significance


class Host(msgspec.Struct, gc=False):
    cpu: Name | None = None
    isa: str | None = None
    cpus: int | None = None
    memory_gb: float | None = None
    system: str | None = None
    python: str | None = None
    tvmbench: str | None = None
    gpu: Name | None = None
    gpu_driver: str | None = None
    cudnn: Name | None = None
    libraries: dict[str, str | None] = {}


class Recorded(msgspec.Struct, kw_only=True, gc=False):
    """The fields that a report takes from a saved `Row` as they are."""

    network: Name
    engine: Name
    version: Name | None = None
    variant: Name | None = None
    target: Name = "cpu"
    device: Name | None = None
    software: bool = False
    mode: Name = "infer"
    dtype: Name = "float32"
    batch: Count | None = None
    threads: Count | None = None
    streams: Count = 1
    end_to_end: bool = False
    status: Name = "ok"
    reason: str | None = None
    note: str | None = None
    throughput: Amount | None = None
    load_ms: Amount | None = None
    first_call_ms: Amount | None = None
    evaluator_ms: Amount | None = None
    peak_memory_mb: Amount | None = None
    noisy: bool = False
    rel_error: float | None = None
    tvm_speedup: Ratio | None = None


class Entry(Recorded, kw_only=True, gc=False):
    """One run of one experiment."""

    file: str
    time: datetime | None = None
    host: Host | None = None
    device_name: str = ""  # `device`, as people say it
    cudnn: str | None = None
    inputs: tuple[tuple[int, ...], ...]
    samples: np.ndarray
    total: Times | None  # None unless it was timed, with the right outputs
    forward: Times | None = None
    backward: Times | None = None
    by_mean: bool = False  # its source publishes means
    change: Change | None = None

    def headline(self, times: Times, mean: bool = False) -> float:
        return times.mean if (mean or self.by_mean) and times.mean is not None else times.median

    @property
    def ms(self) -> float:
        assert self.total
        return self.headline(self.total)


@dataclass(frozen=True)
class Unreadable:
    file: str
    reason: str


CONDITIONS = ("mode", "dtype", "batch", "threads", "streams", "end_to_end")
experiment = attrgetter("network", "inputs", "engine", "variant", "target", "device", *CONDITIONS)
libraries = attrgetter("version", "cudnn")
_network_and_batch = attrgetter("network", "batch")


def grouped[Key: Hashable](
    entries: Iterable[Entry], key: Callable[[Entry], Key]
) -> dict[Key, list[Entry]]:
    groups: dict[Key, list[Entry]] = {}
    for entry in entries:
        groups.setdefault(key(entry), []).append(entry)
    return groups


def newest[Key: Hashable](
    entries: Sequence[Entry], key: Callable[[Entry], Key]
) -> dict[Key, Entry]:
    """Among runs of one age, that of the last file by name."""
    return {key(e): e for e in sorted(entries, key=lambda e: (e.time or _UNDATED, e.file))}


def fill_in_inputs(entries: Sequence[Entry]) -> None:
    """A row that failed before its network loaded has no shapes. It takes its fellows'."""
    if lacking := [entry for entry in entries if not entry.inputs and not entry.total]:
        fellows = newest([entry for entry in entries if entry.inputs], _network_and_batch)
        for entry in lacking:
            entry.inputs = fellows.get(_network_and_batch(entry), entry).inputs
