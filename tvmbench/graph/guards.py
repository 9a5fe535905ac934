"""Keeps kernels from faulting on bad indices and divisors that only arise while the model runs.

The kernel gets a harmless value instead, and an extra output tells the caller to raise an error.
"""

from collections.abc import Mapping, Sequence
from math import inf, prod

import numpy as np
import onnx_ir as ir

from tvmbench.frontends.network import TensorSpec
from tvmbench.frontends.onnx_inputs import keeps_values
from tvmbench.frontends.unsupported import describe
from tvmbench.graph.editor import Editor, constant, given, is_solid, operand, operator, shape_of

_INDEXED = ("Gather", "GatherElements", "ScatterElements", "GatherND", "ScatterND")
_EMBEDDINGS = {0: 2, 1: 4, 8: 3}  # in ONNX Runtime's EmbedLayerNormalization: ids, and their table


def messages(graph: ir.Graph) -> list[str]:
    """What it means if each of the graph's last outputs is not zero."""
    return list(graph.meta.get("guards", ()))


def forbid(edit: Editor, condition: ir.Value, message: str) -> None:
    graph, flags = edit.node.graph, edit.cast(condition, ir.DataType.FLOAT)
    assert graph is not None
    graph.outputs.append(edit.add("ReduceSum", [flags], [1] * len(shape_of(flags))))
    graph.meta["guards"] = [*messages(graph), message]


def add_guards(graph: ir.Graph, specs: Sequence[TensorSpec]) -> None:
    bounds = {value: spec.table_size for value, spec in zip(graph.inputs, specs, strict=True)}
    for node in list(graph):
        name, inputs = operator(node), given(node)
        if not all(map(is_solid, inputs)):
            continue
        if name in _INDEXED:
            sizes = _sizes(node, shape_of(inputs[0]), shape_of(inputs[1]))
            if name != "Gather" or _checked_below(inputs[1], bounds) > np.min(sizes):
                _confine(node, 1, np.negative(sizes), np.subtract(sizes, 1))
        elif node.op_type == "EmbedLayerNormalization":
            for ids, table in _EMBEDDINGS.items():
                if operand(node, ids) is not None:
                    _confine(node, ids, 0, shape_of(node.inputs[table])[0] - 1)
        elif name == "MaxUnpool" and is_solid(node.outputs[0]):
            _confine(node, 1, 0, prod(shape_of(node.outputs[0])) - 1)
        elif name == "RoiAlign":
            _confine(node, 2, 0, shape_of(inputs[0])[0] - 1)
        elif name in ("Div", "Mod") and inputs[1].dtype and inputs[1].dtype.is_integer():
            _avoid_zero(node)


def _checked_below(indices: ir.Value, bounds: Mapping[ir.Value, int | None]) -> float:
    """Token ids are checked on their way in, if the front end could see their table's size."""
    if (node := indices.producer()) and keeps_values(node):
        return _checked_below(given(node)[0], bounds)
    return bounds.get(indices) or inf


def _sizes(node: ir.Node, table: Sequence[int], indices: Sequence[int]) -> Sequence[int] | int:
    if node.op_type.endswith("ND"):
        return table[node.attributes.get_int("batch_dims", 0) :][: indices[-1]]
    return table[node.attributes.get_int("axis", 0)]


def _confine(node: ir.Node, position: int, low: np.ndarray | int, high: np.ndarray | int) -> None:
    edit, indices = Editor(node), node.inputs[position]
    if indices is not None and constant(indices) is None:
        inside = edit.apply("Max", edit.apply("Min", indices, high), low)
        outside = edit.apply("Not", edit.compare("Equal", inside, indices))
        forbid(edit, outside, f"The inputs lead to an index out of range in {describe(node)}.")
        node.replace_input_with(position, inside)


def _avoid_zero(node: ir.Node) -> None:
    edit, divisor = Editor(node), given(node)[1]
    if constant(divisor) is None and divisor.dtype:
        is_zero = edit.compare("Equal", divisor, 0)
        forbid(edit, is_zero, f"The inputs lead to a division by zero in {describe(node)}.")
        node.replace_input_with(1, edit.apply("Add", divisor, edit.cast(is_zero, divisor.dtype)))
