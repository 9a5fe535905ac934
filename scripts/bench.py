"""Prints the tables of docs/performance.md. Run it with nothing else going on."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import commands
import comparisons
import dlight
import gpu_code
import reuse
from comparisons import FAST, table
from homes import fresh_home

import tvmbench
from tvmbench.bench.result import Result
from tvmbench.engines.engine import ENGINES
from tvmbench.frontends import builtin
from tvmbench.report.table import milliseconds

NETWORKS = ("resnet-18", "resnet-50", "mobilenet_v2", "vgg-16")
CONVOLUTIONAL = (*NETWORKS, "squeezenet_v1.1", "densenet-121", "inception_v3")
NEWER = ("bert-base", "vit-b-16", "efficientnet-b0", "convnext-tiny")
SOFTWARE = {
    "opencl": ("resnet-50", "mobilenet_v2", "inception_v3"),
    "vulkan": ("squeezenet_v1.1", "resnet-18"),
}
CHART = Path(__file__).parent.parent / "docs/speedup.svg"
SHIPPED = Path(__file__).parent.parent / "tuning_logs"


def speed(options: argparse.Namespace) -> None:
    """With the shipped logs, beside every usual engine. It also draws the README's chart."""
    results = _compare(CONVOLUTIONAL, engines=None)
    print("; ".join(f"{ENGINES[r.engine].title} {r.version}" for r in results[0].results), "\n")
    tvmbench.make_report([result.path for result in results]).save(CHART)


def one_thread(options: argparse.Namespace) -> None:
    _compare(CONVOLUTIONAL, threads=1)


def newer(options: argparse.Namespace) -> None:
    _compare(NEWER)


def throughput(options: argparse.Namespace) -> None:
    """The shipped logs are for batch 1, so the first table's schedules are transferred."""
    _compare(NETWORKS[1:3], batch=16)
    _compare(NETWORKS[1:3], streams=2)


def _compare(networks: Sequence[str], engines: Any = FAST, **options: int) -> list[Result]:
    results = [tvmbench.compare(n, target="cpu", engines=engines, **options) for n in networks]
    comparisons.show({n: result.results for n, result in zip(networks, results, strict=True)})
    return results


def limit(options: argparse.Namespace) -> None:
    """No logs beside the shipped ones, and the time that those schedules' multiplies alone take."""
    networks, lines = (*CONVOLUTIONAL, *NEWER), []
    profiles = [tvmbench.profile(network, target="cpu") for network in networks]
    peak = max(profile.limit_gflops for profile in profiles)
    print(f"The peak is {peak:.0f} GFLOP/s.\n")
    for network, profile in zip(networks, profiles, strict=True):
        untuned, tuned = reuse.race(network, {"target": "cpu"}, [[], [SHIPPED]])
        least = sum(kernel.ms * (kernel.gflops or 0) for kernel in profile.kernels) / peak
        times = map(milliseconds, (untuned, tuned))
        shares = f"{untuned / tuned:.2f}x", milliseconds(least), f"{least / tuned:.0%}"
        lines.append([network, *times, *shares])
    table(["Network", "No logs", "Tuned", "Ratio", "Multiplies alone", "Share"], lines)


def patience(options: argparse.Namespace) -> None:
    """resnet-50 with no logs, and after one minute and ten of tuning from nothing."""
    common = {"target": "cpu", "no_logs": True}
    runs = [tvmbench.tune("resnet-50", seconds=seconds, **common)[0] for seconds in (60, 600)]
    times = reuse.race("resnet-50", common, [[], *([run.log] for run in runs)])
    efforts = [(0, 0), *((round(run.seconds), run.trials) for run in runs)]
    lines = [
        [*effort, milliseconds(ms), f"{ms / times[-1]:.3f}x"]
        for effort, ms in zip(efforts, times, strict=True)
    ]
    table(["Seconds", "Trials", "ms", "Over the longest"], lines)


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
    table(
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
        with fresh_home() as home:
            tvmbench.import_logs(file)
            times = reuse.race(network, {"target": "cpu"}, [[tuned.log], [home / "logs"]])
        lines.append([network, *map(milliseconds, times)])
    table(["Network", "Where it was tuned", "After the import"], lines)


def accuracy(options: argparse.Namespace) -> None:
    """Every built-in network with no logs: its error, and its time beside the two fastest peers."""
    lines = []
    for manifest in _manifests(options):
        with fresh_home():  # together the exports take gigabytes
            engines = ["tvm", "onnxruntime", "openvino"]
            rows = tvmbench.compare(
                manifest.name, target="cpu", engines=engines, no_logs=True
            ).results
        times = [milliseconds(row.median_ms) for row in rows]
        lead = min(row.tvm_speedup.value for row in rows[1:])
        lines.append([manifest.name, f"{rows[0].rel_error:.1e}", *times, f"{lead:.2f}x"])
    table(["Network", "Error", "TVM", "ONNX Runtime", "OpenVINO", "Over the faster"], lines)


def compiled(options: argparse.Namespace) -> None:
    """Every built-in network for an H100 and an MI210. It needs a machine with neither."""
    lines = []
    for manifest in _manifests(options):
        builds = [("h100", "float32"), ("h100", "float16"), ("gfx90a", "float32")]
        with fresh_home() as home:
            made = [
                tvmbench.export(
                    manifest.name, home / "a.tvmb", model=model, dtype=dtype, no_logs=True
                )
                for model, dtype in builds
            ]
        lines.append([manifest.name, *(f"{each.launches}, {each.spilled_bytes}" for each in made)])
    table(["Network", "sm_90", "sm_90, float16", "gfx90a"], lines)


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
    table(
        ["Target", "Network", "Error", "DLight", "No logs", "Tuned", "Trials", "Over DLight"], lines
    )


def _manifests(options: argparse.Namespace) -> list[builtin.Manifest]:
    return [m for m in builtin.manifests() if not options.networks or m.name in options.networks]


PARTS: dict[str, Callable[[argparse.Namespace], None]] = {
    part.__name__.replace("_", "-"): part
    for part in (
        *(speed, one_thread, newer, throughput, limit, patience, transfer, moved, accuracy),
        *(commands.commands, commands.files, compiled, gpu_code.gpu_code, software),
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append", help="a part; default: all")
    parser.add_argument("networks", nargs="*", help="for `accuracy` and `compiled`; default: all")
    options = parser.parse_args()
    for name in options.only or PARTS:
        with fresh_home():
            PARTS[name](options)


if __name__ == "__main__":
    main()
