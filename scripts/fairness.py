"""Checks the method itself, and exits with 1 if it falls short. Run it on a quiet machine."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np
import standalone
from standalone import NETWORK

import tvmbench
from tvmbench.bench import statistics
from tvmbench.bench.protocol import ROUNDS
from tvmbench.bench.result import Row
from tvmbench.bench.runner import KEEPING_MEMORY
from tvmbench.progress import Event, Stage, silent
from tvmbench.settings import Settings

Findings = Iterator[tuple[bool, str]]

_SAMPLES = 15  # in a round
_TOLERANCE = 0.05
_RUNS, _FEWEST_TIES = 10, 9
_LEAST_SCALING = 1.6
_MOST_SECONDS = 30


def baselines(options: argparse.Namespace) -> Findings:
    """Each engine in `compare`, taking turns with a plain script."""
    chosen = Settings.resolve([NETWORK], {"target": "cpu", "threads": options.threads}, silent)
    onnx, threads = chosen.load(chosen.sources[0], silent).onnx_path, chosen.device.threads
    with tempfile.TemporaryDirectory() as folder:
        compiled = Path(folder, "model.tvmb")
        tvmbench.export(NETWORK, compiled, target="cpu", threads=threads)
        for name in options.engines.split(","):
            ours, plain = _beside_script(name, compiled if name == "tvm" else onnx, threads)
            ratio = statistics.ratio(ours, plain)
            times = f"{np.median(ours):.2f} ms in compare, {np.median(plain):.2f} ms alone"
            fair = ratio.is_tie or abs(ratio.value - 1) <= _TOLERANCE
            yield fair, f"{name}: {times}, {ratio.value:.3f}x ({ratio.low:.2f}-{ratio.high:.2f})"


def itself(options: argparse.Namespace) -> Findings:
    """One engine against a second instance of itself."""
    ratios = []
    for _ in range(_RUNS):
        twins = _compare(engines=[options.itself] * 2, threads=options.threads, repeat=200)
        ratios.append(statistics.ratio(*map(_rounds, twins)))
    ties, values = sum(r.is_tie for r in ratios), ", ".join(f"{r.value:.3f}" for r in ratios)
    yield ties >= _FEWEST_TIES, f"{options.itself} ties with itself {ties} of {_RUNS}: {values}"


def streams(options: argparse.Namespace) -> Findings:
    """Two one-thread streams against one."""
    gains: dict[str, list[float]] = {}
    for order in ([1, 2], [2, 1]):
        rows = _compare(engines=options.streams_of, threads=1, streams=order)
        single = {row.engine: row.throughput for row in rows if row.streams == 1}
        for row in filter(lambda row: row.streams == 2, rows):
            gains.setdefault(row.engine, []).append(row.throughput / single[row.engine])
    for name, gain in ((name, median(each)) for name, each in gains.items()):
        yield gain >= _LEAST_SCALING, f"{name}: two streams give {gain:.2f}x the throughput of one"


def quick(options: argparse.Namespace) -> Findings:
    """The whole command, the second time."""
    words = "compare resnet-50 --target cpu --engines tvm,torch,tensorflow"
    for extra in (["--repeat", "1"], []):
        began = time.monotonic()
        command = [sys.executable, "-m", "tvmbench", *words.split(), *extra]
        subprocess.run(command, check=True, capture_output=True)
    seconds = time.monotonic() - began
    yield seconds < _MOST_SECONDS, f"{words}: {seconds:.1f} s with warm caches"


def _beside_script(name: str, file: Path, threads: int) -> tuple[list[list[float]], ...]:
    command = [sys.executable, standalone.__file__, name, str(file), str(threads)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    plain = []
    with subprocess.Popen(command, text=True, env=os.environ | KEEPING_MEMORY, **pipes) as script:

        def take_turn(event: Event) -> None:
            if isinstance(event, Stage) and event.text.startswith("Timing"):
                print(_SAMPLES, file=script.stdin, flush=True)
                if not (answer := script.stdout.readline()):
                    sys.exit(f"This failed: {' '.join(command)}")
                plain.append(list(map(float, answer.split())))

        effort = {"repeat": ROUNDS * _SAMPLES, "progress": take_turn}
        (row,) = _compare(engines=[name], threads=threads, **effort)
    return _rounds(row), plain


def _compare(**options: object) -> list[Row]:
    rows = tvmbench.compare(NETWORK, target="cpu", save=False, **options).results
    if broken := [row for row in rows if row.status != "ok"]:
        sys.exit(f"{broken[0].engine}: {broken[0].reason}")
    return rows


def _rounds(row: Row) -> list[list[float]]:
    return np.reshape(row.samples_ms, (ROUNDS, -1)).tolist()


CHECKS = {check.__name__: check for check in (baselines, itself, streams, quick)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", help=f"of {', '.join(CHECKS)}; by default all")
    parser.add_argument(
        "--engines",
        default=",".join(standalone.ENGINES),
        help=f"for baselines: %(default)s; there are also {', '.join(standalone.ON_REQUEST)}",
    )
    parser.add_argument("--itself", default="tvm", metavar="ENGINE", help="%(default)s")
    parser.add_argument("--streams-of", default="tvm", metavar="ENGINES", help="%(default)s")
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    if unknown := set(options.checks) - CHECKS.keys():
        parser.error(f"there is no check {min(unknown)!r}")
    passed = True
    for name in options.checks or CHECKS:
        for good, text in CHECKS[name](options):
            print("ok  " if good else "FAIL", text, flush=True)
            passed &= good
    sys.exit(not passed)


if __name__ == "__main__":
    main()
