"""From an imported network to everything that the executor needs, through the cache."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from tvmbench import cache, leftovers
from tvmbench.devices.allowance import usable_cpus
from tvmbench.devices.device import Device
from tvmbench.errors import WorkerError
from tvmbench.frontends.network import Network
from tvmbench.graph.program import Program
from tvmbench.kernels import binary
from tvmbench.kernels.binary import Binary
from tvmbench.kernels.generated.schedules import Generic, Trace
from tvmbench.kernels.template import ROUNDING_LEVELS, Schedule
from tvmbench.logs import ladder
from tvmbench.logs.history import History
from tvmbench.progress import Note, Progress, Stage
from tvmbench.runtime.build import Build
from tvmbench.training.method import require_trainable
from tvmbench.workers.pool import Pool
from tvmbench.workers.site import HERE, Site, on_any
from tvmbench.workers.worker import LONG
from tvmbench.workloads import Kernel, Workload

_JOBS = "tvmbench.compiler.jobs"
_MOST_BUILDERS = 6  # each holds a copy of TVM in memory
_MOST_GPU_BUILDERS = 12  # their builds take longer, and have to keep the device busy
_BUILD_TIMEOUT = 60.0


@dataclass(frozen=True)
class Lowered:
    network: Network
    folder: Path
    program: Program


@dataclass(frozen=True)
class Selection:
    build: Build
    schedules: Mapping[Workload, Schedule]
    rungs: Mapping[Workload, str]
    coverage: dict[str, int]
    rounding: int  # the highest level that the network can afford
    error: float | None  # None where the device is not here to run it


class Compiler:
    """Owns the build workers, which start only when the cache lacks something."""

    def __init__(self, device: Device, progress: Progress, sites: Sequence[Site] = HERE) -> None:
        self.device, self._progress, self.sites = device, progress, sites
        self.shares_cores = device.uses_host_cores and not sites[0].is_remote  # with the device
        most = _MOST_BUILDERS if self.shares_cores else _MOST_GPU_BUILDERS
        self._pool = Pool("build", _JOBS, min(usable_cpus(), most))
        self._barred: set[Schedule] = set()

    @property
    def workers(self) -> int:
        return self._pool.size

    def lower(self, network: Network, dtype: str = "float32") -> Lowered:
        def fill(folder: Path) -> None:
            self._progress(Stage(f"Lowering {network.name}"))
            self._call("lower", network, self.device, dtype, folder)

        version = cache.code_version("graph/*.py", libraries=("onnx-ir",)), binary.version()
        device = self.device.code_key, self.device.buffer_bytes
        key = cache.key(network.folder.name, device, dtype, version)
        if training := network.signature.training:  # its routines are built for the threads
            require_trainable(training, self.device, dtype)
            key = cache.key(key, self.device.threads, cache.code_version("training/**/*.py"))
        folder = cache.entry("programs", key, fill)
        leftovers.keep(folder, network)  # which every build of it refers to
        return Lowered(network, folder, Program.read(folder))

    def binaries(
        self, wanted: Sequence[tuple[Kernel, Schedule]], *, keep: bool
    ) -> list[Binary | WorkerError]:
        """Each kernel's code, or why it did not build. With `keep`, new code enters the cache."""
        found = [binary.load(binary.symbol_of(*pair, self.device)) for pair in wanted]
        missing = [(*pair, self.device) for pair, hit in zip(wanted, found, strict=True) if not hit]
        built = self._pool.map("build", missing, _BUILD_TIMEOUT)
        for result in built:
            if keep and isinstance(result, Binary):
                binary.save(result)
        fresh = iter(built)
        return [hit or next(fresh) for hit in found]

    def build(self, lowered: Lowered, schedules: Mapping[Workload, Schedule]) -> Build:
        wanted, kernels = _to_build(lowered, schedules), {}
        for (kernel, schedule), result in zip(
            wanted, self.binaries(wanted, keep=True), strict=True
        ):
            if isinstance(result, WorkerError):
                raise WorkerError(f"Cannot build {kernel.work} as {schedule}: {result}") from result
            kernels[kernel] = (schedule, result)
        return Build(lowered.network, lowered.folder, self.device, kernels)

    def best_known(self, lowered: Lowered, history: History) -> Selection:
        """The network with the best schedules in `history` that are accurate enough for it.

        Some networks amplify rounding errors a hundredfold, and cannot afford large Winograd
        patches. A far larger error is no matter of rounding, and is left for the caller's check.
        """
        name, limits = lowered.network.name, lowered.network.limits(lowered.program.precision)
        tried: list[tuple[float, Selection]] = []
        for rounding in ROUNDING_LEVELS:
            selection, error = self._checked(lowered, history, rounding)
            tried.append((error, replace(selection, error=error)))
            if not limits.comfortable < error < limits.rounding:
                break
        error, best = min(tried, key=lambda pair: pair[0])
        if error < tried[0][0]:
            errors = f"error {error:.1e}, not {tried[0][0]:.1e}"
            self._progress(
                Note(f"{name} amplifies rounding, so it gets exacter kernels: {errors}.")
            )
        return best

    def unchecked(self, lowered: Lowered, history: History, rounding: int) -> Selection:
        self._progress(Stage(f"Compiling {lowered.network.name}"))
        while True:
            kernels = lowered.program.all_kernels
            choices = ladder.choose(kernels, self.device, history, rounding, self._barred)
            schedules = {work: choice.schedule for work, choice in choices.items()}
            if self._all_replay(_traces(lowered, schedules)):
                break
        coverage = ladder.coverage(choices, self.device)
        rungs = {work: choice.rung for work, choice in choices.items()}
        return Selection(self.build(lowered, schedules), schedules, rungs, coverage, rounding, None)

    def _all_replay(self, traces: Sequence[tuple[Kernel, Schedule]]) -> bool:
        """A logged trace that does not is barred."""
        before = len(self._barred)
        for (kernel, trace), result in zip(traces, self.binaries(traces, keep=True), strict=True):
            if isinstance(result, WorkerError):
                self._barred.add(trace)
                reason = str(result).splitlines()[0]
                self._progress(Note(f"Skipped a trace of {kernel.work}. {reason}"))
        return len(self._barred) == before

    def _checked(
        self, lowered: Lowered, history: History, rounding: int
    ) -> tuple[Selection, float]:
        """A trace was right where it was measured, which need not be with this release of TVM."""
        limits = lowered.network.limits(lowered.program.precision)
        while True:
            selection = self.unchecked(lowered, history, rounding)
            error, traces = self._error(selection.build), _traces(lowered, selection.schedules)
            if not traces or error < max(limits.rounding, limits.network):
                return selection, error
            self._barred.update(trace for _, trace in traces)
            self._progress(
                Note(f"Skipped {lowered.network.name}'s traces: its outputs were wrong.")
            )

    def _error(self, build: Build) -> float:
        """Against the source. A worker finds it, so that a crash cannot take the caller down."""

        def find(site: Site) -> object:
            if not site.is_remote:
                return self._call("error", build)  # a builder has TVM loaded already
            with site.worker("check", _JOBS) as worker:
                return worker.call("error", build)

        def fill(folder: Path) -> None:
            (folder / "error").write_text(repr(on_any(self.sites, find)))

        code = [binary.checksum(built) for _, built in build.kernels.values()]
        machine = self.device.kind, getattr(self.device, "driver", None)
        version = cache.code_version("runtime/*.py", "drivers/*.py", "accuracy.py")
        verdict = cache.entry("checks", cache.key(build.folder.name, code, machine, version), fill)
        return float((verdict / "error").read_text())

    def _call(self, job: str, *arguments: object) -> object:
        (result,) = self._pool.map(job, [arguments], LONG)
        if isinstance(result, WorkerError):
            raise result
        return result

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._pool.__exit__()


def _to_build(
    lowered: Lowered, schedules: Mapping[Workload, Schedule]
) -> list[tuple[Kernel, Schedule]]:
    """The program has the code for the generic schedule already."""
    pairs = (
        (kernel, schedules.get(kernel.work, Generic())) for kernel in lowered.program.all_kernels
    )
    return [(kernel, schedule) for kernel, schedule in pairs if schedule != Generic()]


def _traces(
    lowered: Lowered, schedules: Mapping[Workload, Schedule]
) -> list[tuple[Kernel, Schedule]]:
    return [pair for pair in _to_build(lowered, schedules) if isinstance(pair[1], Trace)]
