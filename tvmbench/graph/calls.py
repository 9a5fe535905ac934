"""Recognises the ONNX nodes that a template can run."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
import onnx_ir as ir

from tvmbench.workloads import (
    NO_PADDING,
    BatchMatmul,
    Conv,
    Dense,
    Kernel,
    Pool,
    Scale,
    Windowed,
    Workload,
)

DOMAIN = "tvmbench"
CALL, JOIN = "Call", "Join"  # a template's kernel, and a concatenation along the last axis


@dataclass(frozen=True)
class Call:
    kernel: Kernel
    constants: tuple[np.ndarray, ...] = ()


@dataclass(frozen=True)
class Match:
    work: Workload
    inputs: int = 1  # how many of the node's inputs arrive at run time
    constants: tuple[np.ndarray, ...] = ()


def call_of(node: ir.Node | None) -> Call | None:
    return None if node is None else node.meta.get(CALL)


def constant(value: ir.Value | None) -> np.ndarray | None:
    return None if value is None or value.const_value is None else value.const_value.numpy()


def float_shape(value: ir.Value | None) -> tuple[int, ...] | None:
    """The shape of a float32 tensor that is static and not empty."""
    if value is None or value.dtype != ir.DataType.FLOAT or not value.shape:
        return None
    return value.shape.numpy() if value.shape.is_static() and all(value.shape) else None


def match(node: ir.Node) -> Match | None:
    """The workload that `node` is, given that its images are channels-last."""
    matcher = _MATCHERS.get(node.op_type)
    if matcher is None or node.domain or any(_is_used(extra) for extra in node.outputs[1:]):
        return None
    shape, out_shape = float_shape(node.inputs[0]), float_shape(node.outputs[0])
    return matcher(node, shape, out_shape) if shape and out_shape else None


def reduced_axes(node: ir.Node, rank: int) -> list[int] | None:
    given = constant(node.inputs[1]) if len(node.inputs) > 1 else node.attributes.get_ints("axes")
    return None if given is None or not len(given) else sorted(int(axis) % rank for axis in given)


def _is_used(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


def _constants(node: ir.Node, count: int) -> list[np.ndarray] | None:
    """The inputs after the first, with a zero for each that is absent; None unless all constant."""
    values = [*node.inputs[1:], *[None] * count][:count]
    arrays = [np.zeros((), np.float32) if value is None else constant(value) for value in values]
    return None if any(array is None for array in arrays) else arrays  # type: ignore[return-value]


def _window(node: ir.Node, shape: tuple[int, ...], kernel: tuple[int, ...]) -> dict[str, Any]:
    batch, channels, height, width = shape
    stride = tuple(node.attributes.get_ints("strides", (1, 1)))
    dilation = tuple(node.attributes.get_ints("dilations", (1, 1)))
    padding = tuple(node.attributes.get_ints("pads", NO_PADDING))
    automatic = node.attributes.get_string("auto_pad", "NOTSET")
    if automatic.startswith("SAME"):
        totals = [
            max((size - 1) // step * step + (taps - 1) * gap + 1 - size, 0)
            for size, step, taps, gap in zip(shape[2:], stride, kernel, dilation, strict=True)
        ]
        less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
        padding = (*less, *more) if automatic == "SAME_UPPER" else (*more, *less)
    elif automatic == "VALID":
        padding = NO_PADDING
    image = {"batch": batch, "height": height, "width": width, "channels": channels}
    return {**image, "kernel": kernel, "stride": stride, "dilation": dilation, "padding": padding}


def _conv(node: ir.Node, shape: tuple[int, ...], out_shape: tuple[int, ...]) -> Match | None:
    constants = _constants(node, 2)
    if len(shape) != 4 or constants is None:
        return None
    weights, bias = constants
    filters, groups = len(weights), node.attributes.get_int("group", 1)
    work = Conv(filters=filters, groups=groups, **_window(node, shape, weights.shape[2:]))
    return Match(work, constants=(weights, np.broadcast_to(bias, filters)))


def _pool(node: ir.Node, shape: tuple[int, ...], out_shape: tuple[int, ...]) -> Match | None:
    if len(shape) != 4:
        return None
    if node.op_type.startswith("Reduce") and reduced_axes(node, 4) != [2, 3]:
        return None
    window = _window(node, shape, tuple(node.attributes.get_ints("kernel_shape", shape[2:])))
    counted = window["padding"] if node.attributes.get_int("count_include_pad") else NO_PADDING
    op: Any = "max_pool2d" if "Max" in node.op_type else "avg_pool2d"
    work = Pool(op=op, counted_padding=counted, **window)
    if node.attributes.get_int("ceil_mode"):
        top, left, bottom, right = work.padding
        below, beside = (_overhang(work, axis, out_shape[2 + axis]) for axis in (0, 1))
        work = replace(work, padding=(top, left, bottom + below, right + beside))
    return Match(work)


def _overhang(work: Windowed, axis: int, outputs: int) -> int:
    """How far the last of `outputs` windows reaches past the padding."""
    end = (outputs - 1) * work.stride[axis] + (work.kernel[axis] - 1) * work.dilation[axis] + 1
    return max(end - (work.padded_height, work.padded_width)[axis], 0)


def _gemm(node: ir.Node, shape: tuple[int, ...], out_shape: tuple[int, ...]) -> Match | None:
    constants, attributes = _constants(node, 2), node.attributes
    if constants is None or attributes.get_int("transA") or prod(constants[1].shape[:-1]) > 1:
        return None
    weights, bias = constants
    weights = weights if attributes.get_int("transB") else weights.T
    if (alpha := attributes.get_float("alpha", 1.0)) != 1:
        weights = weights * alpha
    bias = np.broadcast_to(bias.ravel() * attributes.get_float("beta", 1.0), len(weights))
    return Match(Dense(rows=shape[0], depth=shape[1], columns=len(weights)), 1, (weights, bias))


def _matmul(node: ir.Node, shape: tuple[int, ...], out_shape: tuple[int, ...]) -> Match | None:
    right, weights = float_shape(node.inputs[1]), constant(node.inputs[1])
    if right is None or len(right) < 2:
        return None
    rows, (depth, columns) = prod(shape[:-1]), right[-2:]
    if weights is not None and len(right) == 2:
        bias = np.zeros(columns, np.float32)
        return Match(Dense(rows=rows, depth=depth, columns=columns), 1, (weights.T, bias))
    batch = prod(right[:-2])
    if batch > 1 and shape[:-2] != right[:-2]:
        return None
    return Match(BatchMatmul(batch=batch, rows=rows // batch, depth=depth, columns=columns), 2)


def _batch_norm(node: ir.Node, shape: tuple[int, ...], out_shape: tuple[int, ...]) -> Match | None:
    constants = _constants(node, 4)
    if len(shape) not in (2, 4) or constants is None or node.attributes.get_int("training_mode"):
        return None
    gamma, beta, mean, variance = (array.astype(np.float64) for array in constants)
    factor = gamma / np.sqrt(variance + node.attributes.get_float("epsilon", 1e-5))
    work = Scale(rows=prod(shape) // shape[1], channels=shape[1])
    return Match(work, 1, (factor.astype(np.float32), (beta - mean * factor).astype(np.float32)))


_POOLS = ("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool", "ReduceMean", "ReduceMax")
_MATCHERS: dict[str, Callable[[ir.Node, tuple[int, ...], tuple[int, ...]], Match | None]] = {
    "Conv": _conv,
    "Gemm": _gemm,
    "MatMul": _matmul,
    "BatchNormalization": _batch_norm,
    **dict.fromkeys(_POOLS, _pool),
}
