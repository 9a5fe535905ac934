"""Prints the tables of docs/performance.md. Run it with nothing else going on."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from math import inf
from pathlib import Path
from statistics import geometric_mean, median

import dlight
import psutil
import reuse

import tvmbench
from tvmbench.bench.result import Row
from tvmbench.devices import cpu
from tvmbench.engines.engine import ENGINES
from tvmbench.frontends import builtin
from tvmbench.report.table import milliseconds
from tvmbench.tuning.tuner import Tuned

NETWORKS = ("resnet-18", "resnet-50", "mobilenet_v2", "vgg-16")
CONVOLUTIONAL = (*NETWORKS, "squeezenet_v1.1", "densenet-121", "inception_v3")
TRANSFORMERS = ("bert-base", "vit-b-16")
SOFTWARE = {
    "opencl": ("resnet-50", "mobilenet_v2", "inception_v3"),
    "vulkan": ("squeezenet_v1.1", "resnet-18"),
}
CHART = Path(__file__).parent.parent / "docs/speedup.svg"
COMMAND = Path(sys.executable).with_name("tvmbench")


def speed(options: argparse.Namespace) -> None:
    """With the shipped logs, beside every usual engine. It also draws the README's chart."""
    results = [tvmbench.compare(network, target="cpu") for network in CONVOLUTIONAL]
    _print_comparison([result.results for result in results])
    print("; ".join(f"{ENGINES[r.engine].title} {r.version}" for r in results[0].results), "\n")
    tvmbench.make_report([result.path for result in results]).save(CHART)


def transformers(options: argparse.Namespace) -> None:
    """As `speed`, beside the engines that take these networks."""
    engines = ["tvm", "torch", "onnxruntime", "openvino"]
    results = (tvmbench.compare(network, target="cpu", engines=engines) for network in TRANSFORMERS)
    _print_comparison([result.results for result in results])


def tuning(options: argparse.Namespace) -> None:
    """From nothing, with the default budget."""
    for threads in dict.fromkeys([cpu.find(None).threads, 1]):
        tuned = (tvmbench.tune(n, target="cpu", threads=threads, no_logs=True)[0] for n in NETWORKS)
        print(f"### {cpu.find(threads)}\n")
        headings = ["Network", "No logs, ms", "Tuned, ms", "Ratio", "Trials", "Seconds"]
        _table(headings, list(map(_tuning_line, tuned)))


def transfer(options: argparse.Namespace) -> None:
    """What the logs of resnet-50 at one thread do for its neighbours."""
    lines = [
        [
            title,
            *map(milliseconds, times),
            f"{times[2] / times[3]:.2f}x",
            f"{warm:.0f} of {cold:.0f}",
        ]
        for title, cold, warm, times in reuse.transfer()
    ]
    _table(
        ["Case", "No logs", "Transferred", "Briefly tuned", "Fully tuned", "Ratio", "Seconds"],
        lines,
    )


def moved(options: argparse.Namespace) -> None:
    """A log as it was written, beside its export after an import into an empty home."""
    lines = []
    for network in NETWORKS[::2]:
        (tuned,) = tvmbench.tune(network, target="cpu", no_logs=True, seconds=20)
        file = tuned.log.parent.parent / "moved.jsonl.gz"
        tvmbench.export_logs(file, network, target="cpu")
        with _fresh_home() as home:
            tvmbench.import_logs(file)
            times = reuse.race(network, {"target": "cpu"}, [[tuned.log], [home / "logs"]])
        lines.append([network, *map(milliseconds, times)])
    _table(["Network", "Where it was tuned", "After the import"], lines)


def logs(options: argparse.Namespace) -> None:
    """Opening large logs."""
    with _fresh_home() as home:
        lines = [
            [f"{count:,}", *(f"{s:.1f}" for s in reuse.large_log(home / "large.jsonl", count))]
            for count in (100_000, 1_000_000)
        ]
    _table(["Records", "First use, s", "Later uses, s"], lines)


def _tuning_line(tuned: Tuned) -> list[object]:
    times, ratio = (
        map(milliseconds, (tuned.before_ms, tuned.after_ms)),
        tuned.before_ms / tuned.after_ms,
    )
    return [tuned.network, *times, f"{ratio:.2f}x", tuned.trials, round(tuned.seconds)]


def _print_comparison(compared: Sequence[Sequence[Row]]) -> None:
    if broken := [row for rows in compared for row in rows if row.status in ("wrong", "failed")]:
        sys.exit(f"{broken[0].engine} on {broken[0].network}: {broken[0].reason}")
    lines, leads = [], []
    for ours, *others in compared:
        leads.append(lead := min(others, key=lambda row: row.median_ms or inf).tvm_speedup)
        times = [milliseconds(row.median_ms) if row.median_ms else "" for row in (ours, *others)]
        lines.append([ours.network, *times, f"{lead.value:.2f}x ({lead.low:.2f}-{lead.high:.2f})"])
    by_engine = list(zip(*compared, strict=True))[1:]
    ratios = [*([row.tvm_speedup for row in rows if row.median_ms] for rows in by_engine), leads]
    means = [f"{geometric_mean(ratio.value for ratio in column):.2f}x" for column in ratios]
    titles = [ENGINES[row.engine].title for row in compared[0]]
    _table(["Network", *titles, "Over the fastest"], [*lines, ["TVM's speed-up", "", *means]])


def accuracy(options: argparse.Namespace) -> None:
    """Every built-in network with no logs: its error, and its time beside the two fastest peers."""
    lines = []
    for manifest in _manifests(options):
        with _fresh_home():  # together the exports take gigabytes
            engines = ["tvm", "onnxruntime", "openvino"]
            rows = tvmbench.compare(
                manifest.name, target="cpu", engines=engines, no_logs=True
            ).results
        times = [milliseconds(row.median_ms) for row in rows]
        lead = min(row.tvm_speedup.value for row in rows[1:])
        lines.append([manifest.name, f"{rows[0].rel_error:.1e}", *times, f"{lead:.2f}x"])
    _table(["Network", "Error", "TVM", "ONNX Runtime", "OpenVINO", "Over the faster"], lines)


def compiled(options: argparse.Namespace) -> None:
    """Every built-in network for an H100 and an MI210. It needs a machine with neither."""
    lines = []
    for manifest in _manifests(options):
        builds = [("h100", "float32"), ("h100", "float16"), ("gfx90a", "float32")]
        with _fresh_home() as home:
            made = [
                tvmbench.export(
                    manifest.name, home / "a.tvmb", model=model, dtype=dtype, no_logs=True
                )
                for model, dtype in builds
            ]
        lines.append([manifest.name, *(f"{each.launches}, {each.spilled_bytes}" for each in made)])
    _table(["Network", "sm_90", "sm_90, float16", "gfx90a"], lines)


def software(options: argparse.Namespace) -> None:
    """The GPU templates on PoCL and lavapipe, tuned and beside DLight's schedules."""
    lines = []
    for target, networks in SOFTWARE.items():
        for network in networks:
            (tuned,) = tvmbench.tune(network, target=target, no_logs=True, seconds=120)
            logs = {"no_logs": True, "logs": tuned.log}
            (row,) = tvmbench.run(network, target=target, repeat=3, warmup=1, **logs).results
            times = dlight.beside_templates(network, target, tuned.log)
            error, ratio = f"{row.rel_error:.1e}", f"{times[0] / times[2]:.1f}x"
            lines.append([target, network, error, *map(milliseconds, times), tuned.trials, ratio])
    _table(
        ["Target", "Network", "Error", "DLight", "No logs", "Tuned", "Trials", "Over DLight"], lines
    )


def commands(options: argparse.Namespace) -> None:
    """Wall time and peak memory, from an empty cache onwards."""
    lines = [["`--help`", f"{median(_seconds('--help') for _ in range(9)):.2f}", "", ""]]
    with _fresh_home() as home:
        for arguments, caches in (
            ("run resnet-50", "empty"),
            ("run resnet-50", "warm"),
            (f"compile resnet-50 -o {home}/resnet.tvmb", "warm"),
            ("run resnet-50 --frontend tensorflow", "empty"),
            ("tune resnet-50 --no-logs --time 30s", "warm"),
        ):
            seconds, peak = _seconds_and_peak([*arguments.split(), "--target", "cpu"])
            lines.append(
                [
                    f"`{arguments.replace(f'{home}/', '')}`",
                    f"{seconds:.1f}",
                    f"{peak / 1e9:.1f}",
                    caches,
                ]
            )
    _table(["Command", "Seconds", "Peak GB", "Cache"], lines)


def _manifests(options: argparse.Namespace) -> list[builtin.Manifest]:
    return [m for m in builtin.manifests() if not options.networks or m.name in options.networks]


def _seconds(*arguments: str) -> float:
    start = time.monotonic()
    subprocess.run([COMMAND, *arguments], check=True, capture_output=True)
    return time.monotonic() - start


def _seconds_and_peak(arguments: Sequence[str]) -> tuple[float, int]:
    """The peak is of all processes' resident memory added up, so shared pages count many times."""
    start, peak = time.monotonic(), 0
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with psutil.Popen([COMMAND, *arguments], **quiet) as parent:
        while parent.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = [parent, *parent.children(recursive=True)]
                peak = max(peak, sum(process.memory_info().rss for process in family))
            time.sleep(0.05)
    if parent.returncode:
        sys.exit(f"tvmbench {' '.join(arguments)} failed")
    return time.monotonic() - start, peak


@contextmanager
def _fresh_home() -> Iterator[Path]:
    outer = os.environ.get("TVMBENCH_HOME", "")
    with tempfile.TemporaryDirectory() as os.environ["TVMBENCH_HOME"]:
        yield Path(os.environ["TVMBENCH_HOME"])
    os.environ["TVMBENCH_HOME"] = outer


def _table(headings: Sequence[str], lines: Sequence[Sequence[object]]) -> None:
    for line in (headings, ["---", *["---:"] * (len(headings) - 1)], *lines):
        print("|", " | ".join(map(str, line)), "|")
    print(flush=True)


PARTS: dict[str, Callable[[argparse.Namespace], None]] = {
    part.__name__: part
    for part in (
        speed,
        transformers,
        tuning,
        transfer,
        moved,
        logs,
        accuracy,
        commands,
        compiled,
        software,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append", help="a part; default: all")
    parser.add_argument("networks", nargs="*", help="for `accuracy` and `compiled`; default: all")
    options = parser.parse_args()
    for name in options.only or PARTS:
        with _fresh_home():
            PARTS[name](options)


if __name__ == "__main__":
    main()
