"""What an ONNX graph says of its inputs."""

from collections.abc import Sequence

import onnx_ir as ir

from tvmbench.errors import InputError
from tvmbench.frontends.inputs import Declared
from tvmbench.frontends.network import TensorSpec

_INDEX_TYPES = (ir.DataType.INT32, ir.DataType.INT64)
RESHAPES = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")


def declared(value: ir.Value) -> Declared:
    name = str(value.name)
    if not isinstance(value.type, ir.TensorType) or value.type.dtype.numpy().kind not in "fiub":
        raise InputError(f"The input {name!r} is not a tensor of ordinary numbers.")
    axes = (axis if isinstance(axis, int) and axis > 0 else None for axis in value.shape or ())
    return Declared(name, value.type.dtype.numpy().name, None if value.shape is None else (*axes,))


def fix_shapes(graph: ir.Graph, specs: Sequence[TensorSpec]) -> None:
    for node in graph.all_nodes():
        for value in node.outputs:
            value.shape = None  # these may name axes, or date from another input size
    for value, spec in zip(graph.inputs, specs, strict=True):
        value.shape = ir.Shape(spec.shape)


def table_sizes(graph: ir.Graph) -> list[int | None]:
    return list(map(_table_size, graph.inputs))


def keeps_values(node: ir.Node) -> bool:
    """Whether indices come out of it as they went in."""
    return node.op_type in RESHAPES or (
        node.op_type == "Cast" and node.attributes.get_int("to") in _INDEX_TYPES
    )


def _table_size(value: ir.Value) -> int | None:
    """The length of the shortest table that `value` indexes, if it indexes any."""
    sizes = []
    for node, position in value.uses():
        table = node.inputs[0]
        if node.op_type == "Gather" and position == 1 and table is not None and table.shape:
            sizes.append(table.shape[node.attributes.get_int("axis", 0)])
        elif keeps_values(node) and position == 0:
            sizes.append(_table_size(node.outputs[0]) or 0)
    return min((size for size in sizes if isinstance(size, int) and size > 0), default=None)
