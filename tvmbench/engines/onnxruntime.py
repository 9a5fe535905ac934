"""ONNX Runtime's CPU provider, with all graph optimisations and its inputs bound beforehand."""

import numpy as np
import onnxruntime

from tvmbench.engines.engine import Job


class OnnxRuntime:
    description = onnxruntime.__version__

    def __init__(self, job: Job) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = job.threads
        self._session = onnxruntime.InferenceSession(
            job.network.onnx_path, options, providers=["CPUExecutionProvider"]
        )
        self._binding = self._session.io_binding()
        self._inputs = job.network.sample_inputs()  # the binding does not keep them alive
        for value, array in zip(self._session.get_inputs(), self._inputs, strict=True):
            self._binding.bind_cpu_input(value.name, array)
        for value in self._session.get_outputs():
            self._binding.bind_output(value.name)

    def run(self) -> None:
        self._session.run_with_iobinding(self._binding)

    def outputs(self) -> list[np.ndarray]:
        return list(self._binding.copy_outputs_to_cpu())


load = OnnxRuntime
