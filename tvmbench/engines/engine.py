"""What an engine must do, and the table of engines."""

from dataclasses import dataclass
from importlib.util import find_spec
from itertools import product
from typing import Protocol

import numpy as np

from tvmbench.devices.device import Device
from tvmbench.devices.gpu import Gpu
from tvmbench.devices.targets import TARGETS
from tvmbench.errors import InputError, TvmbenchError, install_extra
from tvmbench.frontends.network import Network
from tvmbench.runtime.plan import Loadable

_TF32_SINCE = 80  # compute capability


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


class Engine(Protocol):
    """Made by its module's `load(job)`, in a worker of its own, with the sample inputs in place.

    It runs on the job's device or raises an error. It never falls back to another.
    """

    description: str  # its version, and any setting that it picked for itself

    def run(self) -> object:
        """One inference, finished when this returns. Nothing else is timed."""

    def outputs(self) -> list[np.ndarray]:
        """The results of an inference, in the network's order."""


@dataclass(frozen=True)
class Entry:
    name: str  # also that of its module in this package, and of the extra that installs it
    title: str
    package: str
    targets: tuple[str, ...] = ("cpu",)
    needs_module: bool = False  # it runs the source framework's module, not the ONNX model
    optional_graphs: bool = False  # it is commonly run both with and without CUDA graphs

    def cannot_run(self, job: Job) -> str | None:
        if job.device.target not in self.targets:
            return f"tvmbench does not run it on {job.device.target}"
        if find_spec(self.package) is None:
            return f"not installed: {install_extra(self.name)}"
        if self.name != TVM and job.network.origin is None:
            return "it needs the source model, and this is a compiled file"
        if self.needs_module and job.network.origin and job.network.origin.frontend != "torch":
            return "it needs a PyTorch model"
        return None

    def variants(self, job: Job) -> list[Variant]:
        gpu = job.device
        if self.name == TVM or not isinstance(gpu, Gpu) or self.cannot_run(job):
            return [Variant()]
        tf32 = job.precision == "float32" and gpu.capability >= _TF32_SINCE
        choices = ((False, True) if both else (False,) for both in (self.optional_graphs, tf32))
        return [Variant(*choice) for choice in product(*choices)]


TVM = "tvm"
_NVIDIA = ("cuda", "nvptx")
ENGINES = {
    entry.name: entry
    for entry in (
        Entry(TVM, "TVM", "tvm", ("cpu", *TARGETS)),
        Entry(
            "torch",
            "PyTorch",
            "torch",
            ("cpu", *_NVIDIA, "rocm"),
            needs_module=True,
            optional_graphs=True,
        ),
        Entry("onnxruntime", "ONNX Runtime", "onnxruntime", ("cpu", *_NVIDIA)),
        Entry("openvino", "OpenVINO", "openvino"),
        Entry("mnn", "MNN", "MNN"),
        Entry("tensorrt", "TensorRT", "tensorrt", _NVIDIA),
    )
}
_ALIASES = {"pytorch": "torch", "ort": "onnxruntime", "trt": "tensorrt"}


def find(name: str) -> Entry:
    plain = name.strip().lower()
    if (entry := ENGINES.get(_ALIASES.get(plain, plain))) is None:
        raise InputError(f"There is no engine {name!r}. The engines are {', '.join(ENGINES)}.")
    return entry


def usual(device: Device) -> list[Entry]:
    """Those for the CPU get a row on any target, if only to say why they have no time."""
    return [entry for entry in ENGINES.values() if {"cpu", device.target} & set(entry.targets)]
