"""The Python API of `run` and `compare`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from tvmbench import settings
from tvmbench.api import Sources, select, tune
from tvmbench.bench import protocol
from tvmbench.bench.result import Result, machine_at
from tvmbench.engines import engine
from tvmbench.progress import Progress, silent
from tvmbench.runtime.saved import is_saved
from tvmbench.settings import Options, Settings, Source, as_list
from tvmbench.workers.site import HERE, Site

if TYPE_CHECKING:
    from typing import Unpack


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
    named = list(dict.fromkeys(map(engine.find, names or ())))
    effort = protocol.Effort(repeat, warmup)
    sources = as_list(networks)
    if not sources:
        sources, options = settings.recall(options, progress)
    if tune_seconds is not None:
        fresh = tune(sources, seconds=tune_seconds, progress=progress, **options)[0].log
        if fresh.exists():  # it applies even with `no_logs`
            options["logs"] = [*as_list(options.get("logs")), fresh]

    with_tvm = not named or engine.ENGINES[engine.TVM] in named
    result = None
    with ExitStack() as stack:
        for job, site in _jobs(sources, options, with_tvm, progress, stack):
            result = result or Result(machine=machine_at(site, job.device))
            entries = named or engine.usual(job.device)
            result.results += protocol.measure(job, entries, effort, progress, site)
            result.save()
    assert result is not None
    return result


def _jobs(
    sources: Sequence[Source],
    options: Options,
    with_tvm: bool,
    progress: Progress,
    stack: ExitStack,
) -> Iterator[tuple[engine.Job, Site]]:
    """One for each source, made when it is needed. Every source is checked before the first."""
    files = [settings.open_saved(s, options) if is_saved(s) else None for s in sources]
    if others := [source for source, file in zip(sources, files, strict=True) if not file]:
        chosen = stack.enter_context(Settings.resolve(others, options, progress))
        history, resolved = chosen.history(progress), iter(chosen.sources)
    for file in files:
        if file:
            header = file.header
            job = engine.Job(file.network, file.device, header.precision, file, header.schedules)
            yield job, HERE[0]
            continue
        network = chosen.load(next(resolved), progress)
        job = engine.Job(network, chosen.device, network.signature.precision_under(chosen.dtype))
        if with_tvm:
            selection = select(network, chosen, history, progress)
            job = replace(job, compiled=selection.build, coverage=selection.coverage)
        yield job, chosen.sites[0]
