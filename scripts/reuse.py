"""Measures what tuning logs are worth elsewhere."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import tvmbench
from tvmbench.compiler.compiler import Compiler
from tvmbench.logs.history import History
from tvmbench.logs.store import Sources
from tvmbench.progress import silent
from tvmbench.settings import Settings
from tvmbench.workers.worker import Worker

_SECONDS = 6.0


def race(network: str, options: dict[str, Any], logs: Sequence[Sequence[Path]]) -> list[float]:
    """Median milliseconds with each set of logs, from alternating runs."""
    chosen = Settings.resolve([network], options, silent)
    with (
        Compiler(chosen.device, silent) as compiler,
        Worker("race", "tvmbench.tuning.track") as track,
    ):
        lowered = compiler.lower(chosen.load(chosen.sources[0], silent))
        track.hold("Track")
        for number, paths in enumerate(logs):
            history = History(Sources(tuple(paths), usual=False))
            track.call("enter", number, compiler.best_known(lowered, history).build)
        return list(map(median, track.call("race", range(len(logs)), _SECONDS)))


def transfer() -> Iterator[tuple[str, float, float, list[float]]]:
    """Each case, its cold and warm seconds of tuning, and its four latencies."""
    common = {"target": "cpu", "no_logs": True}
    (source,) = tvmbench.tune("resnet-50", threads=1, **common)
    for title, network, own in (
        ("resnet-34", "resnet-34", {"threads": 1}),
        ("resnet-50, two threads", "resnet-50", {"threads": 2}),
        ("resnet-50, batch 4", "resnet-50", {"threads": 1, "batch": 4}),
    ):
        (cold,) = tvmbench.tune(network, **common, **own)
        (warm,) = tvmbench.tune(network, seconds=cold.seconds / 4, logs=source.log, **common, **own)
        logs = [[], [source.log], [source.log, warm.log], [cold.log]]
        yield title, cold.seconds, warm.seconds, race(network, common | own, logs)
