"""TVM as it comes: its ONNX importer and its default pipeline for the target, with no tuning."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx
from tvm.support import nvcc

from tvmbench.devices.gpu import Gpu
from tvmbench.drivers.driver import connect
from tvmbench.engines import half
from tvmbench.engines.engine import Engine, Job, UnavailableError
from tvmbench.runtime import native


class TvmStock(Engine):
    description = f"{metadata.version('apache-tvm')}, default pipeline"

    def __init__(self, job: Job) -> None:
        device = job.device
        if isinstance(device, Gpu):
            _require_toolkit()
            connect(device)  # this loads TVM's CUDA runtime
            self._device = tvm.cuda(device.index)
            target = tvm.target.Target.from_device(self._device)
        else:
            native.use_threads(device.threads)
            self._device = tvm.cpu()
            target = tvm.target.Target({**device.llvm_target, "num-cores": device.threads})
        self._vm = relax.VirtualMachine(_build(half.onnx_path(job), str(target)), self._device)
        self._main = self._vm["main"]
        self._inputs = [tvm.runtime.tensor(x, self._device) for x in job.network.sample_inputs()]

    def set_inputs(self, arrays: Sequence[np.ndarray]) -> None:
        for tensor, array in zip(self._inputs, arrays, strict=True):
            tensor.copyfrom(array)

    def run(self) -> None:
        self._result = self._main(*self._inputs)
        self._device.sync()

    def outputs(self) -> list[np.ndarray]:
        results = [self._result] if hasattr(self._result, "numpy") else self._result
        return [tensor.numpy() for tensor in results]

    def evaluate(self, repeat: int) -> list[float]:
        timer = self._vm.time_evaluator("main", self._device, number=1, repeat=repeat)
        return [1e3 * seconds for seconds in timer(*self._inputs).results]


def _require_toolkit() -> None:
    """Stock TVM does not look for CUDA's headers among pip's packages."""
    with suppress(RuntimeError):
        root = Path(nvcc.find_cuda_path())
        if any(any(root.glob(f"{part}include/cuda_runtime.h")) for part in ("", "targets/*/")):
            return
    raise UnavailableError("it needs a CUDA toolkit, in /usr/local/cuda or at CUDA_PATH")


@cache
def _build(path: Path, target_text: str) -> Any:
    """Once for all streams."""
    module = relax.transform.DecomposeOpsForInference()(from_onnx(onnx.load(path)))
    target = tvm.target.Target(target_text)
    return tvm.compile(module, target, relax_pipeline=relax.get_default_pipeline(target))


load = TvmStock
