"""Restates operators in terms of those that have templates, or that follow any layout."""

from collections.abc import Callable
from math import prod

import numpy as np
import onnx_ir as ir

from tvmbench.graph import calls, resizing, transposed, windows
from tvmbench.graph.editor import (
    Editor,
    constant,
    float_shape,
    given,
    has_more_outputs,
    is_solid,
    operator,
    resize,
    shape_of,
    sole_reader,
)
from tvmbench.workloads import NO_PADDING, Conv, Pool


def simplify(graph: ir.Graph) -> None:
    """What a rule makes is offered to the rules again."""
    waiting = list(graph)
    while waiting:
        node = waiting.pop()
        rule = _RULES.get(operator(node))
        if not (rule and float_shape(node.inputs[0]) and float_shape(node.outputs[0])):
            continue
        if has_more_outputs(node) or not all(
            is_solid(value) or constant(value) is not None for value in given(node)
        ):
            continue
        edit = Editor(node)
        if (result := rule(edit)) is not None:
            edit.replace(result)
            waiting += edit.added


def _depth_to_space(edit: Editor) -> ir.Value:
    x, attributes = given(edit.node)[0], edit.node.attributes
    (batch, channels, *size), block = shape_of(x), attributes.get_int("blocksize", 1)
    if attributes.get_string("mode", "DCR") == "DCR":
        split, order = (block, block, channels // block**2), (0, 3, 4, 1, 5, 2)
    else:
        split, order = (channels // block**2, block, block), (0, 1, 4, 2, 5, 3)
    moved = edit.transpose(edit.reshape(x, (batch, *split, *size)), order)
    return edit.reshape(moved, shape_of(edit.node.outputs[0]))


def _einsum(edit: Editor) -> ir.Value | None:
    """Of two operands, where each axis appears at least twice and in none twice."""
    equation = edit.node.attributes.get_string("equation", "").replace(" ", "")
    sides, arrow, result = equation.partition("->")
    operands = list(zip(sides.split(","), given(edit.node), strict=True))
    if not arrow or "." in equation or len(operands) != 2:
        return None
    (left, _), (right, _) = operands
    sizes = {pair for names, x in operands for pair in zip(names, shape_of(x), strict=True)}
    repeats = any(len(set(names)) < len(names) for names in (left, right))
    if repeats or len(dict(sizes)) < len(sizes) or any(equation.count(a) < 2 for a, _ in sizes):
        return None
    stack, rows, columns = (
        [axis for axis in result if (axis in left, axis in right) == where]
        for where in ((True, True), (True, False), (False, True))
    )
    depth, size = [axis for axis in left if axis not in result], dict(sizes)

    def shape(*groups: list[str]) -> list[int]:
        return [size[axis] for axis in stack] + [prod(map(size.__getitem__, g)) for g in groups]

    def matrices(names: str, x: ir.Value, *groups: list[str]) -> ir.Value:
        order = [names.index(axis) for group in (stack, *groups) for axis in group]
        return edit.reshape(edit.transpose(x, order), shape(*groups))

    factors = [matrices(*operands[0], rows, depth), matrices(*operands[1], depth, columns)]
    names = [*stack, *rows, *columns]
    product = edit.reshape(
        edit.add("MatMul", factors, shape(rows, columns)), [size[a] for a in names]
    )
    return edit.transpose(product, [names.index(axis) for axis in result])


def _gemm(edit: Editor) -> ir.Value | None:
    """One that is no dense layer."""
    node = edit.node
    if calls.match(node):
        return None
    left, right, *addend = given(node)
    sides = [
        edit.transpose(side, (1, 0)) if node.attributes.get_int(name) else side
        for side, name in ((left, "transA"), (right, "transB"))
    ]
    y = edit.add("MatMul", sides, shape_of(node.outputs[0]))
    y = edit.apply("Mul", y, node.attributes.get_float("alpha", 1.0))
    beta = node.attributes.get_float("beta", 1.0)
    return edit.apply("Add", y, edit.apply("Mul", addend[0], beta)) if addend and beta else y


def _matmul(edit: Editor) -> ir.Value | None:
    """One of a vector, or that broadcasts a side."""
    if calls.match(edit.node):
        return None
    (left, right), out_shape = given(edit.node), shape_of(edit.node.outputs[0])
    if len(shape_of(right)) == 1:
        right = edit.reshape(right, (*shape_of(right), 1))
    if len(shape_of(left)) == 1:
        left = edit.reshape(left, (1, *shape_of(left)))
    stack = np.broadcast_shapes(shape_of(left)[:-2], shape_of(right)[:-2])
    if len(shape_of(right)) > 2:
        left, right = (edit.expand(side, (*stack, *shape_of(side)[-2:])) for side in (left, right))
    y = edit.add("MatMul", [left, right], (*stack, shape_of(left)[-2], shape_of(right)[-1]))
    return edit.reshape(y, out_shape)


def _group_norm(edit: Editor) -> ir.Value:
    """Means over each channel are pools. PyTorch makes its groups an instance norm's channels."""
    x, gamma, beta = given(edit.node)
    shape, source = shape_of(x), x.producer()
    batch, groups, channels = *shape[:2], shape[1]
    earlier = float_shape(source.inputs[0]) if source and operator(source) == "Reshape" else None
    if earlier and len(earlier) > 2 and earlier[0] == batch and earlier[1] % channels == 0:
        channels = earlier[1]
    x = edit.reshape(x, (batch, channels, 1, prod(shape) // (batch * channels)))
    members, small = channels // groups, (batch, channels, 1, 1)

    def mean(value: ir.Value) -> ir.Value:
        value = edit.add("GlobalAveragePool", [value], small)
        if members == 1:
            return value
        weights = edit.constant(np.full((channels, members, 1, 1), 1 / members), np.float32)
        return edit.add("Conv", [value, weights], small, {"group": groups})

    def per_channel(value: ir.Value) -> ir.Value:
        repeated = edit.expand(edit.reshape(value, (groups, 1)), (groups, members))
        return edit.reshape(repeated, (channels, 1, 1))

    centre = mean(x)
    deviation = edit.apply("Sub", x, centre)
    variance = mean(edit.apply("Mul", deviation, deviation))
    spread = edit.apply("Add", variance, edit.node.attributes.get_float("epsilon", 1e-5))
    factor = edit.apply(
        "Mul", edit.apply("Reciprocal", edit.apply("Sqrt", spread)), per_channel(gamma)
    )
    # Subtracting again costs less than keeping the deviations.
    y = edit.apply("Mul", edit.apply("Sub", x, centre), factor)
    return edit.reshape(edit.apply("Add", y, per_channel(beta)), shape)


def _prelu(edit: Editor) -> ir.Value:
    x, slope = given(edit.node)
    negative = edit.compare("Less", x, 0)
    return edit.add("Where", [negative, edit.apply("Mul", x, slope), x], shape_of(x), dtype=x.dtype)


def _global_pool(edit: Editor) -> ir.Value | None:
    (x,), out_shape = given(edit.node), shape_of(edit.node.outputs[0])
    if len(out_shape) == 4:
        return None
    line = (*out_shape[:2], 1, prod(shape_of(x)[2:]))
    pooled = edit.add(edit.node.op_type, [edit.reshape(x, line)], resize(line, 3, 1))
    return edit.reshape(pooled, out_shape)


def _pool_first(edit: Editor) -> ir.Value | None:
    """An average moves ahead of a 1x1 convolution, which then has fewer pixels."""
    pool, x, shape = edit.node, given(edit.node)[0], shape_of(edit.node.outputs[0])
    conv = x.producer()
    if not (conv and operator(conv) == "Conv" and sole_reader(x)):
        return None
    first, second = (match and match.work for match in map(calls.match, (conv, pool)))
    if not (isinstance(first, Conv) and first.is_pointwise and isinstance(second, Pool)):
        return None
    if second.counted_padding != NO_PADDING or second.out_pixels >= first.out_pixels:
        return None
    source, *constants = given(conv)
    pooled = edit.add("AveragePool", [source], resize(shape, 1, first.channels), pool.attributes)
    return edit.add("Conv", [pooled, *constants], shape, conv.attributes)


_RULES: dict[str | None, Callable[[Editor], ir.Value | None]] = {
    **dict.fromkeys(("Conv", "MaxPool"), windows.to_image),
    **dict.fromkeys(("GlobalAveragePool", "GlobalMaxPool"), _global_pool),
    "AveragePool": lambda edit: _pool_first(edit) or windows.to_image(edit),
    "ConvTranspose": transposed.untranspose,
    "DepthToSpace": _depth_to_space,
    "Einsum": _einsum,
    "Gemm": _gemm,
    "MatMul": _matmul,
    "InstanceNormalization": _group_norm,
    "PRelu": _prelu,
    "Resize": resizing.separate,
}
