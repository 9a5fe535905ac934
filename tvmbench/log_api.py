"""The Python API behind `tvmbench logs`."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tvmbench import bounds
from tvmbench.compiler.compiler import Compiler, Lowered
from tvmbench.devices import discovery, presets
from tvmbench.devices.device import Device
from tvmbench.devices.gpu import Gpu
from tvmbench.errors import InputError
from tvmbench.frontends import importer
from tvmbench.logs import exchange, ladder
from tvmbench.logs.exchange import Imported, Pruned
from tvmbench.logs.history import History
from tvmbench.logs.lines import lines_of
from tvmbench.progress import Progress, silent
from tvmbench.settings import Options, PathLike, Settings, Source, as_list, log_sources

if TYPE_CHECKING:
    from typing import Unpack


@dataclass(frozen=True)
class LoggedDevice:
    target: str
    device: str
    kernels: int
    trials: int
    seeds: int


@dataclass(frozen=True)
class Coverage:
    network: str
    device: str
    schedules: dict[str, int]


@dataclass(frozen=True)
class Listing:
    devices: list[LoggedDevice]
    networks: list[Coverage]


def list_logs(
    networks: Source | Sequence[Source] = (),
    *,
    progress: Progress = silent,
    **options: Unpack[Options],
) -> Listing:
    """What the logs hold for each kind of device, and how far that covers some networks here."""
    lender = presets.find(model) if (model := options.get("model")) else None
    history = History(log_sources(options), progress, lender)
    devices: dict[object, Device] = {}
    kernels: dict[object, set[object]] = defaultdict(set)
    totals: dict[object, Counter[str]] = defaultdict(Counter)
    for work, device in history:
        if _is_wanted(device, options):
            devices[device.kind], (trials, seeds) = device, history.counts(work, device)
            kernels[device.kind].add(work)
            totals[device.kind].update(trials=trials, seeds=seeds)
    listed = [
        LoggedDevice(d.target, str(d), len(kernels[d.kind]), **totals[d.kind])
        for d in devices.values()
    ]
    covered = []
    for lowered, device in _lowered(networks, options, progress):
        choices = ladder.choose(lowered.program.all_kernels, device, history)
        covered.append(
            Coverage(lowered.network.name, str(device), ladder.coverage(choices, device))
        )
    return Listing(sorted(listed, key=lambda each: (each.target, each.device)), covered)


def export_logs(
    path: PathLike,
    networks: Source | Sequence[Source] = (),
    *,
    progress: Progress = silent,
    **options: Unpack[Options],
) -> int:
    """Write the best few records of each kernel, and return how many. The shipped logs stay out."""
    destination, sources = Path(path).expanduser(), log_sources(options, shipped=False)
    if destination.is_dir() or destination.resolve() in sources.files():
        raise InputError(f"{destination} is a folder, or a log that is in use. Name a new file.")
    if destination.exists() and not _is_log(destination):
        raise InputError(f"{destination} is there already, and is no tuning log. Name a new file.")
    history, lowered = History(sources, progress), _lowered(networks, options, progress)
    works = {kernel.work for each, _ in lowered for kernel in each.program.all_kernels}
    wanted = {
        (work, device.kind): device
        for work, device in history
        if (work in works or not lowered) and _is_wanted(device, options)
    }
    records = (r for (work, _), device in wanted.items() for r in history.best(work, device))
    return exchange.write_best(records, destination)


def import_logs(
    paths: PathLike | Sequence[PathLike], *, progress: Progress = silent
) -> list[Imported]:
    """Add our own logs, AutoTVM's and Ansor's to the user's, from files and folders."""
    outcomes = exchange.take_in([Path(path).expanduser() for path in as_list(paths)], progress)
    if not any(outcome.is_log for outcome in outcomes):
        names = ", ".join(map(str, as_list(paths)))
        raise InputError(
            f"Found no log of tvmbench, AutoTVM, Ansor or MetaSchedule in {names}.\n"
            f"A log is JSON Lines in UTF-8, with at most {bounds.LINE_BYTES:,} bytes in a line."
        )
    return outcomes


def prune_logs() -> Pruned:
    """Keep the best few records of each kernel in the user's logs, and all that is unreadable."""
    return exchange.prune()


def _is_log(path: Path) -> bool:
    return path.is_file() and all(b'"workload"' in line.text for line in lines_of(path))


def _is_wanted(device: Device, options: Options) -> bool:
    target, threads, model = (options.get(name) for name in ("target", "threads", "model"))
    return (
        (not target or device.target == discovery.target_named(str(target)))
        and threads in (None, device.threads)
        and (not model or (isinstance(device, Gpu) and presets.find(str(model)).covers(device)))
    )


def _lowered(
    networks: Source | Sequence[Source], options: Options, progress: Progress
) -> list[tuple[Lowered, Device]]:
    if not as_list(networks):
        return []
    with (
        Settings.resolve(as_list(networks), options, progress, may_be_absent=True) as chosen,
        Compiler(chosen.device, progress) as compiler,
    ):
        imported = (importer.load(source, chosen.shapes, progress) for source in chosen.sources)
        return [(compiler.lower(network, chosen.dtype), chosen.device) for network in imported]
