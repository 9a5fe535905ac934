"""Workloads as plain TensorIR, from which MetaSchedule derives their search spaces.

A definition knows nothing of a kernel's tail, pitches or offsets, so that one trace serves all the
kernels of a workload. `bind` adds them once the function is scheduled.
"""

import base64
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import log, prod
from typing import Any

import tvm
import tvm_ffi
from tvm import te, tirx

from tvmbench.kernels.activations import activate
from tvmbench.kernels.generated.schedules import as_conv, panel
from tvmbench.kernels.writer import Expr, Writer
from tvmbench.workloads import BatchMatmul, Conv, Dense, Kernel


@dataclass(frozen=True)
class Definition:
    function: Any  # of the inputs, then the constants, then the output
    channel_axes: int = 1  # how many of the output's last axes make up the channels


def freeze(function: Any) -> str:
    """A function with no template, as a `Kernel`'s `source`."""
    return base64.b64encode(zlib.compress(tvm.ir.save_json(function).encode())).decode()


def define(kernel: Kernel) -> Definition:
    work = kernel.work
    if isinstance(work, Conv | Dense):
        return Definition(te.create_prim_func(_convolution(as_conv(work))), channel_axes=2)
    if isinstance(work, BatchMatmul):
        return Definition(te.create_prim_func(_products(work)))
    return Definition(tvm.ir.load_json(zlib.decompress(base64.b64decode(kernel.source)).decode()))


def _convolution(conv: Conv) -> list[Any]:
    width, depth = panel(conv), conv.channels // conv.groups
    panels, (top, left, *_) = conv.filters // width, conv.padding
    image = te.placeholder(conv.input_shapes[0], conv.dtype, "image")
    weights = te.placeholder((panels, *conv.kernel, depth, width), conv.dtype, "weights")
    bias = te.placeholder((panels, width), conv.dtype, "bias")

    def pad(n: Expr, y: Expr, x: Expr, c: Expr) -> Expr:
        y, x = y - top, x - left
        value = image[n, c, y, x] if conv.planar else image[n, y, x, c]
        inside = tirx.all(y >= 0, y < conv.height, x >= 0, x < conv.width)
        zero = tirx.const(0, conv.dtype)
        return tirx.if_then_else(inside, value, zero) if any(conv.padding) else value

    shape = conv.batch, conv.padded_height, conv.padded_width, conv.channels
    padded = te.compute(shape, pad, "padded")
    row, column, channel = (te.reduce_axis((0, size)) for size in (*conv.kernel, depth))

    def convolve(n: Expr, y: Expr, x: Expr, p: Expr, f: Expr) -> Expr:
        group = p * width + f if conv.is_depthwise else p // (panels // conv.groups)
        y = y * conv.stride[0] + row * conv.dilation[0]
        x = x * conv.stride[1] + column * conv.dilation[1]
        cell = padded[n, y, x, channel + (group * depth if conv.groups > 1 else 0)]
        factor = weights[p, row, column, channel, f]
        return te.sum(_wide(cell) * _wide(factor), axis=[row, column, channel])

    sums = te.compute((*conv.output_shape[:3], panels, width), convolve, "sums")
    output = te.compute(sums.shape, lambda *at: sums[at] + _wide(bias[at[3:]]), "output")
    return [image, weights, bias, output]


def _products(work: BatchMatmul) -> list[Any]:
    left, right = (
        te.placeholder(shape, work.dtype, name)
        for shape, name in zip(work.input_shapes, ("left", "right"), strict=True)
    )
    k = te.reduce_axis((0, work.depth))
    sums = te.compute(
        work.output_shape,
        lambda b, i, j: te.sum(_wide(left[b, i, k]) * _wide(right[b, k, j]), axis=k),
        "sums",
    )
    # The output is written once, since it may be where the residual is.
    return [left, right, te.compute(sums.shape, lambda *at: sums[at], "output")]


def _wide(value: Expr) -> Expr:
    return value.astype("float32")


class _Inline(Writer):
    """Writes a single expression, which TVM may still vectorise."""

    def let(self, value: Expr) -> Expr:
        return value

    def exp2(self, value: Expr, bounded: bool = False) -> Expr:
        return tirx.exp(value * log(2))


def bind(scheduled: Any, kernel: Kernel, channel_axes: int) -> Any:
    """The function with a template's parameters: `(*inputs, weights, output)`, all flat."""
    work, (*declared, result) = kernel.work, scheduled.params
    *operands, output = (
        _flat(f"operand{number}", size, work.dtype)
        for number, size in enumerate(kernel.operand_sizes)
    )
    weights = _flat("weights", sum(map(prod, work.constant_shapes)), work.dtype)

    def address(buffer: Any, number: int, axes: int = 1) -> Callable[[Sequence[Expr]], Expr]:
        pitch, offset = kernel.operand_pitches[number], kernel.operand_offsets[number]
        rows, channels = buffer.shape[:-axes], buffer.shape[-axes:]
        return lambda at: _ravel(at[:-axes], rows) * pitch + _ravel(at[-axes:], channels) + offset

    inputs, loads, start = len(work.input_shapes), {}, 0
    for number, buffer in enumerate(declared):
        if number < inputs:
            loads[buffer] = operands[number], address(buffer, number)
        else:
            loads[buffer] = weights, lambda at, b=buffer, s=start: s + _ravel(at, b.shape)  # type: ignore[misc]
            start += prod(map(int, buffer.shape))
    loads[result] = output, address(result, -1, channel_axes)

    def load(node: Any) -> Any:
        if node.source not in loads:
            return node
        flat, locate = loads[node.source]
        return tirx.BufferLoad(flat, [locate(list(node.indices))])

    def store(node: Any) -> Any:
        if not node.buffer.same_as(result):
            return node
        value, at = node.value, list(node.indices)
        if kernel.tail.residual:
            place = address(result, -2, channel_axes)(at)
            value = value + _wide(tirx.BufferLoad(operands[-1], [place]))
        if kernel.tail.activation:
            value = activate(_Inline(), kernel.tail.activation, value)
        return tirx.BufferStore(output, value.astype(work.dtype), [loads[result][1](at)])

    def region(node: Any) -> Any:
        if node.source not in loads:
            return node
        flat = loads[node.source][0]
        return tirx.BufferRegion(flat, [tvm.ir.Range(0, flat.shape[0])])

    rules = [(tvm.ir.TensorLoad, load), (tirx.BufferStore, store), (tvm.ir.TensorRegion, region)]
    body = tvm_ffi.structural_map(scheduled.body, rules)
    return tirx.PrimFunc([*operands, weights, output], body, attrs=scheduled.attrs)


def _flat(name: str, size: int, dtype: str) -> Any:
    if size >= 2**31:
        raise ValueError(f"a trace's 32-bit indices cannot reach {size:,} elements.")
    return tirx.decl_buffer((max(size, 1),), dtype, name, data_alignment=2, layout=None)


def _ravel(indices: Sequence[Expr], shape: Sequence[Expr]) -> Expr:
    place = 0
    for index, size in zip(indices, shape, strict=True):
        place = place * int(size) + index
    return place
