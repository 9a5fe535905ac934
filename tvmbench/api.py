"""The Python API. Each command is a thin layer over one of these functions."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace
from math import isfinite
from typing import TYPE_CHECKING

from tvmbench import accuracy, settings
from tvmbench.bench import protocol
from tvmbench.bench.result import Machine, Result, Row
from tvmbench.compiler.compiler import Compiler
from tvmbench.engines import engine
from tvmbench.errors import InputError, WrongOutputError
from tvmbench.frontends import importer
from tvmbench.frontends.importer import Source
from tvmbench.frontends.network import Network
from tvmbench.kernels.cpu.pieces import ceil_div
from tvmbench.logs import store
from tvmbench.progress import Progress, silent
from tvmbench.settings import Options, Settings, as_list
from tvmbench.tuning import tuner as search
from tvmbench.tuning.budget import Budget
from tvmbench.tuning.tuner import Tuned

if TYPE_CHECKING:
    from typing import Unpack

    from tvmbench.runtime.model import Model

Sources = Source | Sequence[Source]


def tune(
    networks: Sources,
    *,
    seconds: float | None = None,
    trials: int | None = None,
    tuner: str = "auto",
    progress: Progress = silent,
    **options: Unpack[Options],
) -> list[Tuned]:
    """Search for fast schedules, and log them for `compile`, `run` and `compare`.

    The networks share `seconds` and `trials`; only a first import comes on top. With neither
    given, each takes up to two minutes, and less once nothing improves.
    """
    began = time.monotonic()
    if tuner.lower() not in ("auto", "autotvm"):
        raise InputError(f"This version has no tuner {tuner!r}. Use autotvm or auto.")
    if (seconds is not None and not (isfinite(seconds) and seconds > 0)) or (
        trials is not None and trials < 1
    ):
        raise InputError("The time must be above 0, and the number of trials 1 or more.")
    chosen = Settings.resolve(as_list(networks), options)
    history, log = chosen.history(progress), store.Writer(store.own_folder())
    results: list[Tuned] = []
    with Compiler(chosen.cpu, progress) as compiler:
        importing = time.monotonic()
        lowered = [
            compiler.lower(importer.load(s, chosen.shapes, progress)) for s in chosen.sources
        ]
        began += time.monotonic() - importing
        settings.remember([each.network for each in lowered], chosen)
        for remaining, each in zip(range(len(lowered), 0, -1), lowered, strict=True):
            spent, used = time.monotonic() - began, sum(result.trials for result in results)
            budget = Budget(
                None if seconds is None else (seconds - spent) / remaining,
                None if trials is None else ceil_div(trials - used, remaining),
            )
            results.append(search.tune(each, compiler, history, log, budget, progress))
    return results


def compile(network: Source, *, progress: Progress = silent, **options: Unpack[Options]) -> Model:
    """Compile with the best known schedules, and check the result against its source."""
    chosen = Settings.resolve([network], options)
    imported = importer.load(chosen.sources[0], chosen.shapes, progress)
    with Compiler(chosen.cpu, progress) as compiler:
        selection = compiler.best_known(compiler.lower(imported), chosen.history(progress))

    from tvmbench.runtime.executor import Executor  # the only place that loads TVM in the caller
    from tvmbench.runtime.model import Model

    executor = Executor(selection.build)
    if (error := executor.error()) > accuracy.TOLERANCE:
        raise WrongOutputError(f"{imported.name}'s {accuracy.explain(error, accuracy.TOLERANCE)}.")
    return Model(executor, imported.signature, selection.coverage)


def run(
    networks: Sources | None = None,
    *,
    repeat: int | None = None,
    warmup: int | None = None,
    progress: Progress = silent,
    **options: Unpack[Options],
) -> Result:
    """`compare` with TVM alone."""
    return compare(
        networks, engines=[engine.TVM], repeat=repeat, warmup=warmup, progress=progress, **options
    )


def compare(
    networks: Sources | None = None,
    *,
    engines: Sequence[str] | None = None,
    tune_seconds: float | None = None,
    repeat: int | None = None,
    warmup: int | None = None,
    progress: Progress = silent,
    **options: Unpack[Options],
) -> Result:
    """Check and time each network in each engine, and save the result.

    With no networks, this repeats the last `tune`. An engine that fails or gives wrong outputs
    raises nothing: see its row's `status`.
    """
    names = engines.split(",") if isinstance(engines, str) else engines
    entries = list(dict.fromkeys(map(engine.find, names or engine.ENGINES)))
    effort = protocol.Effort(repeat, warmup)
    sources = as_list(networks)
    if not sources:
        sources, options = settings.recall(options, progress)
    if tune_seconds is not None:
        fresh = tune(sources, seconds=tune_seconds, progress=progress, **options)[0].log
        if fresh.exists():  # it applies even with `no_logs`
            options["logs"] = [*as_list(options.get("logs")), fresh]

    chosen = Settings.resolve(sources, options)
    history, result = chosen.history(progress), Result(machine=Machine.describe(chosen.cpu))
    for source in chosen.sources:
        network = importer.load(source, chosen.shapes, progress)
        result.results += _measure(network, chosen, history, entries, effort, progress)
        result.save()
    return result


def _measure(
    network: Network,
    chosen: Settings,
    history: store.History,
    entries: Sequence[engine.Entry],
    effort: protocol.Effort,
    progress: Progress,
) -> list[Row]:
    job = engine.Job(network, chosen.cpu.threads)
    if engine.ENGINES[engine.TVM] in entries:
        with Compiler(chosen.cpu, progress) as compiler:
            selection = compiler.best_known(compiler.lower(network), history)
        job = replace(job, build=selection.build, coverage=selection.coverage)
    return protocol.measure(job, entries, effort, progress)
