"""The Python API of `run` and `compare`."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Unpack

from tvmbench import settings
from tvmbench.api import Sources, select, tune
from tvmbench.bench import cores, protocol, sweep
from tvmbench.bench.result import Result, machine_at
from tvmbench.bench.sweep import Point, SweptOptions
from tvmbench.devices.allowance import usable_cpus
from tvmbench.devices.cpu import Cpu
from tvmbench.engines import engine
from tvmbench.engines.engine import Job
from tvmbench.errors import InputError, WorkerError
from tvmbench.logs.history import History
from tvmbench.progress import Progress, silent
from tvmbench.runtime.saved import is_saved
from tvmbench.settings import Options, Settings, Source, as_list
from tvmbench.training.method import UntrainableError
from tvmbench.workers.site import HERE, Site


class RunOptions(SweptOptions, total=False):
    repeat: int | None
    warmup: int | None
    end_to_end: bool
    timeout: float | None
    save: bool
    progress: Progress


def run(networks: Sources | None = None, **options: Unpack[RunOptions]) -> Result:
    """`compare` with TVM alone."""
    return compare(networks, engines=[engine.TVM], **options)


def compare(
    networks: Sources | None = None,
    *,
    engines: Sequence[str] | None = None,
    tune_seconds: float | None = None,
    repeat: int | None = None,
    warmup: int | None = None,
    end_to_end: bool = False,
    timeout: float | None = None,
    save: bool = True,
    progress: Progress = silent,
    **options: Unpack[SweptOptions],
) -> Result:
    """Check and time each network in each engine, and save the result.

    Given lists for `batch`, `threads`, `dtype` or `streams`, this times every combination. With no
    networks, it repeats the last `tune`. An engine that fails or gives wrong outputs raises
    nothing: see its row's `status`.
    """
    named, effort = engine.named(engines), protocol.Effort(repeat, warmup, timeout)
    sources, points = as_list(networks), sweep.points(options)
    if not sources:
        sources, points = _recalled(points, progress)
    if len(points) > 1 or points[0].streams > 1:
        points = [_checked(sources, point, progress) for point in points]
    if end_to_end and settings.mode_of(points[0].options) == "train":
        raise InputError("--end-to-end is for inference. A training step keeps its batch in place.")

    with_tvm = not named or engine.ENGINES[engine.TVM] in named
    result = None
    for point in points:
        own = point.options
        if tune_seconds is not None:
            fresh = tune(sources, seconds=tune_seconds, progress=progress, **own)[0].log
            if fresh.exists():  # it applies even with `no_logs`
                own["logs"] = [*as_list(own.get("logs")), fresh]
        with ExitStack() as stack:
            for job, site in _jobs(sources, own, with_tvm, progress, stack):
                job = replace(job, streams=point.streams, end_to_end=end_to_end)
                result = result or Result(machine=machine_at(site, job.device))
                entries = named or engine.usual(job.device)
                result.results += protocol.measure(job, entries, effort, progress, site)
                if save:
                    result.save()
    assert result is not None
    return result


def _recalled(points: Sequence[Point], progress: Progress) -> tuple[list[Source], list[Point]]:
    """The last tune's threads give way where there is no room for them now."""
    recalled = []
    for point in points:
        sources, options = settings.recall(point.options, progress)
        needed = point.streams * (options.get("threads") or 1)
        if needed > usable_cpus() and not options.get("rpc"):
            options["threads"] = point.options.get("threads")
        recalled.append(replace(point, options=options))
    return sources, recalled


def _checked(sources: Sequence[Source], point: Point, progress: Progress) -> Point:
    """Refuse a bad setting before any other is timed, and share the cores among its streams."""
    options = point.options.copy()
    devices = [settings.open_saved(s, options).device for s in sources if is_saved(s)]
    if others := [source for source in sources if not is_saved(source)]:
        with Settings.resolve(others, options, progress) as chosen:
            if isinstance(chosen.device, Cpu) and options.get("threads") is None and not devices:
                options["threads"] = max(chosen.device.threads // point.streams, 1)
            devices.append(chosen.device)
    for device in devices:
        if isinstance(device, Cpu) and not options.get("rpc"):  # a server checks its own
            cores.require_room(point.streams, options.get("threads") or device.threads)
    return replace(point, options=options)


def _jobs(
    sources: Sequence[Source],
    options: Options,
    with_tvm: bool,
    progress: Progress,
    stack: ExitStack,
) -> Iterator[tuple[Job, Site]]:
    """One for each source, made when it is needed. Every source is checked before the first."""
    files = [settings.open_saved(s, options) if is_saved(s) else None for s in sources]
    if others := [source for source, file in zip(sources, files, strict=True) if not file]:
        chosen = stack.enter_context(Settings.resolve(others, options, progress))
        history, resolved = chosen.history(progress), iter(chosen.sources)
    for file in files:
        if file:
            header = file.header
            yield Job(file.network, file.device, header.precision, file, header.schedules), HERE[0]
            continue
        network = chosen.load(next(resolved), progress)
        job = Job(
            network,
            chosen.device,
            network.signature.precision_under(chosen.dtype),
            mode=chosen.mode,
        )
        yield _compiled(job, chosen, history, progress) if with_tvm else job, chosen.sites[0]


def _compiled(job: Job, chosen: Settings, history: History, progress: Progress) -> Job:
    began = time.perf_counter()
    try:
        selection = select(job.network, chosen, history, progress)
    except UntrainableError as error:
        return replace(job, unbuilt=("skipped", str(error)))
    except WorkerError as error:  # it spoils TVM's row alone
        return replace(job, unbuilt=("failed", str(error)))
    ms = 1e3 * (time.perf_counter() - began)
    return replace(job, compiled=selection.build, coverage=selection.coverage, compile_ms=ms)
