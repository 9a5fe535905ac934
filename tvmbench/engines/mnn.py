"""MNN's CPU backend, through its Module API."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import MNN
import numpy as np

from tvmbench import cache
from tvmbench.engines.engine import Engine, Job
from tvmbench.errors import WorkerError
from tvmbench.frontends.network import Network
from tvmbench.workers.worker import Worker

_MODEL_FILE = "model.mnn"


class Mnn(Engine):
    description = MNN.version()

    def __init__(self, job: Job) -> None:
        network, signature = job.network, job.network.signature
        name = cache.key(
            network.folder.name, self.description, cache.code_version("engines/mnn.py")
        )
        path = cache.entry("mnn", name, lambda folder: _convert_in_worker(network, folder))
        runtime = MNN.nn.create_runtime_manager(
            ({"backend": "CPU", "numThread": job.device.threads},)
        )
        self._module = MNN.nn.load_module_from_file(
            str(path / _MODEL_FILE),
            [spec.name for spec in signature.inputs],
            [spec.name for spec in signature.outputs],
            runtime_manager=runtime,
            shape_mutable=False,
        )
        self.set_inputs(network.sample_inputs())

    def set_inputs(self, arrays: Sequence[np.ndarray]) -> None:
        self._inputs = list(map(_variable, arrays))

    def run(self) -> None:
        self._results = None  # so that it can use their memory again
        self._results = self._module.forward(self._inputs)

    def outputs(self) -> list[np.ndarray]:
        results = [MNN.expr.convert(result, MNN.expr.NCHW) for result in self._results or ()]
        return [np.array(result.read()) for result in results]


def _variable(array: np.ndarray) -> Any:
    floating = array.dtype.kind == "f"
    values = np.asarray(array, np.float32 if floating else np.int32, order="C")
    dtype = MNN.expr.float if floating else MNN.expr.int
    return MNN.expr.const(values, list(array.shape), MNN.expr.NCHW, dtype)


def _convert_in_worker(network: Network, folder: Path) -> None:
    """The converter holds on to its memory and may crash, so it gets a process of its own."""
    with Worker("MNN converter", __name__) as worker:
        worker.call("convert", network.onnx_path, folder / _MODEL_FILE)
    if not (folder / _MODEL_FILE).exists():  # the converter reports success regardless
        raise WorkerError("MNN's converter refused the model.")


def convert(source: Path, target: Path) -> None:
    # This is the native module behind `MNN.tools`, which would contact a logging service.
    import _tools

    paths = ["--modelFile", str(source), "--MNNModel", str(target)]
    _tools.mnnconvert(["mnnconvert", "-f", "ONNX", "--bizCode", "tvmbench", *paths])


load = Mnn
