"""OpenVINO on the CPU or on an Intel GPU, set up for latency."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import openvino

from tvmbench.devices.gpu import Gpu
from tvmbench.engines.engine import NO_HALF, WITH_COPIES, Engine, Job, UnavailableError

_PRECISION = "INFERENCE_PRECISION_HINT"


class OpenVino(Engine):
    description = openvino.__version__.split("-")[0]

    def __init__(self, job: Job) -> None:
        core, device, half = openvino.Core(), "CPU", job.precision == "float16"
        # Left alone, it picks bfloat16 where the CPU has it, and float16 on a GPU.
        settings: dict[str, object] = {_PRECISION: "f16" if half else "f32"}
        settings["PERFORMANCE_HINT"] = "LATENCY"
        if isinstance(job.device, Gpu):
            device, self.note = _named(core, job.device), WITH_COPIES
        else:
            settings["INFERENCE_NUM_THREADS"] = job.device.threads
        model = core.compile_model(job.network.onnx_path, device, settings)
        if half and model.get_property(_PRECISION) != openvino.Type.f16:
            raise UnavailableError(NO_HALF)
        self._request = model.create_infer_request()
        self.set_inputs(job.network.sample_inputs())

    def set_inputs(self, arrays: Sequence[np.ndarray]) -> None:
        for index, array in enumerate(arrays):
            self._request.get_input_tensor(index).data[...] = array

    def run(self) -> None:
        self._request.infer(share_outputs=True)

    def outputs(self) -> list[np.ndarray]:
        return [np.array(tensor.data) for tensor in self._request.output_tensors]


def _named(core: Any, gpu: Gpu) -> str:
    for name in core.available_devices:
        if name.startswith("GPU") and gpu.name in core.get_property(name, "FULL_DEVICE_NAME"):
            return str(name)
    raise UnavailableError(f"its GPU plugin, which is for Intel's, does not list the {gpu.name}")


load = OpenVino
