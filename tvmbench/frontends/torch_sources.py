"""Opens each kind of PyTorch source as a module that takes tensors in order."""

import difflib
import random
import runpy
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from inspect import signature
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from tvmbench.errors import InputError
from tvmbench.frontends import architectures, seeding
from tvmbench.frontends.builtin import Manifest
from tvmbench.frontends.inputs import Declared
from tvmbench.frontends.origin import Origin, opening


@dataclass(frozen=True)
class Opened:
    module: Any
    call: Callable[..., Any]  # the module, on its inputs in order
    declared: Sequence[Declared] | None = None
    examples: Sequence[Any] | None = None  # tensors that the source brought along


def open_source(origin: Origin) -> Opened:
    """In evaluation mode, and with the same weights every time."""
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)
    with opening(origin):
        return _OPENERS[origin.kind](origin)


def with_examples(module: Any, examples: Any) -> Opened:
    """`examples` is one tensor or array, a sequence of them, or a mapping to pass by keyword."""
    if isinstance(examples, Mapping):
        names, values = list(examples), list(examples.values())
    else:
        values = list(examples) if isinstance(examples, list | tuple) else [examples]
        names = _parameter_names(module, len(values))
    if not all(isinstance(value, torch.Tensor | np.ndarray) for value in values):
        raise InputError("Example inputs must be tensors or NumPy arrays.")
    tensors = list(map(_as_tensor, values))
    declared = [_free(name, t.shape, dtype_name(t)) for name, t in zip(names, tensors, strict=True)]
    call = by_keyword(module, names) if isinstance(examples, Mapping) else module
    return Opened(module, call, declared, tensors)


def by_keyword(module: Any, names: Sequence[str]) -> Callable[..., Any]:
    return lambda *tensors: module(**dict(zip(names, tensors, strict=True)))


def named_tensors(result: Any) -> dict[str, Any]:
    """The tensors in whatever a module returns, named by their keys where they have any."""
    leaves = [(p, t) for p, t in pytree.tree_flatten_with_path(result)[0] if torch.is_tensor(t)]
    named = {}
    for path, tensor in leaves:
        parts = [str(getattr(p, "key", getattr(p, "name", getattr(p, "idx", "")))) for p in path]
        if not parts or parts[0].isdigit():
            parts = ["output", *parts] if len(leaves) > 1 else ["output"]
        named["_".join(parts)] = tensor
    return named


def dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def build(manifest: Manifest, pretrained: bool = False) -> Any:
    torch.manual_seed(0)
    if manifest.library == "timm":
        import timm

        module = timm.create_model(manifest.model, pretrained=pretrained, **manifest.options)
    elif manifest.library == "tvmbench":
        module = getattr(architectures, manifest.model)()
        if pretrained:
            if not hasattr(module, "load_trained"):
                raise InputError(f"There are no trained weights for {manifest.name}.")
            module.load_trained()
    else:
        import torchvision

        # The options only shape the training of a network, and trained weights bring their own.
        options = {"weights": "DEFAULT"} if pretrained else {"weights": None, **manifest.options}
        module = torchvision.models.get_model(manifest.model, **options)
    if not pretrained:
        seeding.seed(module, manifest.input)
    return module.eval().requires_grad_(False)


def _builtin(origin: Origin) -> Opened:
    assert origin.manifest is not None
    module, shape = build(origin.manifest, origin.pretrained), origin.manifest.input
    if origin.manifest.tokens:
        names = signature(module.forward).parameters
        return Opened(module, module, [_free(name, (1, *shape), "int64") for name in names])
    return _image_model(module, shape)


def _timm(origin: Origin) -> Opened:
    import timm

    if not timm.is_model(origin.member):
        close = difflib.get_close_matches(origin.member, timm.list_models(), n=3)
        guess = f" Did you mean {' or '.join(close)}?" if close else ""
        raise InputError(f"timm has no model {origin.member!r}.{guess}")
    module = timm.create_model(origin.member, pretrained=origin.pretrained)
    shape = module.pretrained_cfg["input_size"]
    if not origin.pretrained:
        seeding.seed(module, shape)
    return _image_model(module.eval(), shape)


def _transformers(origin: Origin) -> Opened:
    from tvmbench.frontends.transformers import load

    module, declared = load(origin)
    return Opened(module, by_keyword(module, [each.name for each in declared]), declared)


def _factory(origin: Origin) -> Opened:
    assert origin.path is not None
    sys.path.insert(0, str(origin.path.parent))  # as if the file were run
    names = runpy.run_path(str(origin.path), run_name=origin.path.stem)
    if not callable(names.get(origin.member)):
        raise InputError(f"{origin.path.name} has no function or class {origin.member!r}.")
    made = names[origin.member]()
    module, examples = made if isinstance(made, tuple) and len(made) == 2 else (made, None)
    if not isinstance(module, torch.nn.Module):
        raise InputError(
            f"{origin.name} returns a {type(module).__name__}. "
            "It must return an nn.Module, or one and its example inputs."
        )
    module.eval()
    return Opened(module, module) if examples is None else with_examples(module, examples)


def _exported(origin: Origin) -> Opened:
    assert origin.path is not None
    with origin.path.open("rb") as file:  # by its name, it would have to end in .pt2
        program = torch.export.load(file)
    module, (tensors, structure) = program.module(), pytree.tree_flatten(program.example_inputs)
    positions = [i for i, value in enumerate(tensors) if torch.is_tensor(value)]
    names = [name for name in program.graph_signature.user_inputs if isinstance(name, str)]
    traced = {node.name: node.meta.get("val") for node in program.graph.nodes}

    def declare(node: str, name: str, example: Any) -> Declared:
        axes = (axis if isinstance(axis, int) else None for axis in traced[node].shape)
        return Declared(name, dtype_name(example), tuple(axes), tuple(example.shape))

    def call(*given: Any) -> Any:
        leaves = dict(enumerate(tensors)) | dict(zip(positions, given, strict=True))
        arguments, keywords = pytree.tree_unflatten(leaves.values(), structure)
        return module(*arguments, **keywords)

    examples = [tensors[i] for i in positions]
    return Opened(
        module, call, list(map(declare, names, origin.input_names or names, examples)), examples
    )


def _torchscript(origin: Origin) -> Opened:
    """PyTorch 2.16 still reads these files, though `torch.jit.load` is gone."""
    module = torch.jit._serialization.load(origin.path, map_location="cpu").eval()
    return Opened(module, module)


def _image_model(module: Any, sample_shape: Sequence[int]) -> Opened:
    axes = (None, sample_shape[0], *[None] * (len(sample_shape) - 1))
    return Opened(module, module, [Declared("input", "float32", axes, (1, *sample_shape))])


def _free(name: str, shape: Sequence[int], dtype: str) -> Declared:
    return Declared(name, dtype, (None,) * len(shape), tuple(shape))


def _as_tensor(value: Any) -> Any:
    if isinstance(value, np.ndarray):  # whose default is float64
        value = torch.tensor(value, dtype=torch.float32 if value.dtype == np.float64 else None)
    return value.detach()


def _parameter_names(module: Any, count: int) -> list[str]:
    parameters = signature(module.forward).parameters.values()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return names[:count] + [f"input_{i}" for i in range(len(names), count)]


_OPENERS: dict[str, Callable[[Origin], Opened]] = {
    "builtin": _builtin,
    "timm": _timm,
    "hf": _transformers,
    "factory": _factory,
    "pt2": _exported,
    "torchscript": _torchscript,
}
