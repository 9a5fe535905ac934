"""Speed-ups between rows that were measured under the same conditions."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from math import isclose
from statistics import geometric_mean

from tvmbench.bench.statistics import Ratio
from tvmbench.engines.engine import TVM
from tvmbench.report import names
from tvmbench.report.entries import (
    CONDITIONS,
    Entry,
    experiment,
    grouped,
    libraries,
    newest,
)

_MOST_COLUMNS = 12


@dataclass(frozen=True)
class Panel:
    """What one chart shows: a speed-up for each column and network."""

    title: str
    setting: str
    columns: dict[str, dict[str, Ratio]]
    of_tvm: bool
    noted: Collection[tuple[str, str]] = ()  # the columns and networks whose rows have a note

    @property
    def networks(self) -> list[str]:
        found = {network for column in self.columns.values() for network in column}
        return sorted(found, key=lambda name: (names.in_natural_order(name), name))

    def mean(self, column: str) -> float:
        return geometric_mean([speedup.value for speedup in self.columns[column].values()])

    def wins(self, column: str) -> int:
        return sum(each.value > 1 and not each.is_tie for each in self.columns[column].values())


def pair_with_tvm(entries: Sequence[Entry]) -> None:
    """Sets `tvm_speedup` from TVM's like row: the one in the same file, or else the newest.

    The saved interval holds only for the pair that was timed in the same rounds.
    """
    ours = [entry for entry in entries if entry.engine == TVM and entry.total]
    anywhere = newest(ours, _contest)
    beside = {(entry.file, _contest(entry)): entry for entry in reversed(ours)}
    for entry in entries:
        saved, entry.tvm_speedup = entry.tvm_speedup, None
        if entry.total and entry.engine != TVM:
            key = _contest(entry)
            if tvm := beside.get((entry.file, key)) or anywhere.get(key):
                value = entry.ms / tvm.ms
                holds = saved and isclose(saved.value, value, rel_tol=1e-3)
                entry.tvm_speedup = saved if holds else Ratio(value)


def panels(entries: Sequence[Entry]) -> list[Panel]:
    """TVM against other engines, then devices against each other. The fullest come first."""
    timed = [entry for entry in entries if entry.total]
    paired = newest([entry for entry in timed if entry.tvm_speedup], experiment)
    setups = newest(timed, lambda entry: (experiment(entry), libraries(entry)))
    found = [*_of_tvm(list(paired.values())), *_of_devices(list(setups.values()))]
    return sorted(found, key=lambda p: (not p.of_tvm, -sum(map(len, p.columns.values()))))


def _of_tvm(entries: Sequence[Entry]) -> Iterator[Panel]:
    for rows in grouped(entries, _setting).values():
        columns: dict[str, dict[str, Ratio]] = {}
        noted = set()
        for entry, label in zip(rows, _labels(rows), strict=True):
            assert entry.tvm_speedup
            columns.setdefault(names.engine(entry), {})[label] = entry.tvm_speedup
            if entry.note:
                noted.add((names.engine(entry), label))
        plain = min(rows, key=lambda entry: entry.dtype == "tf32")
        setting = ", ".join([names.place(plain), *names.conditions(plain)])
        title = "TVM's speed-up over each engine"
        yield Panel(title, setting, _fullest(columns), of_tvm=True, noted=noted)


def _of_devices(entries: Sequence[Entry]) -> Iterator[Panel]:
    shared = [name for name in CONDITIONS if name != "threads"]
    for setting, rows in grouped(entries, lambda e: ", ".join(names.conditions(e, shared))).items():
        if len({names.place(entry) for entry in rows}) < 2:
            continue
        best: dict[str, dict[str, float]] = {}
        for entry, label in zip(rows, _labels(rows), strict=True):
            device = ", ".join([names.place(entry), *names.conditions(entry, ["threads"])])
            times = best.setdefault(device, {})
            times[label] = min(entry.ms, times.get(label, entry.ms))
        slowest = max(best, key=lambda device: geometric_mean(best[device].values()))
        reference = best.pop(slowest)
        columns = {
            device: {n: Ratio(reference[n] / ms) for n, ms in times.items() if n in reference}
            for device, times in best.items()
        }
        if columns := {device: column for device, column in columns.items() if column}:
            about = f"Each device's fastest row; {setting}"
            yield Panel(f"Speed-up over {slowest}", about, _fullest(columns), of_tvm=False)


def _fullest(columns: dict[str, dict[str, Ratio]]) -> dict[str, dict[str, Ratio]]:
    """As many as fit a chart, in order of their speed-up."""
    kept = sorted(columns, key=lambda name: -len(columns[name]))[:_MOST_COLUMNS]
    kept.sort(key=lambda name: -geometric_mean([each.value for each in columns[name].values()]))
    return {name: columns[name] for name in kept}


def _labels(rows: Sequence[Entry]) -> list[str]:
    """The networks' names, with the input where one ran at several sizes."""
    sizes = {
        n: len({e.inputs for e in own}) for n, own in grouped(rows, lambda e: e.network).items()
    }
    return [
        f"{e.network}, {names.shapes(e.inputs)}" if sizes[e.network] > 1 else e.network
        for e in rows
    ]


def _setting(e: Entry) -> Hashable:
    dtype = "float32" if e.dtype == "tf32" else e.dtype  # TF32 is a way to run a float32 network
    return e.device, e.target, e.mode, dtype, e.batch, e.threads, e.streams, e.end_to_end


def _contest(entry: Entry) -> Hashable:
    return entry.network, entry.inputs, _setting(entry)
