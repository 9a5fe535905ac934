"""Puts template calls into the graph, and lets transposes and reshapes go as far as they can.

Neither moves data here: each only changes a view. An operator then works in the order that its
input has in memory, if it can, so images stay channels-last from one convolution to the next, and
attention reads its heads where the projections left them.
"""

from collections.abc import Callable
from itertools import accumulate, groupby, pairwise
from math import prod

import numpy as np
import onnx_ir as ir

from tvmbench.frontends.onnx_inputs import RESHAPES
from tvmbench.graph import calls
from tvmbench.graph.copies import Views
from tvmbench.graph.editor import (
    DOMAIN,
    Editor,
    constant,
    float_shape,
    given,
    is_solid,
    operand,
    operator,
    resize,
    shape_of,
)
from tvmbench.graph.placement import place_call, place_reduction
from tvmbench.graph.views import Frame, View

_ELEMENTWISE = """
    Abs Add And Cast Ceil Clip Cos Div Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual
    HardSigmoid HardSwish IsNaN LeakyRelu Less LessOrEqual Log Max Mean Min Mish Mul Neg Not Or Pow
    Reciprocal Relu Round Selu Sigmoid Sign Sin Softplus Softsign Sqrt Sub Sum Tanh Where
"""
_REDUCTIONS = ("ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum")

Results = list[View] | None  # None leaves the node as it is


def lay_out(graph: ir.Graph) -> None:
    """The nodes that it replaces stay behind, unused."""
    views = Views()
    graph.append(end := ir.node("Outputs", list(graph.outputs), domain=DOMAIN, num_outputs=0))
    for node in list(graph):
        views.edit = Editor(node)
        if results := _rewrite(node, views):
            for value, view in zip(node.outputs, results, strict=False):
                views[value] = view
            continue
        for position, each in enumerate(node.inputs):
            if each is not None and each in views:
                node.replace_input_with(position, views.tensor(views[each]))
    graph.outputs[:] = given(end)
    graph.remove(end, safe=True)


def _rewrite(node: ir.Node, views: Views) -> Results:
    if match := calls.match(node):
        return [place_call(match, given(node), views)]
    rule = _RULES.get(operator(node))
    return rule(node, views) if rule and all(map(is_solid, [*given(node), *node.outputs])) else None


def _reshape(node: ir.Node, views: Views) -> Results:
    return [views[given(node)[0]]]


def _transpose(node: ir.Node, views: Views) -> Results:
    view = views[given(node)[0]]
    order = node.attributes.get_ints("perm", range(len(view.shape))[::-1])
    return [views.transpose(view, order)]


def _elementwise(node: ir.Node, views: Views) -> Results:
    output, shape = node.outputs[0], shape_of(node.outputs[0])
    operands = {
        value: views[value].reshape((*[1] * (len(shape) - len(shape_of(value))), *shape_of(value)))
        for value in given(node)
        if shape_of(value)
    }
    if not operands:
        return None
    leader = views.leader(list(operands.values()))
    frame = Frame.of(leader).fit(shape)
    entered = {value: views.enter(view, frame) for value, view in operands.items()}
    width = (1, *shape_of(leader.base))[-1]
    full, *shapes = _flattened([frame.sizes, *(view.shape for view in entered.values())], width)
    flat = {v: views.tensor(entered[v], s) for v, s in zip(entered, shapes, strict=True)}
    inputs = [each and (flat.get(each) or views.tensor(views[each])) for each in node.inputs]
    result = views.edit.add(node.op_type, inputs, full, node.attributes, dtype=output.dtype)
    return [frame.leave(result)]


def _flattened(shapes: list[tuple[int, ...]], width: int) -> list[tuple[int, ...]]:
    """Shapes that broadcast to the first, with as few axes as keep its rows of `width` apart.

    A template's result is such a matrix, so what follows it needs no reshape and can be fused.
    """
    axes = [sizes for sizes in zip(*shapes, strict=True) if sizes[0] > 1]
    alike = groupby(axes, key=lambda sizes: [size > 1 for size in sizes])
    merged = [np.prod(list(group), axis=0) for _, group in alike]
    *outer, last = merged or [np.ones(len(shapes), int)]
    if last[0] % width == 0 and not (outer and width in (1, last[0])):
        outer, last = [*outer, np.maximum(np.floor_divide(last, width), 1)], np.minimum(last, width)
    return list(map(tuple, np.transpose([*outer, last]).tolist()))


def _concat(node: ir.Node, views: Views) -> Results:
    parts, shape = [views[value] for value in given(node)], shape_of(node.outputs[0])
    if len(parts) == 1:
        return parts
    axis = node.attributes.get_int("axis", 0) % len(shape)
    frame = Frame.of(views.leader(parts)).whole(axis, shape[axis])
    outer, size, inner = frame.around(axis)
    entered = [(views.enter(p, frame.whole(axis, p.shape[axis])), p.shape[axis]) for p in parts]
    if inner == 1 and float_shape(node.outputs[0]):
        inputs = [views.rows(view, own) for view, own in entered]
        return [frame.leave(views.edit.add(calls.JOIN, inputs, (outer, size), domain=DOMAIN))]
    inputs = [views.tensor(view, (outer, own, inner)) for view, own in entered]
    return [frame.leave(views.edit.add("Concat", inputs, (outer, size, inner), {"axis": 1}))]


def _slice(node: ir.Node, views: Views) -> Results:
    view, arrays = views[given(node)[0]], [constant(operand(node, i)) for i in range(1, 5)]
    if any(constant(value) is None for value in given(node)[1:]):
        return None
    starts, stops, axes, steps = (None if each is None else each.tolist() for each in arrays)
    assert starts is not None and stops is not None
    if min(steps or [1]) < 0:
        return None
    bounds = map(slice, starts, stops, steps or [1] * len(starts))
    for axis, picked in zip(axes or range(len(starts)), bounds, strict=True):
        view = _pick(view, axis, picked, views)
    return [view]


def _split(node: ir.Node, views: Views) -> Results:
    view, axis = views[given(node)[0]], node.attributes.get_int("axis", 0)
    ends = accumulate((shape_of(output)[axis] for output in node.outputs), initial=0)
    return [_pick(view, axis, slice(*bounds), views) for bounds in pairwise(ends)]


def _pick(view: View, axis: int, bounds: slice, views: Views) -> View:
    axis %= len(view.shape)
    picked, frame = range(view.shape[axis])[bounds], Frame.of(view).whole(axis)
    if len(picked) == view.shape[axis]:
        return view
    (outer, size, inner), entered = frame.around(axis), views.enter(view, frame)
    if picked.step == 1:  # some columns of a matrix, which a template may read in place
        shape, along = (outer, size * inner), range(picked.start * inner, picked.stop * inner)
    else:
        shape, along = (outer, size, inner), picked  # type: ignore[assignment]
    result = views.edit.slice(views.tensor(entered, shape), 1, along)
    return frame.whole(axis, len(picked)).leave(result)


def _gather(node: ir.Node, views: Views) -> Results:
    table, indices = given(node)
    view, known = views[table], constant(indices)
    if known is None or constant(table) is not None:
        return None
    axis = node.attributes.get_int("axis", 0) % len(view.shape)
    known = known.ravel() % view.shape[axis]
    if not shape_of(indices):
        return [_pick(view, axis, slice(int(known[0]), int(known[0]) + 1), views)]
    frame = Frame.of(view).whole(axis)
    source = views.tensor(views.enter(view, frame), frame.around(axis))
    inputs = [source, views.edit.constant(known, np.int32)]
    result = views.edit.add("Gather", inputs, resize(shape_of(source), 1, known.size), {"axis": 1})
    return [frame.whole(axis, known.size).leave(result)]


def _pad(node: ir.Node, views: Views) -> Results:
    view, pads, filler = views[given(node)[0]], constant(node.inputs[1]), operand(node, 2)
    if pads is None or operand(node, 3) is not None or view.is_plain:
        return None
    frame, ends = Frame.of(view), pads.reshape(2, -1)
    for axis in np.flatnonzero(ends.any(axis=0)).tolist():
        frame = frame.whole(axis)
    moved = views.edit.constant(ends[:, [piece.axis for piece in frame.pieces]].ravel())
    inputs = [views.tensor(views.enter(view, frame)), moved, filler and views.tensor(views[filler])]
    frame = frame.fit(shape_of(node.outputs[0]))
    return [frame.leave(views.edit.add("Pad", inputs, frame.sizes, node.attributes))]


def _reduce(node: ir.Node, views: Views) -> Results:
    view = views[given(node)[0]]
    axes = calls.reduced_axes(node, len(view.shape))
    if axes is None or prod(view.shape) == prod(shape_of(node.outputs[0])):
        return None
    return [place_reduction(node, view, axes, views)]


_RULES: dict[str | None, Callable[[ir.Node, Views], Results]] = {
    **dict.fromkeys(RESHAPES, _reshape),
    **dict.fromkeys(_ELEMENTWISE.split(), _elementwise),
    **dict.fromkeys(_REDUCTIONS, _reduce),
    "Concat": _concat,
    "Gather": _gather,
    "Pad": _pad,
    "Slice": _slice,
    "Split": _split,
    "Transpose": _transpose,
}
