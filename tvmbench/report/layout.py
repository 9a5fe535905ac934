"""Entries as tables of plain text, which the terminal, Markdown and HTML then dress."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import inf
from operator import attrgetter
from pathlib import PurePath

from tvmbench.escaping import printable
from tvmbench.report import baseline, cnn_benchmarks, names
from tvmbench.report.entries import Entry, Times, experiment, grouped, libraries

# What may differ within a table and make its rows unlike: the heading, and the cell.
UNLIKE: dict[str, tuple[str, Callable[[Entry], str]]] = {
    "dtype": ("Precision", lambda e: e.dtype),
    "threads": ("Threads", lambda e: str(e.threads) if e.threads and e.target == "cpu" else ""),
    "streams": ("Streams", lambda e: str(e.streams)),
    "end_to_end": ("Scope", lambda e: "with copies" if e.end_to_end else "on device"),
}
likeness = attrgetter(*UNLIKE)


@dataclass(frozen=True)
class Column:
    heading: str
    cells: list[str]
    kind: str = "number"  # or name, condition, time, change, remark

    @property
    def is_numeric(self) -> bool:
        return self.kind in ("number", "time")


@dataclass(frozen=True)
class Sheet:
    """The table of one network, input size and mode. Its entries come fastest first."""

    network: str
    size: str
    shared: str  # what all its rows have in common
    entries: list[Entry]
    columns: list[Column]
    caution: str  # how its rows are unlike, if they are
    notes: list[str]

    @property
    def title(self) -> str:
        return f"{self.network} ({self.size})"


def ranked(entries: Sequence[Entry], std: bool) -> list[list[Entry]]:
    """The entries of each table."""

    def order(e: Entry) -> tuple[object, ...]:
        return names.in_natural_order(e.network), e.network, e.mode, e.batch or 0, e.inputs

    groups = grouped(entries, attrgetter("network", "inputs", "batch", "mode")).values()
    return [
        sorted(rows, key=lambda e: e.headline(e.total, std) if e.total else inf)
        for rows in sorted(groups, key=lambda rows: order(rows[0]))
    ]


def sheets(entries: Sequence[Entry], std: bool) -> list[Sheet]:
    return [_sheet(rows, std) for rows in ranked(entries, std)]


def _sheet(rows: list[Entry], std: bool) -> Sheet:
    first = rows[0]
    columns = [
        _text("Engine", rows, names.engine, "name"),
        _text("Version", rows, lambda e: (e.version or "").partition(", ")[0], "remark"),
    ]
    shared, unlike = [], []
    device = _text("Device", rows, names.place, "name")
    if len(set(device.cells)) > 1:
        columns.append(device)
    else:
        shared.append(device.cells[0])
    columns.append(_text("cuDNN", rows, lambda e: e.cudnn or "", "name"))
    for name, (heading, cell) in UNLIKE.items():
        column = _text(heading, rows, cell, "condition")
        if len(set(column.cells)) == 1:
            shared += names.conditions(first, [name])
        else:
            columns.append(column)
            among_timed = {text for e, text in zip(rows, column.cells, strict=True) if e.total}
            if len(among_timed - {""}) > 1:
                unlike.append(heading.lower())
    columns += _figures(rows, std)
    columns += [
        _text("Change", rows, baseline.words, "change"),
        Column("Run", _runs(rows), "remark"),
        _text("Note", rows, _remark, "remark"),
    ]
    size = [f"input {names.shapes(first.inputs)}"] if first.inputs else []
    caution = f"Rows differ in {', '.join(unlike)}. Compare only those that agree."
    return Sheet(
        network=printable(first.network),
        size=printable(", ".join(size + names.conditions(first, ["batch", "mode"]))),
        shared=printable(", ".join(shared)),
        entries=rows,
        columns=[column for column in columns if any(column.cells)],
        caution=caution if unlike else "",
        notes=list(map(printable, dict.fromkeys(_notes(rows, std)))),
    )


def _text(heading: str, rows: Sequence[Entry], cell: Callable[[Entry], str], kind: str) -> Column:
    return Column(heading, [printable(cell(entry)) for entry in rows], kind)


def _figures(rows: Sequence[Entry], std: bool) -> Iterator[Column]:
    def timed(entry: Entry, times: Times | None) -> str:
        if times is None:
            return ""
        ms = entry.headline(times, std)
        deviation = f" ± {times.std:.{_decimals(ms)}f}" if std and times.std is not None else ""
        return _milliseconds(ms) + deviation

    totals = [e.total for e in rows]
    yield Column("Forward ms", [timed(e, e.forward) for e in rows])
    yield Column("Backward ms", [timed(e, e.backward) for e in rows])
    heading = "Total ms" if rows[0].mode == "train" else "Mean ± std ms" if std else "Median ms"
    yield Column(heading, [timed(e, e.total) for e in rows], "time")
    if not std:
        yield Column(
            "Spread", [f"±{t.spread:.1%}" if t and t.spread is not None else "" for t in totals]
        )
    if any(entry.streams > 1 for entry in rows):
        yield Column("p90 ms", [_milliseconds(t.p90) if t and t.p90 else "" for t in totals])
        yield Column("p99 ms", [_milliseconds(t.p99) if t and t.p99 else "" for t in totals])
    yield Column("Samples/s", [f"{e.throughput:,.1f}" if e.throughput else "" for e in rows])
    yield Column("TVM's speed-up", list(map(_speedup, rows)))
    yield Column("Peak MB", [f"{e.peak_memory_mb:,.0f}" if e.peak_memory_mb else "" for e in rows])


def _decimals(ms: float) -> int:
    return 2 if ms >= 1 else 3 if ms >= 0.1 else 4


def _milliseconds(ms: float) -> str:
    return f"{ms:.{_decimals(ms)}f}"


def _speedup(entry: Entry) -> str:
    if (speedup := entry.tvm_speedup) is None:
        return ""
    return "tie" if speedup.is_tie else f"{speedup.value:.2f}x"


def _remark(entry: Entry) -> str:
    if entry.total is None:
        return "no time" if entry.status == "ok" else entry.status
    return ", ".join(filter(None, ["noisy" * entry.noisy, "see below" * bool(entry.note)]))


def _runs(rows: Sequence[Entry]) -> list[str]:
    """What tells repeated runs apart: the time, or else the file."""
    keys = [(experiment(entry), libraries(entry)) for entry in rows]
    counts = Counter(keys)
    return [
        "" if counts[key] == 1 else str(e.time)[:19] if e.time else PurePath(e.file).stem
        for e, key in zip(rows, keys, strict=True)
    ]


def _notes(rows: Sequence[Entry], std: bool) -> Iterator[str]:
    for entry in rows:
        if entry.reason:
            status = "" if entry.status == "ok" else f", {entry.status}"
            yield f"{names.engine(entry)}{status}: {entry.reason}"
        if entry.note:
            yield f"{names.engine(entry)}: {entry.note}"
        if entry.version and (detail := entry.version.partition(", ")[2]):
            yield f"{names.engine(entry)}: {detail}"
        if entry.by_mean:
            if not std:
                yield "Torch7's times are means, as cnn-benchmarks publishes them."
            if entry.device in cnn_benchmarks.CPUS.values():
                yield "cnn-benchmarks' files name no CPU. This one is that of its published runs."
        elif entry.forward and entry.total:
            yield "Forward and backward are medians. The total is the whole step, with the update."
