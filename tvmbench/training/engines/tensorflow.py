"""Trains a built-in network's native Keras model, with the whole step in one `tf.function`."""

import time
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tvmbench.devices.gpu import Gpu
from tvmbench.engines import keras_models
from tvmbench.engines.engine import Job
from tvmbench.engines.tensorflow import use_device
from tvmbench.training import method
from tvmbench.training.engines import checks


class TensorFlow:
    def __init__(self, job: Job) -> None:
        network, self._job, self._mixed = job.network, job, job.precision == "float16"
        assert network.signature.training
        self._device = use_device(job)
        with tf.device(self._device):
            self._native = native = keras_models.native_model(job)
            self._variables = native.model.trainable_variables
            if not native.note:
                gradients = network.signature.outputs[1:]
                self._variables = [native.variables[spec.name] for spec in gradients]
            self._image = tf.identity(native.image(*network.sample_inputs()))
            classes = native.model.outputs[0].shape[-1]
            self._labels = tf.identity(method.labels(len(self._image), classes))
            self._optimiser = keras.optimizers.SGD(network.signature.training.learning_rate)
            if self._mixed:
                self._optimiser = keras.optimizers.LossScaleOptimizer(self._optimiser)
            self._optimiser.build(self._variables)
        self._forward, self._passes, self._step = map(
            self._compiled, (self._loss, self._loss_and_gradients, self._loss_and_update)
        )
        parts = tf.__version__, "XLA" * job.xla, "mixed" * self._mixed, native.title
        self.description, self.note = ", ".join(filter(None, parts)), native.note

    def check(self) -> tuple[float, float]:
        """In float16, a step that overflows changes no weight, and lowers the loss's scale."""
        self._forward()  # so that `phases` does not time its tracing
        for _ in range(checks.MOST_RESCALINGS):
            loss, *gradients = self._unscaled(self._passes())
            if not self._mixed or all(np.isfinite(each).all() for each in gradients):
                break
            self.run()
        if self.note:
            with tf.device(self._device):
                eager = self._unscaled(self._loss_and_gradients(self._image))
            self._optimiser.learning_rate = method.learning_rate(float(loss), gradients)
            return checks.by_size([loss, *gradients], eager)
        names = (spec.name for spec in self._job.network.signature.outputs[1:])
        return checks.against_source([loss, *map(self._native.ours, names, gradients)], self._job)

    def run(self) -> None:
        self._step()

    def phases(self) -> tuple[float, float]:
        """A graph cannot be timed in parts, so this times the forward pass, and then both."""
        start = time.perf_counter()
        self._forward()
        middle = time.perf_counter()
        self._passes()
        forward, both = 1e3 * (middle - start), 1e3 * (time.perf_counter() - middle)
        return forward, max(both - forward, 0.0)

    def _compiled(self, function: Callable[[Any], Any]) -> Callable[[], Any]:
        traced = tf.function(function, jit_compile=self._job.xla, autograph=False)

        def call() -> Any:
            with tf.device(self._device):
                result = traced(self._image)
            if isinstance(self._job.device, Gpu):
                tf.test.experimental.sync_devices()
            return result

        return call

    def _loss(self, image: Any) -> Any:
        logits = tf.cast(self._native.model(image, training=True), tf.float32)
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(self._labels, logits))

    def _loss_and_gradients(self, image: Any) -> list[Any]:
        """All under the loss's scale."""
        with tf.GradientTape() as tape:
            loss = self._optimiser.scale_loss(self._loss(image))
        return [loss, *tape.gradient(loss, self._variables)]

    def _loss_and_update(self, image: Any) -> Any:
        loss, *gradients = self._loss_and_gradients(image)
        self._optimiser.apply(gradients, self._variables)
        return loss

    def _unscaled(self, tensors: list[Any]) -> list[np.ndarray]:
        scale = np.float32(self._optimiser.scale_loss(tf.ones(())))
        return [np.asarray(tensor.numpy() / scale) for tensor in tensors]


load = TensorFlow
