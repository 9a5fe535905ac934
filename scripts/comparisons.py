"""Markdown tables of TVM beside other engines."""

import sys
from collections.abc import Mapping, Sequence
from statistics import geometric_mean

from tvmbench.bench.result import Row
from tvmbench.engines.engine import ENGINES
from tvmbench.report.table import milliseconds

FAST = ("tvm", "onnxruntime", "openvino", "mnn", "ncnn")


def show(compared: Mapping[str, Sequence[Row]]) -> None:
    """A line for each title, whose rows begin with TVM's. An engine with no time is explained."""
    lines, leads, notes = [], [], []
    for title, (ours, *others) in compared.items():
        if ours.status != "ok":
            sys.exit(f"TVM on {title}: {ours.reason}")
        timed = [row for row in others if row.status == "ok"]
        leads.append(lead := min(timed, key=lambda row: row.median_ms).tvm_speedup)
        times = [milliseconds(r.median_ms) if r.status == "ok" else "" for r in (ours, *others)]
        lines.append([title, *times, f"{lead.value:.2f}x ({lead.low:.2f}-{lead.high:.2f})"])
        notes += [
            f"{r.engine} on {title}: {r.status}. {r.reason}" for r in others if r not in timed
        ]
    by_engine = list(zip(*compared.values(), strict=True))
    ratios = [[row.tvm_speedup for row in rows if row.status == "ok"] for rows in by_engine[1:]]
    means = [
        f"{geometric_mean(ratio.value for ratio in column):.2f}x" if column else ""
        for column in (*ratios, leads)
    ]
    titles = [ENGINES[rows[0].engine].title for rows in by_engine]
    table(["Network", *titles, "Over the fastest"], [*lines, ["TVM's speed-up", "", *means]])
    print(*notes, sep="\n", file=sys.stderr)


def table(headings: Sequence[str], lines: Sequence[Sequence[object]]) -> None:
    for line in (headings, ["---", *["---:"] * (len(headings) - 1)], *lines):
        print("|", " | ".join(map(str, line)), "|")
    print(flush=True)
