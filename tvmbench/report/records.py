"""Entries as flat records for other programs: CSV and JSON, with every figure unrounded."""

import csv
import io
from collections.abc import Iterable, Sequence
from functools import lru_cache
from operator import attrgetter

import msgspec

from tvmbench.bench.statistics import Ratio
from tvmbench.escaping import printable
from tvmbench.report import names
from tvmbench.report.baseline import Comparison
from tvmbench.report.entries import CONDITIONS, Change, Entry, Times, Unreadable

_WHAT = ("engine", "version", "variant", "target", "cudnn", *CONDITIONS, "status", "reason")
_OTHERS = (
    *("throughput", "evaluator_ms", "load_ms", "first_call_ms", "peak_memory_mb"),
    *("rel_error", "noisy", "note", "file"),
)
FIELDS = (
    *("network", "input", "device", *_WHAT),
    *("median_ms", "mean_ms", "std_ms", "spread", "min_ms", "p90_ms", "p99_ms", "max_ms"),
    *("forward_ms", "forward_std_ms", "backward_ms", "backward_std_ms"),
    *("tvm_speedup", "tvm_speedup_low", "tvm_speedup_high"),
    *("change", "change_percent", "baseline_ms", "change_tested"),
    *(*_OTHERS, "time"),
)
_what, _others = attrgetter(*_WHAT), attrgetter(*_OTHERS)
_FORMULA_STARTS = ("=", "+", "-", "@")


def as_csv(entries: Iterable[Entry]) -> str:
    return spreadsheet([FIELDS, *map(_values, entries)])


def spreadsheet(lines: Iterable[Sequence[object]]) -> str:
    """CSV in which no text is a formula."""
    out = io.StringIO()
    inert = ([_inert(cell) if isinstance(cell, str) else cell for cell in line] for line in lines)
    csv.writer(out, lineterminator="\n").writerows(inert)
    return out.getvalue()


def as_json(
    entries: Iterable[Entry], unreadable: Sequence[Unreadable], comparison: Comparison | None
) -> str:
    document = {
        "rows": [dict(zip(FIELDS, _values(entry), strict=True)) for entry in entries],
        "unreadable": unreadable,
        "baseline": comparison
        and {
            "threshold_percent": comparison.threshold,
            "compared": len(comparison.compared),
            "regressions": len(comparison.having("regression")),
            "not_run_again": list(map(names.describe, comparison.missing)),
        },
    }
    return msgspec.json.format(msgspec.json.encode(document), indent=1).decode() + "\n"


def _values(entry: Entry) -> tuple[object, ...]:
    return (
        *(entry.network, names.shapes(entry.inputs), entry.device_name, *_what(entry)),
        *_parts(entry.total, Times),
        *_phase(entry, entry.forward),
        *_phase(entry, entry.backward),
        *_parts(entry.tvm_speedup, Ratio),
        *_parts(entry.change, Change),
        *_others(entry),
        entry.time and entry.time.isoformat(),
    )


def _parts(value: object, kind: type[Times | Ratio | Change]) -> tuple[object, ...]:
    return tuple(getattr(value, field, None) for field in kind.__match_args__)


def _phase(entry: Entry, times: Times | None) -> tuple[float | None, float | None]:
    return (entry.headline(times), times.std) if times else (None, None)


@lru_cache(maxsize=4096)
def _inert(text: str) -> str:
    """A spreadsheet takes a cell that starts with an apostrophe as text."""
    text = printable(text)
    return "'" + text if text.lstrip().startswith(_FORMULA_STARTS) else text
