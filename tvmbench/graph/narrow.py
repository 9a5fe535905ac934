"""Makes do without 64-bit integers and without booleans in memory, as WGSL must.

Inputs and outputs keep their bytes, seen as pairs of 32-bit words.
"""

import numpy as np
import onnx_ir as ir

from tvmbench.errors import InputError
from tvmbench.frontends.unsupported import describe
from tvmbench.graph import guards
from tvmbench.graph.editor import Editor, constant, given, is_solid, operator, shape_of

_LONG, _INT, _BOOL = ir.DataType.INT64, ir.DataType.INT32, ir.DataType.BOOL
_SHORT = {ir.DataType[name] for name in ("INT8", "UINT8", "INT16", "UINT16")}
_LIMITS = np.iinfo(np.int32)
_NEEDS_BOOLEANS = ("And", "Not", "Or", "Xor")
_MAKES_BOOLEANS = (
    "Cast",
    "Equal",
    "Greater",
    "GreaterOrEqual",
    "IsInf",
    "IsNaN",
    "Less",
    "LessOrEqual",
)


def use_32_bits(graph: ir.Graph) -> None:
    _refuse_the_rest(graph)
    graph.append(end := ir.node("Identity", [], num_outputs=0))
    promised = [value.dtype for value in graph.outputs]
    start = Editor(graph[0])
    for position, value in enumerate(list(graph.inputs)):
        if value.dtype == _LONG:
            graph.inputs[position] = _low_words(start, value)
    for value in list(graph.initializers.values()):
        if value.dtype in (_LONG, _BOOL) and (array := constant(value)) is not None:
            narrowed = np.clip(array.astype(np.int64), _LIMITS.min, _LIMITS.max)
            value.replace_all_uses_with(
                start.constant(narrowed, np.int32), replace_graph_outputs=True
            )
    for node in list(graph):
        if operator(node) and node is not end and all(map(is_solid, node.outputs)):
            _narrow(node)
    for position, dtype in enumerate(promised):
        if dtype == _LONG:
            graph.outputs[position] = _as_words(Editor(end), graph.outputs[position])
    graph.remove(end)


def _refuse_the_rest(graph: ir.Graph) -> None:
    """TVM would write them into WGSL, which only the device's driver then rejects."""
    lacking = [
        f"{side} of type {value.dtype.numpy()}"
        for side, values in (("an input", graph.inputs), ("an output", graph.outputs))
        for value in values
        if value.dtype and value.dtype in (_BOOL, *_SHORT)
    ]
    lacking += [
        describe(node)
        for node in graph
        if operator(node) in ("ArgMax", "ArgMin") or any(v.dtype in _SHORT for v in node.outputs)
    ]
    if lacking:
        raise InputError(
            f"This target cannot take {lacking[0]}: WGSL stores no booleans, and its integers "
            "all have 32 bits.\nTry --target cpu."
        )


def _low_words(edit: Editor, value: ir.Value) -> ir.Value:
    """Returns the new input, having given the old one's readers its low words."""
    shape = shape_of(value)
    words = ir.val(f"{value.name}:words", _INT, (*shape, 2))
    low, high = (
        edit.reshape(edit.slice(words, len(shape), range(i, i + 1)), shape) for i in (0, 1)
    )
    value.replace_all_uses_with(low, replace_graph_outputs=True)
    too_large = edit.apply("Not", edit.compare("Equal", high, _sign_word(edit, low)))
    guards.forbid(edit, too_large, f"On this target, the input {value.name!r} must fit in 32 bits.")
    return words


def _as_words(edit: Editor, value: ir.Value) -> ir.Value:
    shape = shape_of(value)
    low = edit.reshape(value, (*shape, 1))
    return edit.add("Concat", [low, _sign_word(edit, low)], (*shape, 2), {"axis": len(shape)})


def _sign_word(edit: Editor, low: ir.Value) -> ir.Value:
    return edit.apply("Mul", edit.cast(edit.compare("Less", low, 0), _INT), -1)


def _narrow(node: ir.Node) -> None:
    """A boolean only passes between a cast and its maker or reader, which Relax fuses."""
    edit, name = Editor(node), node.op_type
    for position, value in enumerate(given(node)):
        if name in _NEEDS_BOOLEANS or (name == "Where" and position == 0):
            if constant(value) is not None:  # Relax does not fold through a reshape of ours
                value = edit.add(
                    "Reshape", [value, edit.integers(*shape_of(value))], shape_of(value)
                )
            node.replace_input_with(position, edit.cast(value, _BOOL))
    for output in node.outputs:
        if output.dtype == _BOOL and name in _NEEDS_BOOLEANS + _MAKES_BOOLEANS:
            made = edit.add(name, node.inputs, shape_of(output), node.attributes, dtype=_BOOL)
            edit.replace(edit.cast(made, _INT))
        elif output.dtype in (_LONG, _BOOL):
            output.dtype = _INT
            if name == "Cast":
                node.attributes["to"] = ir.AttrInt64("to", int(_INT))
