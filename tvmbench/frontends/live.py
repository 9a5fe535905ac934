"""Takes a model that lives in the caller's process, and leaves a file that a worker can open."""

import hashlib
import io
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tvmbench import cache
from tvmbench.errors import InputError, gist
from tvmbench.frontends import inputs
from tvmbench.frontends.network import Shapes
from tvmbench.frontends.origin import Origin
from tvmbench.frontends.versions import version
from tvmbench.progress import Note, Progress, Stage


def capture(model: Any, examples: Any, shapes: Shapes, progress: Progress) -> Origin:
    """The model is not changed. Whoever made it has imported its framework already."""
    torch, keras = sys.modules.get("torch"), sys.modules.get("keras")
    if keras and isinstance(model, keras.Model) and keras.backend.backend() == "tensorflow":
        return _tensorflow(model, model.name, shapes, progress)
    if torch and isinstance(model, torch.nn.Module):
        return _torch(model, examples, shapes, progress)
    if hasattr(model, "get_concrete_function"):
        return _tensorflow(model, getattr(model, "__name__", "function"), shapes, progress)
    raise InputError(
        f"Cannot import a {type(model).__name__}. "
        "Pass a name, a file, an nn.Module, a Keras model or a tf.function."
    )


def store_examples(examples: Any) -> Path:
    """As the file that `--input-data` would name."""
    values = examples if isinstance(examples, list | tuple | Mapping) else [examples]
    named = values if isinstance(values, Mapping) else {f"arr_{i}": x for i, x in enumerate(values)}
    try:
        arrays = {
            n: np.asarray(x.detach().cpu() if hasattr(x, "detach") else x) for n, x in named.items()
        }
    except (TypeError, ValueError) as error:  # bfloat16, or a ragged list
        raise InputError(f"NumPy cannot hold the example inputs: {gist(error)}") from None
    if any(array.dtype.kind not in "fiub" for array in arrays.values()):
        raise InputError("Example inputs must be tensors or NumPy arrays.")
    key = cache.key(
        [(n, a.dtype, a.shape, hashlib.sha256(a.tobytes()).digest()) for n, a in arrays.items()]
    )
    return _stored("inputs.npz", key, lambda path: np.savez(path, allow_pickle=False, **arrays))


def _torch(module: Any, examples: Any, shapes: Shapes, progress: Progress) -> Origin:
    import torch

    from tvmbench.frontends import torch_export, torch_sources

    name = getattr(module, "original_name", type(module).__name__)
    progress(Stage(f"Exporting {name}"))
    if any(
        tensor.device.type != "cpu"
        for tensor in module.state_dict().values()
        if torch.is_tensor(tensor)
    ):
        raise InputError(f"{name} is not on the CPU. Pass module.cpu(), whatever the target.")
    if module.training and any(_trains_differently(layer) for layer in module.modules()):
        progress(Note(f"{name} is in training mode, and is compiled as it runs after eval()."))
    with _evaluating(module):
        if isinstance(module, torch.jit.ScriptModule):
            torch.jit._serialization.save(module, content := io.BytesIO())
            key = hashlib.sha256(content.getvalue()).hexdigest()[:32]
            path = _stored("model.pt", key, lambda path: path.write_bytes(content.getvalue()))
            return Origin("torchscript", name, str(path), path)
        if examples is None:
            examples = inputs.bind(None, shapes).sample()
        opened = torch_sources.with_examples(module, examples)
        tensors = [tensor.cpu() for tensor in opened.examples or ()]
        program = torch_export.trace(opened, tensors, list(torch_export.run(opened, tensors)))
        key = cache.key(torch_export.fingerprint(program), version("torch"))
        path = _stored("model.pt2", key, lambda path: torch.export.save(program, path))
    names = [spec.name for spec in shapes.inputs] or [each.name for each in opened.declared or ()]
    return Origin("pt2", name, str(path), path, input_names=tuple(names))


def _tensorflow(model: Any, name: str, shapes: Shapes, progress: Progress) -> Origin:
    import tensorflow as tf

    from tvmbench.frontends import tensorflow_export, tensorflow_sources

    progress(Stage(f"Exporting {name}"))
    is_function = hasattr(model, "get_concrete_function")
    opened = (tensorflow_sources.of_function if is_function else tensorflow_sources.of_model)(model)
    specs = inputs.bind(opened.declared, shapes, any_name=True).specs
    frozen, outputs = tensorflow_export.freeze(opened, specs, replace(shapes, outputs=()))
    with tf.Graph().as_default() as graph:  # the same, under the user's own names
        given = [tf.compat.v1.placeholder(spec.dtype, spec.shape, spec.name) for spec in specs]
        feeds = {tensor.name: own for tensor, own in zip(frozen.inputs, given, strict=True)}
        fetches = [tensor.name for tensor in frozen.outputs]
        results = tf.import_graph_def(frozen.graph.as_graph_def(), feeds, fetches)
        ends = [tf.identity(*pair).op.name for pair in zip(results, outputs, strict=True)]
    kept = [*ends, *(tensor.op.name for tensor in given)]
    content = tf.compat.v1.graph_util.extract_sub_graph(graph.as_graph_def(), kept)
    data = content.SerializeToString(deterministic=True)
    key = hashlib.sha256(data).hexdigest()[:32]
    path = _stored("model.pb", key, lambda path: path.write_bytes(data))
    return Origin("graph_def", name, str(path), path)


def _stored(file: str, key: str, write: Callable[[Path], object]) -> Path:
    return cache.entry("captured", key, lambda folder: write(folder / file)) / file


def _trains_differently(layer: Any) -> bool:
    return any(word in type(layer).__name__ for word in ("Dropout", "BatchNorm"))


@contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    modes = {layer: layer.training for layer in module.modules()}
    for layer in modes:
        layer.training = False
    try:
        yield
    finally:
        for layer, training in modes.items():
            layer.training = training
