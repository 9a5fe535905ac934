"""Opens each kind of TensorFlow source as a function that takes tensors in order."""

import difflib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tvmbench.errors import InputError
from tvmbench.frontends.inputs import Declared
from tvmbench.frontends.network import Shapes
from tvmbench.frontends.origin import Origin, opening

_CALIBRATION_BATCH = 2
_NO_RESULT = ("Const", "NoOp", "Assert", "Placeholder", "PlaceholderWithDefault")


@dataclass(frozen=True)
class Opened:
    call: Callable[..., Any]
    declared: Sequence[Declared] | None


def open_source(origin: Origin, shapes: Shapes) -> Opened:
    use_keras_defaults()
    with opening(origin):
        return _OPENERS[origin.kind](origin, shapes)


def use_keras_defaults() -> None:
    """The user's `keras.json` would otherwise change our models, and no cache would know."""
    keras.config.set_image_data_format("channels_last")
    keras.config.set_floatx("float32")


def of_model(model: Any) -> Opened:
    """A Keras model, which knows its inputs unless it is a subclass that was never given any."""
    try:
        tensors, structure = model.inputs, getattr(model, "input", None)
    except (AttributeError, ValueError):
        return Opened(lambda *given: model(_one_or_all(given), training=False), None)

    def call(*given: Any) -> Any:
        packed = keras.tree.pack_sequence_as(structure, given) if len(given) > 1 else given[0]
        return model(packed, training=False)

    return Opened(call, [declare(tensor.name, tensor) for tensor in tensors])


def of_function(function: Any) -> Opened:
    specs = getattr(function, "input_signature", None)
    names = [spec.name or f"input_{i}" for i, spec in enumerate(specs or ())]
    return Opened(function, list(map(declare, names, specs)) if specs else None)


def declare(name: str, spec: Any) -> Declared:
    dtype, shape = tf.as_dtype(spec.dtype), tf.TensorShape(spec.shape)
    if np.dtype(dtype.as_numpy_dtype).kind not in "fiub":
        raise InputError(f"The input {name!r} is not a tensor of ordinary numbers.")
    return Declared(name, dtype.name, None if shape.rank is None else tuple(shape))


def named_tensors(result: Any) -> dict[str, Any]:
    if isinstance(result, Mapping):
        return {str(name): tensor for name, tensor in result.items()}
    leaves = tf.nest.flatten(result)
    return {f"output_{i}" if len(leaves) > 1 else "output": t for i, t in enumerate(leaves)}


def _one_or_all(tensors: Sequence[Any]) -> Any:
    return tensors[0] if len(tensors) == 1 else list(tensors)


def _application(origin: Origin, shapes: Shapes) -> Opened:
    known = {name.lower(): name for name in dir(keras.applications) if name[0].isupper()}
    if (name := known.get(origin.member.lower().replace("-", "").replace("_", ""))) is None:
        close = difflib.get_close_matches(origin.member, known.values(), n=3)
        guess = f" Did you mean {' or '.join(close)}?" if close else ""
        raise InputError(f"Keras has no application {origin.member!r}.{guess}")
    keras.utils.set_random_seed(0)
    options: dict[str, Any] = {"weights": "imagenet" if origin.pretrained else None}
    if not origin.pretrained:
        options["classifier_activation"] = None  # a softmax of random scores hides all but one
    if shapes.inputs:
        options["input_shape"] = shapes.inputs[0].shape[1:]
    model = getattr(keras.applications, name)(**options)
    sample_shape = [axis or 224 for axis in model.inputs[0].shape[1:]]
    if not origin.pretrained:
        seed_weights(model, sample_shape)
    declared = Declared("input", "float32", tuple(model.inputs[0].shape), (1, *sample_shape))
    return Opened(of_model(model).call, [declared])


def seed_weights(model: Any, sample_shape: Sequence[int]) -> None:
    """As `seeding` does for PyTorch: weights under which every layer shows in the outputs."""
    rng = np.random.default_rng(0)

    def fill(variable: Any, low: float, high: float) -> None:
        if variable is not None:
            variable.assign(rng.uniform(low, high, variable.shape).astype(np.float32))

    layers = keras.layers
    for layer in model._flatten_layers():
        if isinstance(layer, layers.Conv2D | layers.DepthwiseConv2D | layers.Dense):
            inner = layer.kernel.shape[: -2 if isinstance(layer, layers.DepthwiseConv2D) else -1]
            bound = (6 / np.prod(inner)) ** 0.5
            fill(layer.kernel, -bound, bound)
            fill(layer.bias, -0.1, 0.1)
        elif isinstance(layer, layers.BatchNormalization):
            fill(layer.gamma, 0.5, 1.0)
            fill(layer.beta, 0.25, 1.25)
            layer.momentum = 0.0
    model(rng.standard_normal((_CALIBRATION_BATCH, *sample_shape), np.float32), training=True)


def _keras_file(origin: Origin, shapes: Shapes) -> Opened:
    return of_model(keras.models.load_model(str(origin.path), compile=False))


def _saved_model(origin: Origin, shapes: Shapes) -> Opened:
    loaded = tf.saved_model.load(str(origin.path))
    available = list(loaded.signatures)
    name = origin.member or (available[0] if len(available) == 1 else "serving_default")
    if name not in available:
        remedy = f"Pass --signature with one of {', '.join(available)}." if available else ""
        raise InputError(f"{origin.name} has no signature {name!r}. {remedy}".strip())
    _, specs = loaded.signatures[name].structured_input_signature

    def call(*given: Any) -> Any:  # through `loaded`, which owns the variables
        return loaded.signatures[name](**dict(zip(specs, given, strict=True)))

    return Opened(call, [declare(*pair) for pair in specs.items()])


def _graph_def(origin: Origin, shapes: Shapes) -> Opened:
    """Its inputs are its placeholders, and its outputs the nodes that nothing reads."""
    assert isinstance(origin.path, Path)
    definition = tf.compat.v1.GraphDef.FromString(origin.path.read_bytes())
    if not definition.node:
        raise InputError(f"{origin.name} is not a frozen graph.")
    read = {name.lstrip("^").partition(":")[0] for node in definition.node for name in node.input}
    ends = [n.name for n in definition.node if n.name not in read and n.op not in _NO_RESULT]
    whole = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(definition, name=""), [])
    if unknown := {n.partition(":")[0] for n in shapes.outputs} - {n.name for n in definition.node}:
        raise InputError(f"The graph has no node {min(unknown)!r}. Its last are {', '.join(ends)}.")

    def tensor(name: str) -> Any:
        return whole.graph.get_tensor_by_name(name if ":" in name else f"{name}:0")

    names = [node.name for node in definition.node if node.op == "Placeholder"]
    fetches = {name: tensor(name) for name in shapes.outputs or ends}
    function = whole.prune(list(map(tensor, names)), fetches)
    return Opened(function, [declare(name, tensor(name)) for name in names])


_OPENERS: dict[str, Callable[[Origin, Shapes], Opened]] = {
    "keras": _application,
    "keras_file": _keras_file,
    "saved_model": _saved_model,
    "graph_def": _graph_def,
}
