"""The built-in networks as native Keras models: channels-last, and made of Keras's own layers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import keras
import numpy as np

from tvmbench.engines import keras_forms, torch_layers
from tvmbench.engines.engine import Job, UnavailableError
from tvmbench.engines.torch_layers import Layer
from tvmbench.frontends.tensorflow_sources import seed_weights, use_keras_defaults

# Where these halve an image, Keras pads its end and PyTorch its start. With the image and every
# window mirrored, the two compute the same.
_MIRRORED = ("MobileNet", "MobileNetV2")
_MIRRORED_STRIDE = 32
_VGGS, _VGG_SIZE, _VGG_MAP = ("VGG16", "VGG19"), (224, 224), 7
_SAME = ("DenseNet121",)
_NORM_STATE = ("weight", "bias", "running_mean", "running_var")


@dataclass
class Native:
    model: Any  # it returns logits, and has no dropout
    title: str
    note: str | None = None  # set if it has weights of its own, and so other outputs than ours
    mirrored: bool = False
    variables: dict[str, Any] = field(default_factory=dict)  # by PyTorch's names, if they are ours
    flattening: str | None = None  # the weight of a dense layer that reads a whole feature map
    _shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)

    def image(self, array: np.ndarray) -> np.ndarray:
        """The network's input as the model takes it."""
        array = np.moveaxis(array, 1, -1)
        return np.ascontiguousarray(array[:, ::-1, ::-1] if self.mirrored else array)

    def ours(self, name: str, array: np.ndarray) -> np.ndarray:
        """A variable's value or gradient in our network's order: [*window][channel][filter]."""
        if name == self.flattening:
            by_place = array.reshape(_VGG_MAP**2, -1, array.shape[-1])
            return by_place.swapaxes(0, 1).reshape(array.shape)
        if array.ndim == 4 and self.mirrored:
            array = array[::-1, ::-1]
        return array.reshape(self._shapes[name])

    def assign(self, name: str, variable: Any, value: np.ndarray) -> None:
        """From PyTorch's order."""
        if name == self.flattening:
            value = value.reshape(len(value), -1, _VGG_MAP**2).swapaxes(1, 2).reshape(value.shape)
        if value.ndim > 1:
            value = np.moveaxis(value, (1, 0), (-2, -1))
        if value.ndim == 4 and self.mirrored:
            value = value[::-1, ::-1]
        variable.assign(value.reshape(variable.shape))
        self.variables[name], self._shapes[name] = variable, value.shape


def native_model(job: Job) -> Native:
    """In float16 it is under Keras's mixed policy."""
    origin = job.network.origin
    assert origin is not None
    if reason := keras_forms.lacking(origin):
        raise UnavailableError(reason)
    assert origin.manifest is not None
    use_keras_defaults()
    use_precision(job)
    channels, *size = job.network.signature.inputs[0].shape[1:]
    shape = (*size, channels)
    if keras_forms.is_resnet(origin.manifest):
        layers, state = torch_layers.read(origin)
        builder = _ResNet(layers)
        native = Native(builder.build(shape), "a ResNet of Keras layers")
        _copy(native, [(layer, builder.made[layer.name]) for layer in layers], state)
        return native

    name = keras_forms.application(origin.manifest)
    assert name is not None
    native = Native(_application(name, shape), f"Keras's {name}")
    native.mirrored = name in _MIRRORED and not any(axis % _MIRRORED_STRIDE for axis in size)
    if native.mirrored or name in _SAME or (name in _VGGS and tuple(size) == _VGG_SIZE):
        layers, state = torch_layers.read(origin)
        native.flattening = "classifier.0.weight" if name in _VGGS else None
        weighted = [layer for layer in native.model.layers if layer.weights]
        _copy(native, list(zip(layers, weighted, strict=True)), state)
    else:
        seed_weights(native.model, shape)
        native.note = (
            f"{native.title} differs from ours in its details. "
            "It has weights of its own, and is checked against Keras's eager outputs."
        )
    return native


def use_precision(job: Job) -> None:
    """For the layers that this thread makes from now on."""
    keras.config.set_dtype_policy("mixed_float16" if job.precision == "float16" else "float32")


def _application(name: str, shape: Sequence[int]) -> Any:
    keras.utils.set_random_seed(0)
    options = {"weights": None, "input_shape": tuple(shape), "classifier_activation": None}
    try:
        model = getattr(keras.applications, name)(**options)
    except ValueError as error:
        raise UnavailableError(f"Keras's {name} cannot take this input: {error}") from None
    for layer in model.layers:
        if isinstance(layer, keras.layers.Dropout):
            layer.rate = 0.0
    return model


def _copy(
    native: Native, pairs: Sequence[tuple[Layer, Any]], state: Mapping[str, np.ndarray]
) -> None:
    for layer, twin in pairs:
        if layer.is_norm:
            twin.epsilon = layer.epsilon
        names = [name for part in _NORM_STATE if (name := f"{layer.name}.{part}") in state]
        for name, variable in zip(names, twin.weights, strict=True):
            native.assign(name, variable, state[name])


class _ResNet:
    """Any depth and either kind of block, as the names and shapes of PyTorch's layers give them."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._layers = layers
        self.made: dict[str, Any] = {}

    def build(self, shape: Sequence[int]) -> Any:
        stem, body, head = self._layers[:2], self._layers[2:-1], self._layers[-1]
        image = keras.Input(tuple(shape))
        x = keras.layers.ReLU()(self._convolve(image, *stem))
        if stem[0].stride > 1:  # those for CIFAR's small images have no pool
            x = keras.layers.ZeroPadding2D(1)(x)  # as good as -inf, after a ReLU
            x = keras.layers.MaxPooling2D(3, strides=2)(x)
        for _, block in groupby(body, key=lambda layer: layer.name.split(".")[:2]):
            x = self._block(x, list(block))
        self.made[head.name] = dense = keras.layers.Dense(head.shape[0], kernel_initializer="zeros")
        return keras.Model(image, dense(keras.layers.GlobalAveragePooling2D()(x)))

    def _block(self, x: Any, layers: list[Layer]) -> Any:
        shortcut = x
        if "downsample" in layers[-1].name:
            shortcut, layers = self._convolve(x, *layers[-2:]), layers[:-2]
        for first in range(0, len(layers), 2):
            x = self._convolve(keras.layers.ReLU()(x) if first else x, *layers[first : first + 2])
        if added := x.shape[-1] - shortcut.shape[-1]:  # a shortcut with no weights
            shortcut = keras.ops.pad(shortcut[:, ::2, ::2], [(0, 0)] * 3 + [(0, added)])
        return keras.layers.ReLU()(keras.layers.Add()([x, shortcut]))

    def _convolve(self, x: Any, convolution: Layer, norm: Layer) -> Any:
        filters, _, window, _ = convolution.shape
        if convolution.stride > 1 and window > 1:  # "same" would pad only the end
            x = keras.layers.ZeroPadding2D(window // 2)(x)
        self.made[convolution.name] = keras.layers.Conv2D(
            filters,
            window,
            convolution.stride,
            "valid" if convolution.stride > 1 else "same",
            use_bias=False,
            kernel_initializer="zeros",
        )
        self.made[norm.name] = keras.layers.BatchNormalization()
        return self.made[norm.name](self.made[convolution.name](x))
