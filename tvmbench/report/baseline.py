"""Changes since a baseline: which are significant, and which are regressions."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import inf, sqrt
from statistics import NormalDist, median

import numpy as np

from tvmbench.errors import InputError
from tvmbench.report import names
from tvmbench.report.entries import Change, Entry, experiment, grouped, libraries, newest

_BLOCKS = 10  # as many as the rounds of a measurement
_FEWEST_SAMPLES = 4  # with which a rank test can reach its level
_CRITICAL = NormalDist().inv_cdf(0.975)
_BROKEN = ("wrong", "failed")


@dataclass(frozen=True)
class Comparison:
    threshold: float  # percent
    compared: list[Entry]  # the worst first
    missing: list[Entry]  # the baseline timed them, and they were not run again

    def having(self, verdict: str) -> list[Entry]:
        return [e for e in self.compared if e.change and e.change.verdict == verdict]

    def __str__(self) -> str:
        parts = [f"{names.counted(len(self.having('regression')), 'regression')}"]
        parts[0] += f" past {self.threshold:g}%"
        for verdict in ("slower", "faster", "fixed", "same"):
            if count := len(self.having(verdict)):
                parts.append(f"{count:,} {verdict}")
        if self.missing:
            parts.append(f"{len(self.missing):,} not run again")
        return f"Against the baseline: {', '.join(parts)}."


def compare(entries: Sequence[Entry], baseline: Sequence[Entry], threshold: float) -> Comparison:
    """Sets `change` on the newest run of each experiment."""
    earlier = grouped((e for e in baseline if e.total or e.status in _BROKEN), experiment)
    current = newest([e for e in entries if e.total or e.status in _BROKEN], experiment)
    compared = []
    for key, entry in current.items():
        if key not in earlier:
            entry.change = Change("new") if entry.total else None
            continue
        runs = [run for run in earlier[key] if run.total] or earlier[key]
        alike = [run for run in runs if libraries(run) == libraries(entry)]
        entry.change = _change(entry, newest(alike or runs, experiment)[key], threshold)
        compared.append(entry)
    if not compared:
        raise InputError(
            "No result has a match in the baseline, so nothing can be compared. The network, input,"
            " engine, device, mode, precision, threads, streams and scope must all agree.\n"
            f"The results have {names.describe(entries[0])}.\n"
            f"The baseline has {names.describe(baseline[0])}."
        )
    missing = [runs[-1] for key, runs in earlier.items() if key not in current and runs[-1].total]
    compared.sort(key=_severity, reverse=True)
    return Comparison(threshold, compared, missing)


def words(entry: Entry) -> str:
    if (change := entry.change) is None:
        return ""
    verdict = change.verdict.upper() if change.verdict == "regression" else change.verdict
    if change.percent is None:
        return f"{entry.status}, {verdict}" if change.verdict == "regression" else verdict
    return f"{change.percent:+.1f}% {verdict}{'' if change.tested else ' (few samples)'}"


def _severity(entry: Entry) -> float:
    return (entry.change.percent or 0) if entry.total and entry.change else inf


def _change(entry: Entry, before: Entry, threshold: float) -> Change:
    if before.total is None:
        return Change("fixed" if entry.total else "same")
    if entry.total is None:
        return Change("regression", baseline_ms=before.total.median)
    percent = round(100 * (entry.total.median / before.total.median - 1), 6)
    tested = min(len(entry.samples), len(before.samples)) >= _FEWEST_SAMPLES
    significant = _differ(entry.samples, before.samples) if tested else abs(percent) > threshold
    if not significant or not percent:
        verdict = "same"
    else:
        verdict = "regression" if percent > threshold else "slower" if percent > 0 else "faster"
    return Change(verdict, percent, before.total.median, tested)


def _differ(first: np.ndarray, second: np.ndarray) -> bool:
    """Mann-Whitney's test at 5%. SciPy's would take a second to import and half a ms a row."""
    a, b = _block_medians(first), _block_medians(second)
    excess = abs(np.sign(np.subtract.outer(a, b)).sum()) / 2  # of U, over its mean
    return bool(excess - 0.5 > _CRITICAL * sqrt(len(a) * len(b) * (len(a) + len(b) + 1) / 12))


def _block_medians(samples: np.ndarray) -> list[float]:
    """Neighbouring samples share the machine's state, so a block of them counts once."""
    values, blocks = samples.tolist(), min(_BLOCKS, len(samples))
    edges = [len(values) * block // blocks for block in range(blocks + 1)]
    return [median(values[start:stop]) for start, stop in pairwise(edges)]
