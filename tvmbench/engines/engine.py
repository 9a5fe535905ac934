"""What an engine must do, and the table of engines."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import product
from typing import Literal, Protocol

import numpy as np

from tvmbench.devices.cpu import Cpu
from tvmbench.devices.device import Device
from tvmbench.devices.gpu import Gpu
from tvmbench.devices.targets import TARGETS
from tvmbench.engines import keras_forms
from tvmbench.errors import InputError, TvmbenchError, install_extra
from tvmbench.frontends.network import Network
from tvmbench.runtime.plan import Loadable

_TF32_SINCE = 80  # compute capability
NO_HALF = "it accepts float16, but computes in float32 on this CPU"
WITH_COPIES = (
    "Its times always include copying the inputs to the GPU, and the outputs back. "
    "With --end-to-end, every engine's do."
)


class UnavailableError(TvmbenchError):
    """An engine that finds, as it loads, that it cannot do what was asked. Its row is skipped."""


@dataclass(frozen=True)
class Variant:
    """One of the ways to run an engine that each get a row."""

    graphs: bool = False
    tf32: bool = False

    def __str__(self) -> str:
        return ", ".join(filter(None, ["CUDA graphs" * self.graphs, "TF32" * self.tf32]))


@dataclass(frozen=True)
class Job:
    network: Network
    device: Device
    precision: str
    compiled: Loadable | None = None  # for TVM
    coverage: dict[str, int] | None = None  # of its kernels by the logs
    variant: Variant = Variant()
    mode: str = "infer"
    xla: bool = False  # for TensorFlow
    streams: int = 1
    end_to_end: bool = False
    compile_ms: float = 0.0  # what `compiled` took
    unbuilt: tuple[Literal["skipped", "failed"], str] | None = None  # why it is missing


class Engine(Protocol):
    """Made by its module's `load(job)`, in a worker of its own, with the sample inputs in place.

    It runs on the job's device or raises an error. It never falls back to another.
    """

    description: str  # its version, and any setting that it picked for itself
    note: str | None = None  # how what it runs differs from the network

    def set_inputs(self, arrays: Sequence[np.ndarray]) -> None:
        """Take inputs from the host."""

    def run(self) -> object:
        """One inference, finished when this returns."""

    def outputs(self) -> list[np.ndarray]:
        """Copies on the host of the last inference's results, in the network's order."""

    def settle(self) -> None:
        """Pick the fastest of its settings. This comes after the first inference."""
        return

    def sample(self, network: Network) -> list[np.ndarray]:
        """The inputs, in the layout in which it takes them."""
        return network.sample_inputs()

    def references(self, network: Network) -> list[np.ndarray]:
        """What its outputs should be."""
        return network.reference_outputs()


class Trainer(Protocol):
    """What `load(job)` makes in `tvmbench.training.engines`."""

    description: str

    def check(self) -> tuple[float, float]:
        """Its error, and the limit for that. This comes before any step."""

    def run(self) -> object:
        """A whole SGD step."""

    def phases(self) -> tuple[float, float]:
        """One more step, and the milliseconds of its forward and backward passes."""


@dataclass(frozen=True)
class Entry:
    name: str  # with underscores, that of its module in this package, unless it is `xla`
    title: str
    package: str
    targets: tuple[str, ...] = ("cpu",)
    framework: str | None = None  # whose own model it runs, in place of the ONNX one
    optional_graphs: bool = False  # it is commonly run both with and without CUDA graphs
    on_request: bool = False  # it is too slow to start for a plain `compare`
    trains: bool = False
    cpu_half: bool = True  # it has float16 kernels for the CPU
    threaded: bool = True  # or else it holds the GIL or has one pool, and streams need processes
    tf32: bool = True  # it can use TF32 where the GPU has that
    always_copies: bool = False  # on a GPU, it takes inputs and gives outputs only on the host
    xla: bool = False  # it is its family's engine, with `Job.xla` set

    @property
    def family(self) -> str:
        """The name of its extra, and of its module for training."""
        return self.name.partition("-")[0]

    def module(self, job: Job) -> str:
        if job.mode == "train":
            return f"tvmbench.training.engines.{self.family}"
        return f"tvmbench.engines.{self.family if self.xla else self.name.replace('-', '_')}"

    def cannot_run(self, job: Job) -> str | None:
        device, origin = job.device, job.network.origin
        if device.target not in self.targets:
            return f"tvmbench does not run it on {device.target}"
        if job.mode == "train" and not self.trains:
            return "tvmbench does not train with it"
        if find_spec(self.package) is None:
            return f"not installed: {install_extra(self.family)}"
        if job.precision == "float16" and isinstance(device, Cpu) and not self.cpu_half:
            return "tvmbench does not run it in float16 on Arm" if device.isa == "neon" else NO_HALF
        if origin is None:
            return None if self.name == TVM else "it needs the source model, not a compiled file"
        if self.framework == "torch" and origin.frontend != "torch":
            return "it needs a PyTorch model"
        if self.framework == "tensorflow" and origin.frontend != "tensorflow":
            return keras_forms.lacking(origin)
        return None

    def jobs(self, job: Job) -> list[Job]:
        """One for each of its rows."""
        job, gpu = replace(job, xla=self.xla), job.device
        if not isinstance(gpu, Gpu) or self.cannot_run(job):
            return [job]
        job = replace(job, end_to_end=job.end_to_end or self.always_copies)
        graphs = self.optional_graphs and job.mode == "infer"
        has_tf32 = gpu.target in _NVIDIA and gpu.capability >= _TF32_SINCE
        tf32 = self.tf32 and has_tf32 and job.precision == "float32"
        choices = ((False, True) if both else (False,) for both in (graphs, tf32))
        return [replace(job, variant=Variant(*choice)) for choice in product(*choices)]


TVM, _XLA = "tvm", "tensorflow-xla"
_NVIDIA = ("cuda", "nvptx")
_TORCH = Entry(
    "torch",
    "PyTorch",
    "torch",
    ("cpu", *_NVIDIA, "rocm"),
    framework="torch",
    optional_graphs=True,
    trains=True,
)
_TENSORFLOW = replace(
    _TORCH,
    name="tensorflow",
    title="TensorFlow",
    package="tensorflow",
    framework="tensorflow",
    optional_graphs=False,
    threaded=False,
)
ENGINES = {
    entry.name: entry
    for entry in (
        Entry(TVM, "TVM", "tvm", ("cpu", *TARGETS), trains=True, tf32=False),
        Entry("tvm-stock", "Stock TVM", "tvm", ("cpu", "cuda"), on_request=True, tf32=False),
        _TORCH,
        replace(
            _TORCH,
            name="torch-compile",
            title="torch.compile",
            optional_graphs=False,
            on_request=True,
            trains=False,
            threaded=False,
        ),
        _TENSORFLOW,
        replace(_TENSORFLOW, name=_XLA, title="TensorFlow XLA", on_request=True, xla=True),
        Entry("onnxruntime", "ONNX Runtime", "onnxruntime", ("cpu", *_NVIDIA), cpu_half=False),
        Entry(
            "openvino",
            "OpenVINO",
            "openvino",
            ("cpu", "opencl"),
            threaded=False,
            always_copies=True,
        ),
        Entry("mnn", "MNN", "MNN", cpu_half=False, threaded=False),
        Entry(
            "ncnn",
            "ncnn",
            "ncnn",
            ("cpu", "vulkan"),
            cpu_half=False,
            threaded=False,
            always_copies=True,
        ),
        Entry("tensorrt", "TensorRT", "tensorrt", _NVIDIA),
    )
}
_ALIASES = {"pytorch": "torch", "ort": "onnxruntime", "trt": "tensorrt"}
_ALIASES |= {"tf": "tensorflow", "keras": "tensorflow", "xla": _XLA, "tf-xla": _XLA}


def find(name: str) -> Entry:
    plain = name.strip().lower().replace("_", "-").replace(".", "-")
    if (entry := ENGINES.get(_ALIASES.get(plain, plain))) is None:
        raise InputError(f"There is no engine {name!r}. The engines are {', '.join(ENGINES)}.")
    return entry


def named(names: str | Sequence[str] | None) -> list[Entry]:
    """One that is named twice is timed twice, which shows what noise alone can do."""
    listed = names.split(",") if isinstance(names, str) else names or ()
    return [find(name) for name in listed if name.strip()]


def usual(device: Device) -> list[Entry]:
    """Those for the CPU get a row on any target, if only to say why they have no time."""
    offered = (entry for entry in ENGINES.values() if not entry.on_request)
    return [entry for entry in offered if {"cpu", device.target} & set(entry.targets)]
