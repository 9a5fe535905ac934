"""What an engine must do, and the table of engines."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Protocol

import numpy as np

from tvmbench.errors import InputError
from tvmbench.frontends.network import Network
from tvmbench.runtime.build import Build


@dataclass(frozen=True)
class Job:
    network: Network
    threads: int
    build: Build | None = None  # for TVM
    coverage: dict[str, int] | None = None  # of that build's kernels by the logs


class Engine(Protocol):
    """Made by its module's `load(job)`, in a worker of its own, with the sample inputs in place."""

    description: str  # its version, and any setting that it picked for itself

    def run(self) -> object:
        """One inference, finished when this returns. Nothing else is timed."""

    def outputs(self) -> list[np.ndarray]:
        """The results of an inference, in the network's order."""


@dataclass(frozen=True)
class Entry:
    name: str  # also that of its module in this package
    title: str
    package: str
    extra: str | None = None
    needs_module: bool = False  # it runs the source framework's module, not the ONNX model

    def cannot_run(self, network: Network) -> str | None:
        if find_spec(self.package) is None:
            return f"not installed: pip install '.[{self.extra}]' in a tvmbench checkout"
        if self.needs_module and network.manifest is None:
            return "it needs a PyTorch module, and this is an ONNX file"
        return None


TVM = "tvm"
ENGINES = {
    entry.name: entry
    for entry in (
        Entry(TVM, "TVM", "tvm"),
        Entry("torch", "PyTorch", "torch", needs_module=True),
        Entry("onnxruntime", "ONNX Runtime", "onnxruntime"),
        Entry("openvino", "OpenVINO", "openvino", extra="openvino"),
        Entry("mnn", "MNN", "MNN", extra="mnn"),
    )
}
_ALIASES = {"pytorch": "torch", "ort": "onnxruntime"}


def find(name: str) -> Entry:
    plain = name.strip().lower()
    if (entry := ENGINES.get(_ALIASES.get(plain, plain))) is None:
        raise InputError(f"There is no engine {name!r}. The engines are {', '.join(ENGINES)}.")
    return entry
