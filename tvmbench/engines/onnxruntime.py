"""ONNX Runtime, with all graph optimisations and its inputs and outputs bound beforehand."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime

from tvmbench.devices.gpu import Gpu
from tvmbench.engines import half
from tvmbench.engines.engine import Engine, Job, UnavailableError

_CUDA = "CUDAExecutionProvider"


class OnnxRuntime(Engine):
    description = onnxruntime.__version__

    def __init__(self, job: Job) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = job.device.threads
        self._session = self._open(job, options)
        self._binding = self._session.io_binding()
        signature, arrays = job.network.signature, job.network.sample_inputs()
        self._inputs = list(map(self._place, arrays))  # the binding does not keep them alive
        for spec, value in zip(signature.inputs, self._inputs, strict=True):
            self._binding.bind_ortvalue_input(spec.name, value)
        self._outputs = [self._place(np.zeros(s.shape, s.dtype)) for s in signature.outputs]
        for spec, value in zip(signature.outputs, self._outputs, strict=True):
            self._binding.bind_ortvalue_output(spec.name, value)

    def set_inputs(self, arrays: Sequence[np.ndarray]) -> None:
        for value, array in zip(self._inputs, arrays, strict=True):
            value.update_inplace(np.asarray(array, order="C"))

    def run(self) -> None:
        self._session.run_with_iobinding(self._binding)  # this waits for a GPU

    def outputs(self) -> list[np.ndarray]:
        return [np.array(value.numpy()) for value in self._outputs]

    def _open(self, job: Job, options: Any) -> Any:
        providers = ["CPUExecutionProvider"]
        return onnxruntime.InferenceSession(half.onnx_path(job), options, providers=providers)

    def _place(self, array: np.ndarray) -> Any:
        return onnxruntime.OrtValue.ortvalue_from_numpy(array)


class OnnxRuntimeCuda(OnnxRuntime):
    def __init__(self, job: Job, gpu: Gpu) -> None:
        if _CUDA not in onnxruntime.get_available_providers():
            raise UnavailableError(
                "this build has no CUDA provider: "
                "pip uninstall onnxruntime && pip install onnxruntime-gpu"
            )
        self._index = gpu.index
        super().__init__(job)

    def _open(self, job: Job, options: Any) -> Any:
        def session(graphs: bool) -> Any:
            settings = {
                "device_id": self._index,
                "use_tf32": int(job.variant.tf32),
                "enable_cuda_graph": int(graphs),
            }
            self.description = f"{onnxruntime.__version__}, CUDA provider{', CUDA graphs' * graphs}"
            providers = [(_CUDA, settings)]
            return onnxruntime.InferenceSession(
                half.onnx_path(job), options, providers=providers, enable_fallback=False
            )

        onnxruntime.preload_dlls()  # cuDNN and cuBLAS, from pip's packages
        try:
            opened = session(graphs=True)
        except Exception:  # it refuses graphs for a network with any node left on the CPU
            opened = session(graphs=False)
        if opened.get_providers()[0] != _CUDA:
            raise UnavailableError("its CUDA provider does not load, and it would run on the CPU")
        return opened

    def _place(self, array: np.ndarray) -> Any:
        return onnxruntime.OrtValue.ortvalue_from_numpy(array, "cuda", self._index)


def load(job: Job) -> OnnxRuntime:
    return OnnxRuntimeCuda(job, job.device) if isinstance(job.device, Gpu) else OnnxRuntime(job)
