"""Latency against tuning time, for our tuners and stock MetaSchedule, each on one core.

It takes about an hour and a half, most of it stock's. Runs that FOLDER holds are not repeated.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import stock

import tvmbench
from tvmbench.accuracy import limits, relative_error
from tvmbench.compiler.compiler import Compiler
from tvmbench.kernels import catalog
from tvmbench.logs import record
from tvmbench.logs.history import History
from tvmbench.logs.record import Record
from tvmbench.progress import silent
from tvmbench.runtime import executor
from tvmbench.settings import Settings

NETWORKS = ("resnet-18", "mobilenet_v2")
TUNERS = ("auto", "random", "ansor")
STOCK = "stock MetaSchedule"
SECONDS = 90.0
OPTIONS = {"target": "cpu", "threads": 1, "no_logs": True}
_RACE_SECONDS, _TURN_SECONDS = 40.0, 0.05


@dataclass
class Point:
    tuner: str
    seconds: float
    trials: int
    network: Any
    samples: list[float] = field(default_factory=list)

    @property
    def ms(self) -> float:
        return median(self.samples)


def tune(name: str, tuner: str, folder: Path) -> None:
    if not (summary := folder / f"{name}-{tuner}.json").exists():
        (tuned,) = tvmbench.tune(name, tuner=tuner, seconds=SECONDS, **OPTIONS)
        summary.write_text(json.dumps({"seconds": tuned.seconds, "log": tuned.log.read_text()}))


def logged(name: str, tuner: str, folder: Path) -> list[tuple[float, Record]]:
    """Each record, with the seconds since the start."""
    summary = json.loads((folder / f"{name}-{tuner}.json").read_text())
    records = [record.parse(line.encode()) for line in summary["log"].splitlines()]
    end = records[-1].time
    return [(summary["seconds"] - (end - each.time).total_seconds(), each) for each in records]


def points(name: str, folder: Path) -> Iterator[Point]:
    """Each tuner's network at three moments, checked against the source."""
    chosen = Settings.resolve([name], OPTIONS, silent)
    network = chosen.load(chosen.sources[0], silent)
    with Compiler(chosen.device, silent) as compiler:
        lowered = compiler.lower(network)
        for tuner in TUNERS:
            log = logged(name, tuner, folder)
            for seconds in (log[-1][0] * part for part in (1 / 6, 1 / 2, 1)):
                known = [each for then, each in log if then <= seconds]
                (history := History()).add(known)
                loaded = executor.load(compiler.best_known(lowered, history).build)
                loaded.verify()
                own = [r for r in known if (r.template == "ansor") == (tuner == "ansor")]
                yield Point(tuner, seconds, sum(not each.chosen for each in own), loaded)
    timeline = stock.timeline(folder / name)
    for seconds, trials in (timeline[len(timeline) * third // 3 - 1] for third in (1, 2, 3)):
        loaded = stock.AsOf(folder / name, trials)
        if (
            relative_error(loaded.outputs(), network.reference_outputs())
            > limits("float32").network
        ):
            sys.exit(f"{name} is wrong after {trials} of stock's trials.")
        yield Point(STOCK, seconds, trials, loaded)


def race(entrants: Sequence[Point]) -> None:
    deadline = time.monotonic() + _RACE_SECONDS
    while time.monotonic() < deadline:
        for point in entrants:
            turn_ends = time.monotonic() + _TURN_SECONDS
            while time.monotonic() < turn_ends:
                start = time.perf_counter()
                point.network.run()
                point.samples.append(1e3 * (time.perf_counter() - start))


def candidates(name: str, folder: Path) -> dict[str, tuple[float, float]]:
    """For each tuner, its best and its median candidate's time over the default's.

    Each is a geometric mean over the kernels, each given the trials that both `auto` and `random`
    spent on it. Unlike a network's latency, it does not fall back on the default.
    """
    scores: dict[str, dict[object, list[float]]] = defaultdict(lambda: defaultdict(list))
    for tuner in TUNERS:
        firsts: dict[object, Record] = {}
        for _, each in logged(name, tuner, folder):
            if each.status == "ok" and not each.chosen:
                if each.schedule(each.device) == catalog.ranked(each.workload, each.device)[0]:
                    firsts[each.workload] = each
                else:
                    scores[tuner][each.workload].append(each.score_ms)
        scores[tuner] = {
            work: [ms / firsts[work].score_ms for ms in times]
            for work, times in scores[tuner].items()
            if work in firsts
        }
    shared = scores["auto"].keys() & scores["random"].keys()
    equal = {work: min(len(scores[tuner][work]) for tuner in TUNERS[:2]) for work in shared}
    found = {}
    for tuner in TUNERS:
        own = [times[: equal[work]] for work, times in scores[tuner].items() if work in equal]
        found[tuner] = geometric_mean(map(min, own)), geometric_mean(map(median, own))
    return found


def plot(curves: dict[str, list[Point]], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tvmbench"})
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    for axes, (name, found) in zip(figure.subplots(1, len(curves)), curves.items(), strict=True):
        for tuner, marker in zip((*TUNERS, STOCK), "ox+s", strict=True):
            own = [point for point in found if point.tuner == tuner]
            axes.loglog([p.seconds for p in own], [p.ms for p in own], marker=marker, label=tuner)
        axes.set(title=name, xlabel="Tuning time, s", ylabel="Latency, ms")
        axes.grid(which="both", alpha=0.25)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter("{x:,.0f}")
    axes.legend()
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/tuners", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--plot", type=Path, default=Path("docs/tuners.svg"))
    options = parser.parse_args()
    os.environ |= {"TVMBENCH_HOME": str(options.folder / "home"), "TVM_BIND_THREADS": "0"}
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    curves = {}
    print("| Network | Tuner | Seconds | Trials a minute | ms | Best candidate | Median one |")
    print("| --- | --- | ---: | ---: | ---: | ---: | ---: |")
    for name in NETWORKS:
        for tuner in TUNERS:
            tune(name, tuner, options.folder)
        if not (options.folder / name).exists():
            command = [sys.executable, stock.__file__, name, options.folder / name]
            subprocess.run(command, check=True, stdout=sys.stderr)
        race(curves.setdefault(name, list(points(name, options.folder))))
        best = {t: f"{a:.2f}x | {b:.2f}x" for t, (a, b) in candidates(name, options.folder).items()}
        for tuner, last in {point.tuner: point for point in curves[name]}.items():
            figures = f"{last.seconds:,.0f} | {60 * last.trials / last.seconds:.0f} | {last.ms:.2f}"
            print(f"| {name} | {tuner} | {figures} | {best.get(tuner, '|')} |", flush=True)
    plot(curves, options.plot)


if __name__ == "__main__":
    main()
