"""From an imported network to everything that the executor needs, through the cache."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tvmbench import cache
from tvmbench.accuracy import COMFORTABLE
from tvmbench.devices.cpu import Cpu, usable_cpus
from tvmbench.errors import WorkerError
from tvmbench.frontends.network import Network
from tvmbench.graph.program import Program
from tvmbench.kernels import binary
from tvmbench.kernels.binary import Binary
from tvmbench.kernels.template import ROUNDING_LEVELS, Schedule
from tvmbench.logs import ladder
from tvmbench.logs.store import History
from tvmbench.progress import Note, Progress, Stage
from tvmbench.runtime.build import Build
from tvmbench.workers.pool import Pool
from tvmbench.workers.worker import LONG
from tvmbench.workloads import Kernel, Workload

_MOST_BUILDERS = 6  # each holds a copy of TVM in memory
_MOST_ROUNDING_ERROR = 2e-3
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
    coverage: dict[str, int]
    rounding: int  # the highest level that the network can afford
    error: float


class Compiler:
    """Owns the build workers, which start only when the cache lacks something."""

    def __init__(self, cpu: Cpu, progress: Progress) -> None:
        self.cpu, self._progress = cpu, progress
        self._pool = Pool("build", "tvmbench.compiler.jobs", min(usable_cpus(), _MOST_BUILDERS))

    @property
    def workers(self) -> int:
        return self._pool.size

    def lower(self, network: Network) -> Lowered:
        def fill(folder: Path) -> None:
            self._progress(Stage(f"Lowering {network.name}"))
            self._call("lower", network.onnx_path, self.cpu, folder)

        sources = ("graph/*.py", "kernels/**/*.py", "devices/*.py", "workloads.py")
        version = cache.code_version(*sources, libraries=("apache-tvm", "onnx-ir"))
        folder = cache.entry(
            "programs", cache.key(network.folder.name, self.cpu.isa, version), fill
        )
        return Lowered(network, folder, Program.read(folder))

    def binaries(
        self, wanted: Sequence[tuple[Kernel, Schedule]], *, keep: bool
    ) -> list[Binary | WorkerError]:
        """Each kernel's code, or why it did not build. With `keep`, new code enters the cache."""
        found = [binary.load(binary.symbol_of(*pair, self.cpu)) for pair in wanted]
        missing = [(*pair, self.cpu) for pair, hit in zip(wanted, found, strict=True) if not hit]
        built = self._pool.map("build", missing, _BUILD_TIMEOUT)
        for result in built:
            if keep and isinstance(result, Binary):
                binary.save(result)
        fresh = iter(built)
        return [hit or next(fresh) for hit in found]

    def build(self, lowered: Lowered, schedules: Mapping[Workload, Schedule]) -> Build:
        wanted = [(kernel, schedules[kernel.work]) for kernel in lowered.program.kernels]
        kernels = {}
        for (kernel, schedule), result in zip(
            wanted, self.binaries(wanted, keep=True), strict=True
        ):
            if isinstance(result, WorkerError):
                raise WorkerError(f"Cannot build {kernel.work} as {schedule}: {result}") from result
            kernels[kernel] = (schedule, result)
        return Build(lowered.network, lowered.folder, self.cpu, kernels)

    def best_known(self, lowered: Lowered, history: History) -> Selection:
        """The network with the best schedules in `history` that are accurate enough for it.

        Some networks amplify rounding errors a hundredfold, and cannot afford large Winograd
        patches. A far larger error is no matter of rounding, and is left for the caller's check.
        """
        name, tried = lowered.network.name, []
        self._progress(Stage(f"Compiling {name}"))
        for rounding in ROUNDING_LEVELS:
            choices = ladder.choose(lowered.program.kernels, self.cpu, history, rounding)
            schedules = {work: choice.schedule for work, choice in choices.items()}
            build = self.build(lowered, schedules)
            coverage = ladder.coverage(choices, self.cpu)
            tried.append(Selection(build, schedules, coverage, rounding, self._error(build)))
            if not COMFORTABLE < tried[-1].error < _MOST_ROUNDING_ERROR:
                break
        best = min(tried, key=lambda selection: selection.error)
        if best is not tried[0]:
            errors = f"error {best.error:.1e}, not {tried[0].error:.1e}"
            self._progress(
                Note(f"{name} amplifies rounding, so it gets exacter kernels: {errors}.")
            )
        return best

    def _error(self, build: Build) -> float:
        """Against the source. A worker finds it, so that a crash cannot take the caller down."""

        def fill(folder: Path) -> None:
            (folder / "error").write_text(repr(self._call("error", build)))

        code = [zlib.crc32(built.code) for _, built in build.kernels.values()]
        verdict = cache.entry("checks", cache.key(build.folder.name, code), fill)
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
