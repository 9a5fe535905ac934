"""OpenVINO's CPU plugin, set up for latency."""

from collections.abc import Sequence

import numpy as np
import openvino

from tvmbench.engines.engine import NO_HALF, Engine, Job, UnavailableError

_PRECISION = "INFERENCE_PRECISION_HINT"


class OpenVino(Engine):
    description = openvino.__version__.split("-")[0]

    def __init__(self, job: Job) -> None:
        half = job.precision == "float16"
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": job.device.threads,
            _PRECISION: "f16" if half else "f32",  # it would pick bfloat16 where the CPU has it
        }
        model = openvino.Core().compile_model(job.network.onnx_path, "CPU", settings)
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


load = OpenVino
