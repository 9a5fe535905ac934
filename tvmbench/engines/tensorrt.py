"""TensorRT, on a strongly typed network, replayed as a CUDA graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorrt as trt
from cuda.bindings import runtime as cuda

from tvmbench.devices.gpu import Gpu
from tvmbench.engines import half
from tvmbench.engines.engine import Engine, Job
from tvmbench.frontends.network import TensorSpec


class TensorRt(Engine):
    description = f"{trt.__version__}, CUDA graphs"

    def __init__(self, job: Job) -> None:
        assert isinstance(job.device, Gpu)
        _ok(cuda.cudaSetDevice(job.device.index))
        self._logger = trt.Logger(trt.Logger.ERROR)
        self._runtime = trt.Runtime(self._logger)
        self._engine = self._runtime.deserialize_cuda_engine(self._build(job))
        self._context = self._engine.create_execution_context()
        self._stream = _ok(cuda.cudaStreamCreate())

        signature = job.network.signature
        self._inputs = list(map(self._bind, signature.inputs))
        self._outputs = [(spec, self._bind(spec)) for spec in signature.outputs]
        self.set_inputs(job.network.sample_inputs())
        self._graph = self._capture()

    def set_inputs(self, arrays: Sequence[np.ndarray]) -> None:
        kind = cuda.cudaMemcpyKind.cudaMemcpyHostToDevice
        for pointer, array in zip(self._inputs, map(np.ascontiguousarray, arrays), strict=True):
            _ok(cuda.cudaMemcpyAsync(pointer, array.ctypes.data, array.nbytes, kind, self._stream))

    def run(self) -> None:
        _ok(cuda.cudaGraphLaunch(self._graph, self._stream))
        _ok(cuda.cudaStreamSynchronize(self._stream))

    def outputs(self) -> list[np.ndarray]:
        kind = cuda.cudaMemcpyKind.cudaMemcpyDeviceToHost
        arrays = [np.empty(spec.shape, spec.dtype) for spec, _ in self._outputs]
        for array, (_, pointer) in zip(arrays, self._outputs, strict=True):
            _ok(cuda.cudaMemcpy(array.ctypes.data, pointer, array.nbytes, kind))
        return arrays

    def _build(self, job: Job) -> Any:
        builder = trt.Builder(self._logger)
        network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        parser = trt.OnnxParser(network, self._logger)
        if not parser.parse_from_file(str(half.onnx_path(job))):
            raise RuntimeError(f"TensorRT cannot read the model: {parser.get_error(0)}")
        config = builder.create_builder_config()
        if not job.variant.tf32:
            config.clear_flag(trt.BuilderFlag.TF32)
        if (built := builder.build_serialized_network(network, config)) is None:
            raise RuntimeError("TensorRT cannot build the model.")
        return built

    def _bind(self, spec: TensorSpec) -> int:
        pointer = _ok(cuda.cudaMalloc(spec.nbytes))
        self._context.set_tensor_address(spec.name, pointer)
        return int(pointer)

    def _capture(self) -> Any:
        self._context.execute_async_v3(int(self._stream))  # its first run may allocate
        _ok(cuda.cudaStreamSynchronize(self._stream))
        mode = cuda.cudaStreamCaptureMode.cudaStreamCaptureModeGlobal
        _ok(cuda.cudaStreamBeginCapture(self._stream, mode))
        self._context.execute_async_v3(int(self._stream))
        return _ok(cuda.cudaGraphInstantiate(_ok(cuda.cudaStreamEndCapture(self._stream)), 0))


def _ok(answer: tuple[Any, ...]) -> Any:
    """The result of a CUDA call, which comes after its status."""
    if answer[0] != cuda.cudaError_t.cudaSuccess:
        raise RuntimeError(f"CUDA answers {answer[0].name}.")
    return answer[-1]


load = TensorRt
