"""Times each command, and the Python API, on a small and a large input."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import made_up
import psutil
from comparisons import table
from homes import fresh_home

COMMAND = [sys.executable, "-m", "tvmbench"]
SIZES = ("squeezenet_v1.1", "squeezenet_v1.1 --batch 64", "resnet-200")

# A new process, so that it pays for its imports. Calls take turns with the bare executor's.
_API = """
import json, statistics, sys, time
clock = time.perf_counter
times = [clock()]
import tvmbench
batch = int(sys.argv[4]) if sys.argv[3:] else None
model = tvmbench.compile(sys.argv[2], target="cpu", batch=batch)
times.append(clock())
model = tvmbench.load(sys.argv[1])
times.append(clock())
import numpy as np
x, extra = np.random.default_rng(0).standard_normal(model.inputs[0].shape, np.float32), []
while clock() < times[-1] + 4:
    start = clock(); model(x); middle = clock(); model._executor.run()
    extra.append(2 * middle - start - clock())
print(json.dumps([times[1] - times[0], times[2] - times[1], 1e3 * statistics.median(extra)]))
"""


def commands(options: argparse.Namespace) -> None:
    """Each cell has the wall time and the peak memory."""
    alone = [[f"`{name}`", _cost(name)[0]] for name in ("--help", "networks", "doctor")]
    table(["Command", "Cost"], alone)
    _print_columns(SIZES, [dict(_of_network(size)) for size in SIZES])


def files(options: argparse.Namespace) -> None:
    """The commands that read logs and results."""
    for name, counts, costs in (
        ("records", (100, 100_000, 1_000_000), _of_log),
        ("results", (10, 1_000, 10_000), _of_results),
    ):
        _print_columns([f"{n:,} {name}" for n in counts], [dict(costs(n)) for n in counts])


def _print_columns(titles: list[str] | tuple[str, ...], columns: list[dict[str, str]]) -> None:
    table(["", *titles], [[row, *(column[row] for column in columns)] for row in columns[0]])


def _of_network(network: str) -> Iterator[tuple[str, str]]:
    with fresh_home() as home:
        saved, common = home / "a.tvmb", f"{network} --target cpu"
        yield "`compile`, with an empty cache", _cost(f"compile {common} -o {saved}")[0]
        yield "`compile`, again", _cost(f"compile {common} -o {saved}")[0]
        yield "`run`", _cost(f"run {common}")[0]
        yield "`run FILE.tvmb`", _cost(f"run {saved}")[0]
        yield "`profile`", _cost(f"profile {common}")[0]
        yield "`compare`, with ONNX Runtime", _cost(f"compare {common} --engines tvm,ort")[0]
        script = [sys.executable, "-c", _API, saved, *network.split()]
        compiling, loading, extra = json.loads(subprocess.check_output(script))
        yield "Import and `tvmbench.compile`", f"{compiling:.1f} s"
        yield "`tvmbench.load`", f"{loading:.2f} s"
        yield "`model(x)`, beyond the run", f"{extra:.2f} ms"
        cost, output = _cost(f"tune {common} --no-logs --time 30s --json")
        (tuned,) = json.loads(output)["tuned"]
        yield "`tune --time 30s`", cost
        yield "Its trials a minute", f"{60 * tuned['trials'] / tuned['seconds']:.0f}"


def _of_log(records: int) -> Iterator[tuple[str, str]]:
    with fresh_home() as home:
        made_up.write_log(home / "made-up.jsonl", records)
        yield "`logs import`", _cost(f"logs import {home}/made-up.jsonl")[0]
        for when in ("at first", "again"):
            yield f"`logs list`, {when}", _cost("logs list")[0]
        yield "`logs export`", _cost(f"logs export -o {home}/out.jsonl")[0]
        yield "`logs prune`", _cost("logs prune")[0]


def _of_results(count: int) -> Iterator[tuple[str, str]]:
    with fresh_home() as home:
        made_up.write_results(home / "results", count)
        for name in ("table", "csv", "html"):
            yield f"`report --format {name}`", _cost(f"report {home}/results --format {name}")[0]


def _cost(arguments: str) -> tuple[str, bytes]:
    """And its output. The peak adds up all processes' resident memory, shared pages included."""
    start, peak = time.monotonic(), 0
    with tempfile.TemporaryDirectory() as folder:
        output, errors = Path(folder, "output"), Path(folder, "errors")
        with (
            output.open("wb") as stdout,
            errors.open("wb") as stderr,
            psutil.Popen([*COMMAND, *arguments.split()], stdout=stdout, stderr=stderr) as parent,
        ):
            while parent.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    family = [parent, *parent.children(recursive=True)]
                    peak = max(peak, sum(process.memory_info().rss for process in family))
                time.sleep(0.03)
        if parent.returncode:
            sys.exit(f"tvmbench {arguments} failed:\n{errors.read_text()}")
        return f"{time.monotonic() - start:.1f} s, {peak / 1e9:.1f} GB", output.read_bytes()
