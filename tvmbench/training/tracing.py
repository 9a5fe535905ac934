"""Reads a PyTorch export as layers. An operator with no gradient kernel is refused by name."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np
import torch

from tvmbench.integers import ceil_div
from tvmbench.training.layers import Forward, Kind, Layer
from tvmbench.training.method import UntrainableError, filters_last
from tvmbench.workloads import NO_PADDING, Activation, Conv, Pair, Pool

_ACTIVATIONS = {
    "relu": Activation("relu"),
    "relu6": Activation("clip", 0, 6),
    "hardsigmoid": Activation("hard_sigmoid", 1 / 6, 0.5),
    "hardswish": Activation("hard_swish"),
    "sigmoid": Activation("sigmoid"),
    "silu": Activation("silu"),
}
_LARGEST = float(np.finfo(np.float32).max)  # JSON has no infinity


class _UnsupportedError(Exception):
    """Its message qualifies the operator's name."""


def read(program: Any, module: Any) -> tuple[Forward, dict[str, np.ndarray]]:
    """The layers that lead to the export's one output, and copies of the weights that they name."""
    reader = _Reader(program, module)
    (logits,) = program.graph.output_node().args[0]
    needed = {program.graph.output_node()}
    for node in reversed(program.graph.nodes):
        if node in needed:
            needed.update(node.all_input_nodes)
    for node in program.graph.nodes:
        if node in needed and node.op not in ("placeholder", "output"):
            reader.add(node)
    _refuse_changes_through_views(program.graph.nodes, needed)
    inputs = tuple(program.graph_signature.user_inputs)
    forward = Forward(inputs=inputs, layers=tuple(reader.layers), logits=reader.value(logits))
    return forward, reader.weights


def _refuse_changes_through_views(nodes: Sequence[Any], needed: set[Any]) -> None:
    """Layers share no memory, so a later reader of an earlier alias would get the old numbers."""
    aliases: dict[object, list[Any]] = defaultdict(list)
    for node in nodes:
        if isinstance(value := node.meta.get("val"), torch.Tensor):
            earlier = aliases[value.untyped_storage()]
            in_place = hasattr(node.target, "_schema") and node.target._schema.is_mutable
            readers = (user for alias in earlier for user in alias.users if user in needed)
            if in_place and any(node < reader for reader in readers):
                raise _refusal(node, "in place on a view")
            earlier.append(node)


def _refusal(node: Any, detail: object) -> UntrainableError:
    return UntrainableError(f"tvmbench has no gradient kernel for {_name(node)} {detail}".strip())


class _Reader:
    def __init__(self, program: Any, module: Any) -> None:
        self._signature, self._module = program.graph_signature, module
        self._names = {id(t): n for n, t in (*module.named_parameters(), *module.named_buffers())}
        self._values: dict[Any, str] = {}
        self.layers: list[Layer] = []
        self.weights: dict[str, np.ndarray] = {}

    def add(self, node: Any) -> None:
        name = _name(node)
        try:
            if (rule := _RULES.get(name)) is None:
                raise _UnsupportedError
            named = node.normalized_arguments(None, normalize_to_only_use_kwargs=True)
            rule(self, node, name, **named.kwargs)
        except _UnsupportedError as error:
            raise _refusal(node, error) from None

    def value(self, node: Any) -> str:
        """The name of an activation."""
        if node in self._values:
            return self._values[node]
        if not isinstance(node, torch.fx.Node) or node.name not in self._signature.user_inputs:
            raise _UnsupportedError("with a constant or a parameter")
        if node.meta["val"].dtype != torch.float32:
            raise _UnsupportedError(f"of {node.meta['val'].dtype}")
        turned = Layer("channels_last", (node.name,), f"{node.name}:last", _matrix(node))
        self.layers.append(turned)
        return self._values.setdefault(node, turned.output)

    def weight(self, node: Any) -> str:
        if node is None:
            raise _UnsupportedError("without parameters or running statistics")
        if path := self._signature.inputs_to_parameters.get(node.name):
            tensor = self._module.get_parameter(path.removeprefix("inner."))
        elif path := self._signature.inputs_to_buffers.get(node.name):
            tensor = self._module.get_buffer(path.removeprefix("inner."))
        else:
            raise _UnsupportedError("with weights that are computed")
        name: str = self._names[id(tensor)]
        self.weights[name] = filters_last(tensor.detach().numpy()).copy()
        return name

    def emit(self, kind: Kind, node: Any, inputs: Sequence[str], **more: Any) -> None:
        self._values[node] = f"{node.name}:value"
        self.layers.append(Layer(kind, tuple(inputs), self._values[node], _matrix(node), **more))

    def same(self, node: Any, _: str, input: Any, **others: Any) -> None:
        if others.get("train") and others["p"]:
            raise _UnsupportedError("in training mode")
        self._values[node] = self.value(input)

    def conv(self, node: Any, name: str, input: Any, weight: Any, bias: Any, **given: Any) -> None:
        filters, channels, *kernel = _shape(weight)
        if name == "linear":
            if len(_shape(input)) != 2:
                raise _UnsupportedError("on more than two axes")
            work = Conv(
                batch=_shape(input)[0], height=1, width=1, channels=channels, filters=filters
            )
        else:
            work = Conv(filters=filters, groups=given["groups"], **_window(input, kernel, given))
            if work.groups > 1 and not work.is_depthwise:
                raise _UnsupportedError("in groups")
        weights = map(self.weight, filter(None, (weight, bias)))
        self.emit("conv", node, [self.value(input), *weights], work=work)

    def batch_norm(self, node: Any, _: str, input: Any, **given: Any) -> None:
        if not given["training"]:
            raise _UnsupportedError("in evaluation mode")
        weights = [self.weight(given[n]) for n in ("weight", "bias", "running_mean", "running_var")]
        numbers = {"epsilon": given["eps"], "momentum": given["momentum"]}
        self.emit("batch_norm", node, [self.value(input), *weights], **numbers)

    def activation(self, node: Any, name: str, input: Any, **given: Any) -> None:
        if name == "hardtanh":
            bounds = np.clip([given["min_val"], given["max_val"]], -_LARGEST, _LARGEST)
            function = Activation("clip", *bounds.tolist())
        elif name == "leaky_relu":
            function = Activation("leaky_relu", given["negative_slope"])
        else:
            function = _ACTIVATIONS[name]
        self.emit("activation", node, [self.value(input)], activation=function)

    def pool(self, node: Any, name: Any, input: Any, **given: Any) -> None:
        if given.get("divisor_override") or _pair(given.get("dilation", 1)) != (1, 1):
            raise _UnsupportedError("with a divisor or a dilation")
        given["stride"] = given["stride"] or given["kernel_size"]
        window = _window(input, given["kernel_size"], given)
        counted = window["padding"] if given.get("count_include_pad") else NO_PADDING
        # With ceil_mode, the last window may reach past the padding.
        axes = _shape(input)[2:], _shape(node)[2:], window["kernel"], window["stride"]
        before = window["padding"][:2]
        after = (
            max((outputs - 1) * step + taps - size - pad, pad)
            for size, outputs, taps, step, pad in zip(*axes, before, strict=True)
        )
        window["padding"] = *before, *after
        work = Pool(op=name, counted_padding=counted, **window)
        self.emit("pool", node, [self.value(input)], work=work)

    def adaptive_pool(self, node: Any, name: str, input: Any, **given: Any) -> None:
        if name == "mean" and sorted(axis % 4 for axis in given.get("dim") or ()) != [2, 3]:
            raise _UnsupportedError("along other axes than an image's last two")
        sizes, outputs = _shape(input)[2:], _shape(node)[2:] or (1, 1)
        if len(sizes) != 2 or any(np.remainder(sizes, outputs)):
            raise _UnsupportedError("with uneven windows")
        if sizes == outputs:
            self.same(node, name, input)
            return
        kernel = np.floor_divide(sizes, outputs).tolist()
        work = Pool(op="avg_pool2d", **_window(input, kernel, {"stride": kernel, "padding": 0}))
        self.emit("pool", node, [self.value(input)], work=work)

    def add_values(self, node: Any, _: str, input: Any, other: Any, alpha: float = 1) -> None:
        names = [self.value(input), self.value(other)]
        if alpha != 1 or _shape(input) != _shape(other):
            raise _UnsupportedError("with broadcasting or a factor")
        self.emit("add", node, names)

    def gate(self, node: Any, _: str, input: Any, other: Any) -> None:
        names = {side: self.value(side) for side in (input, other)}
        factor, image = sorted((input, other), key=_matrix)
        fitting = (*_shape(image)[:2], 1, 1), _shape(image)
        if _shape(node) != _shape(image) or _shape(factor) not in fitting:
            raise _UnsupportedError("with this broadcasting")
        self.emit("gate", node, [names[image], names[factor]])

    def concat(self, node: Any, _: str, tensors: Sequence[Any], dim: int) -> None:
        if dim % len(_shape(node)) != 1:
            raise _UnsupportedError("along another axis than the channels")
        self.emit("concat", node, list(map(self.value, tensors)))

    def subsample(self, node: Any, name: str, input: Any, dim: int, step: int, **ends: Any) -> None:
        """Every few pixels along one axis are a pool's windows of one cell."""
        before, after = _shape(input), _shape(node)
        if before == after:
            self.same(node, name, input)
            return
        if dim % len(before) < 2 or ends["start"] or after[dim] != ceil_div(before[dim], step):
            raise _UnsupportedError("other than of every few pixels")
        stride = (step, 1) if dim % len(before) == 2 else (1, step)
        work = Pool(op="avg_pool2d", **_window(input, (1, 1), {"stride": stride, "padding": 0}))
        self.emit("pool", node, [self.value(input)], work=work)

    def pad(self, node: Any, _: str, input: Any, pad: Sequence[int], **given: Any) -> None:
        if given["mode"] != "constant" or len(pad) != 6 or any(pad[:4]) or min(pad) < 0:
            raise _UnsupportedError("other than of an image's channels")
        rows, names = _matrix(node)[0], [f"{node.name}:{side}" for side in ("before", "after")]
        for name, channels in zip(names, pad[4:], strict=True):
            self.weights[name] = np.full((rows, channels), given["value"] or 0, np.float32)
        parts = [*names[:1] * bool(pad[4]), self.value(input), *names[1:] * bool(pad[5])]
        self.emit("concat", node, parts)

    def reshape(self, node: Any, name: str, input: Any, **_: Any) -> None:
        before, after = _shape(input), _shape(node)
        if before[:2] == after[:2] and _matrix(input) == _matrix(node):
            self.same(node, name, input)
            return
        if after != (before[0], prod(before[1:])):
            raise _UnsupportedError("other than a flattening")
        self.emit("flatten", node, [self.value(input)])


def _name(node: Any) -> str:
    return str(node.target).removeprefix("aten.").partition(".")[0].rstrip("_")


def _shape(node: Any) -> tuple[int, ...]:
    return tuple(node.meta["val"].shape)


def _matrix(node: Any) -> tuple[int, int]:
    shape = _shape(node)
    if len(shape) not in (2, 4):
        raise _UnsupportedError(f"on {len(shape)} axes")
    return prod(shape) // shape[1], shape[1]


def _pair(given: int | Sequence[int]) -> Pair:
    first, second = np.broadcast_to(given, 2).tolist()
    return first, second


def _window(image: Any, kernel: Sequence[int], given: dict[str, Any]) -> dict[str, Any]:
    if len(_shape(image)) != 4:
        raise _UnsupportedError("without a batch axis")
    batch, channels, height, width = _shape(image)
    taps, dilation, padding = _pair(kernel), _pair(given.get("dilation", 1)), given["padding"]
    if isinstance(padding, str):
        totals = [
            gap * (n - 1) * (padding == "same") for n, gap in zip(taps, dilation, strict=True)
        ]
        padding = (*(total // 2 for total in totals), *(total - total // 2 for total in totals))
    else:
        padding = _pair(padding) * 2
    steps = {"stride": _pair(given["stride"]), "dilation": dilation, "padding": padding}
    sizes = {"batch": batch, "height": height, "width": width, "channels": channels}
    return {**sizes, "kernel": taps, **steps}


_RULES: dict[str, Callable[..., None]] = {
    **dict.fromkeys(("conv2d", "linear"), _Reader.conv),
    "batch_norm": _Reader.batch_norm,
    **dict.fromkeys((*_ACTIVATIONS, "hardtanh", "leaky_relu"), _Reader.activation),
    **dict.fromkeys(("max_pool2d", "avg_pool2d"), _Reader.pool),
    **dict.fromkeys(("adaptive_avg_pool2d", "mean"), _Reader.adaptive_pool),
    "add": _Reader.add_values,
    "mul": _Reader.gate,
    "cat": _Reader.concat,
    "slice": _Reader.subsample,
    "pad": _Reader.pad,
    **dict.fromkeys(("flatten", "view", "reshape"), _Reader.reshape),
    **dict.fromkeys(("dropout", "feature_dropout", "contiguous", "clone"), _Reader.same),
}
