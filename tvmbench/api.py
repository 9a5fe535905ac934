"""The Python API for tuning and compiling. Each command is a thin layer over a function."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite
from pathlib import Path
from typing import Any, Unpack, get_args

from tvmbench import accuracy, diagnosis, settings
from tvmbench.bench import profile as profiler
from tvmbench.bench.profile import Profile
from tvmbench.compiler.compiler import Compiler, Selection
from tvmbench.diagnosis import Finding
from tvmbench.errors import InputError
from tvmbench.frontends.network import Network
from tvmbench.integers import ceil_div
from tvmbench.logs import store
from tvmbench.logs.history import History
from tvmbench.progress import Progress, Stage, silent
from tvmbench.runtime import saved
from tvmbench.runtime.executor import require_right
from tvmbench.runtime.model import Model
from tvmbench.runtime.saved import Header
from tvmbench.settings import Options, PathLike, Settings, Source, as_list
from tvmbench.tuning import tuner as search
from tvmbench.tuning.budget import Budget
from tvmbench.tuning.task import Tuner
from tvmbench.tuning.tuner import Tuned

Sources = Source | Sequence[Source]

# With no device to show how much rounding a network can take, it gets the exactest kernels.
_ROUNDING_UNCHECKED = 0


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
    tuners: dict[str, Tuner] = {name: name for name in get_args(Tuner)}
    if (method := tuners.get(tuner.strip().lower())) is None:
        raise InputError(f"There is no tuner {tuner!r}. The tuners are {', '.join(tuners)}.")
    if (seconds is not None and not (isfinite(seconds) and seconds > 0)) or (
        trials is not None and trials < 1
    ):
        raise InputError("The time must be above 0, and the number of trials 1 or more.")
    results: list[Tuned] = []
    with (
        Settings.resolve(as_list(networks), options, progress, most_servers=None) as chosen,
        Compiler(chosen.device, progress, chosen.sites) as compiler,
    ):
        history, log = chosen.history(progress), store.Writer(store.own_folder())
        importing = time.monotonic()
        lowered = [compiler.lower(chosen.load(s, progress), chosen.dtype) for s in chosen.sources]
        began += time.monotonic() - importing
        settings.remember(chosen, options)
        for remaining, each in zip(range(len(lowered), 0, -1), lowered, strict=True):
            spent, used = time.monotonic() - began, sum(result.trials for result in results)
            budget = Budget(
                None if seconds is None else (seconds - spent) / remaining,
                None if trials is None else ceil_div(trials - used, remaining),
            )
            results.append(search.tune(each, compiler, history, log, budget, progress, method))
    return results


def compile(
    network: Source,
    examples: Any = None,
    *,
    progress: Progress = silent,
    **options: Unpack[Options],
) -> Model:
    """Compile with the best known schedules, and check the result against its source.

    `examples` stands for `example_inputs`. For a `model` that is not here, the result can only be
    saved.
    """
    if examples is not None:
        options["example_inputs"] = examples
    selection, header = _compile(network, options, progress)
    if options.get("rpc") and selection.error is not None:
        require_right(header.network, selection.error, accuracy.limits(header.precision))
    return Model(
        selection.build, header, runnable=selection.error is not None and not options.get("rpc")
    )


@dataclass(frozen=True)
class Exported:
    path: Path
    size: int  # bytes
    network: str
    target: str
    device: str
    dtype: str
    schedules: dict[str, int]
    launches: int  # on a GPU, in one inference
    spilled_bytes: int | None  # of registers, over all its kernels, where the compiler tells
    rel_error: float | None  # None if it was only compiled


def export(
    network: Source, path: PathLike, *, progress: Progress = silent, **options: Unpack[Options]
) -> Exported:
    """`compile(network).save(path)`, without loading the network into this process."""
    destination = saved.destination(path)
    selection, header = _compile(network, options, progress)
    if selection.error is not None:
        require_right(header.network, selection.error, accuracy.limits(header.precision))
    progress(Stage(f"Writing {destination.name}"))
    saved.write(selection.build, header, destination)
    plan = selection.build.plan()
    spills = [launch.spilled for binary in plan.binaries.values() for launch in binary.launches]
    return Exported(
        path=destination,
        size=destination.stat().st_size,
        network=header.network,
        target=header.device.target,
        device=str(header.device),
        dtype=header.precision,
        schedules=header.schedules,
        launches=sum(len(plan.binaries[step.symbol].launches) for step in plan.steps),
        spilled_bytes=None if None in spills or not spills else sum(filter(None, spills)),
        rel_error=selection.error,
    )


def load(path: PathLike, *, device: int | None = None) -> Model:
    """Open a `.tvmb` file, and check it against the sample that it carries."""
    file = settings.open_saved(path, {"device": device})
    return Model(file, file.header)


def profile(network: Source, *, progress: Progress = silent, **options: Unpack[Options]) -> Profile:
    """Each kernel's time, and how near it comes to the device's measured limits."""
    with Settings.resolve([network], options, progress) as chosen:
        imported = chosen.load(chosen.sources[0], progress)
        selection = select(imported, chosen, chosen.history(progress), progress)
        return profiler.measure(selection, progress, chosen.sites[0])


def doctor(*, progress: Progress = silent) -> list[Finding]:
    """For each target: each device and whether a kernel ran on it, or what is missing."""
    return diagnosis.examine(progress)


def _compile(source: Source, options: Options, progress: Progress) -> tuple[Selection, Header]:
    if settings.mode_of(options) == "train":
        raise InputError("A training step cannot be saved or called. Use `run --mode train`.")
    with Settings.resolve([source], options, progress, may_be_absent=True) as chosen:
        network = chosen.load(chosen.sources[0], progress)
        selection = select(network, chosen, chosen.history(progress), progress)
    stand_in = chosen.preset.name if chosen.preset and not chosen.present else None
    return selection, saved.describe(selection.build, selection.coverage, stand_in)


def select(network: Network, chosen: Settings, history: History, progress: Progress) -> Selection:
    with Compiler(chosen.device, progress, chosen.sites) as compiler:
        lowered = compiler.lower(network, chosen.dtype)
        if chosen.present:
            return compiler.best_known(lowered, history)
        return compiler.unchecked(lowered, history, _ROUNDING_UNCHECKED)
