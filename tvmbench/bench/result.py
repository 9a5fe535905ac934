"""The saved result of `run` and `compare`. `docs/method.md` describes the format."""

import platform
import uuid
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Literal, Self

import psutil
from pydantic import BaseModel, Field

import tvmbench
from tvmbench import cache
from tvmbench.bench.statistics import Ratio
from tvmbench.devices import cpu
from tvmbench.devices.allowance import usable_cpus
from tvmbench.devices.device import Device
from tvmbench.devices.gpu import Gpu
from tvmbench.errors import TvmbenchError
from tvmbench.workers.site import Site

_LIBRARIES = """apache-tvm torch tensorflow tensorflow-cpu keras onnxruntime onnxruntime-gpu
    openvino mnn ncnn pnnx tensorrt-cu13 onnx numpy""".split()  # noqa: SIM905
_CUDNN = ("nvidia-cudnn-cu13", "nvidia-cudnn-cu12")


class Machine(BaseModel, frozen=True):
    cpu: str
    isa: str
    cpus: int
    memory_gb: float
    system: str
    python: str
    tvmbench: str
    gpu: str | None = None
    gpu_driver: str | None = None
    cudnn: str | None = None
    libraries: dict[str, str] = {}  # the versions of those installed

    @classmethod
    def describe(cls, device: Device) -> Self:
        host, gpu = (cpu.find(1), device) if isinstance(device, Gpu) else (device, None)
        return cls(
            cpu=host.name,
            isa=host.isa,
            cpus=usable_cpus(),
            gpu=str(gpu) if gpu else None,
            gpu_driver=gpu.driver if gpu else None,
            cudnn=next(iter(_versions(_CUDNN).values()), None) if gpu and gpu.capability else None,
            libraries=_versions(_LIBRARIES),
            memory_gb=round(psutil.virtual_memory().total / 2**30, 1),
            system=platform.platform(),
            python=platform.python_version(),
            tvmbench=tvmbench.__version__,
        )


def _versions(distributions: Iterable[str]) -> dict[str, str]:
    found = {}
    for name in distributions:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def machine_at(site: Site, device: Device) -> Machine:
    if not site.is_remote:
        return Machine.describe(device)
    with site.worker("machine", __name__) as worker:
        return Machine.model_validate(worker.call("describe_machine", device))


def describe_machine(device: Device) -> dict[str, object]:
    return Machine.describe(device).model_dump()


class Row(BaseModel):
    network: str
    engine: str
    version: str | None = None
    variant: str | None = None  # such as CUDA graphs or TF32, where an engine has several rows
    target: str = "cpu"
    device: str | None = None
    software: bool = False  # the device is a CPU behind a GPU's interface
    mode: str = "infer"
    dtype: str = "float32"
    batch: int
    threads: int
    streams: int = 1
    input_shapes: dict[str, tuple[int, ...]]
    status: Literal["ok", "wrong", "failed", "skipped", "planned"] = "ok"
    reason: str | None = None
    note: str | None = None  # how what ran differs from the network
    median_ms: float | None = None
    samples_ms: list[float] = []
    throughput: float | None = None  # samples a second, over all streams
    end_to_end: bool = False  # the times include copying inputs and outputs
    min_ms: float | None = None
    mean_ms: float | None = None
    max_ms: float | None = None
    p90_ms: float | None = None
    p99_ms: float | None = None
    stream_ms: list[float] | None = None  # each stream's median, where there are several
    forward_ms: float | None = None
    backward_ms: float | None = None
    load_ms: float | None = None  # converting, compiling and loading
    first_call_ms: float | None = None
    peak_memory_mb: float | None = None
    noisy: bool = False
    rel_error: float | None = None
    tvm_speedup: Ratio | None = None  # this engine's time over TVM's
    schedules: dict[str, int] | None = None
    evaluator_ms: float | None = None
    evaluator_samples_ms: list[float] | None = None
    evaluator_stream_ms: list[float] | None = None


class Result(BaseModel):
    format: Literal[1] = 1
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))
    machine: Machine
    results: list[Row] = []
    path: Path | None = Field(default=None, exclude=True)  # where it was saved

    def save(self) -> None:
        if self.path is None:
            name = f"{self.time:%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:8]}.json"
            self.path = cache.data_folder() / "results" / name
        try:
            cache.write_atomically(self.path, self.model_dump_json(indent=1).encode())
        except OSError as error:
            raise UnsavedError(self, error) from error


class UnsavedError(TvmbenchError):
    """It carries what was measured, so that the caller can still show it."""

    def __init__(self, result: Result, cause: OSError) -> None:
        super().__init__(f"The result is not saved. {cache.explain(cause)}")
        self.result = result
