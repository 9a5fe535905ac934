"""TensorFlow as one `tf.function`: a user's own model, or a built-in one's native Keras model."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tvmbench.devices.gpu import Gpu
from tvmbench.engines import keras_models
from tvmbench.engines.engine import Engine, Job, UnavailableError
from tvmbench.frontends.network import Network, Shapes
from tvmbench.frontends.tensorflow_sources import named_tensors, open_source


class TensorFlow(Engine):
    def __init__(self, job: Job) -> None:
        origin = job.network.origin
        assert origin is not None
        self._device, self._on_gpu = use_device(job), isinstance(job.device, Gpu)
        self._convert: Callable[[np.ndarray], np.ndarray] = np.asarray
        parts = [tf.__version__, "XLA" * job.xla, "mixed" * (job.precision == "float16")]
        with tf.device(self._device):
            if origin.frontend == "tensorflow":
                self._eager = _own_model(job)
            else:
                native = keras_models.native_model(job)
                self._eager = lambda image: [native.model(image, training=False)]
                self._convert, self.note = native.image, native.note
                parts.append(native.title)
        self.description = ", ".join(filter(None, parts))
        self._function = tf.function(self._eager, jit_compile=job.xla, autograph=False)
        self.set_inputs(self.sample(job.network))

    def set_inputs(self, arrays: Sequence[np.ndarray]) -> None:
        with tf.device(self._device):
            self._inputs = list(map(tf.identity, arrays))

    def run(self) -> None:
        self._results = self._function(*self._inputs)
        if self._on_gpu:
            tf.test.experimental.sync_devices()

    def outputs(self) -> list[np.ndarray]:
        return [tensor.numpy() for tensor in self._results]

    def settle(self) -> None:
        """The traced function is called without a search for the trace that fits."""
        self._function = self._function.get_concrete_function(*self._inputs)

    def sample(self, network: Network) -> list[np.ndarray]:
        return list(map(self._convert, network.sample_inputs()))

    def references(self, network: Network) -> list[np.ndarray]:
        if self.note:
            return [tensor.numpy() for tensor in self._eager(*self._inputs)]
        return network.reference_outputs()


def use_device(job: Job) -> str:
    """Set TensorFlow up for the job's device, which it names. This must come before any tensor."""
    gpu = job.device
    if not isinstance(gpu, Gpu):
        tf.config.set_visible_devices([], "GPU")
        tf.config.threading.set_intra_op_parallelism_threads(gpu.threads)
        tf.config.threading.set_inter_op_parallelism_threads(1)  # or it would take more cores
        return "/CPU:0"
    found = tf.config.list_physical_devices("GPU")
    built = tf.test.is_built_with_rocm() if gpu.target == "rocm" else tf.test.is_built_with_cuda()
    if not built or gpu.index >= len(found):
        raise UnavailableError(
            f"this build cannot use the {gpu.target} device: for NVIDIA's, "
            "pip uninstall tensorflow-cpu && pip install 'tensorflow[and-cuda]'"
        )
    tf.config.set_visible_devices(found[gpu.index], "GPU")
    tf.config.experimental.set_memory_growth(found[gpu.index], True)  # or it takes all memory
    tf.config.experimental.enable_tensor_float_32_execution(job.variant.tf32)
    return "/GPU:0"


def _own_model(job: Job) -> Callable[..., list[Any]]:
    origin, signature = job.network.origin, job.network.signature
    assert origin is not None
    if job.precision != signature.precision:
        if origin.kind != "keras":
            raise UnavailableError("a saved model runs in the precision that it was saved in")
        keras_models.use_precision(job)
    inputs = {spec.name for spec in signature.inputs}
    names = [
        plain if (plain := spec.name.removesuffix("_out")) in inputs else spec.name
        for spec in signature.outputs
    ]
    call = open_source(origin, Shapes(inputs=signature.inputs, outputs=tuple(names))).call

    def picked(*tensors: Any) -> list[Any]:
        results = named_tensors(call(*tensors))
        return [results[name] for name in names]

    return picked


load = TensorFlow
