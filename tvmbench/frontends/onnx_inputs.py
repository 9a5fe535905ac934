"""Gives an ONNX model's inputs static shapes."""

import onnx_ir as ir

from tvmbench.errors import InputError
from tvmbench.frontends.network import Shapes, TensorSpec

_KEEPS_VALUES = ("Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")


def bind_inputs(
    graph: ir.Graph, shapes: Shapes
) -> tuple[tuple[TensorSpec, ...], int, tuple[str, ...]]:
    """Set the shapes in `graph`. Returns the inputs, the batch size and notes for the user."""
    given = {spec.name: spec for spec in shapes.inputs}
    names = [str(value.name) for value in graph.inputs]
    if not names:
        raise InputError("The model has no inputs, so it computes only constants.")
    if unknown := given.keys() - names:
        raise InputError(f"The model has no input {min(unknown)!r}. It has: {', '.join(names)}.")

    leading = [spec.shape[0] for spec in shapes.inputs]
    batch = shapes.batch or next(iter(leading), 1)
    specs, notes = [], []
    for value in graph.inputs:
        spec = _bind(value, given.get(str(value.name)), batch)
        if value.shape and value.shape.is_dynamic(0) and not (shapes.batch or given):
            notes.append(f"the batch axis of {spec.name!r} is set to 1; --batch changes it.")
        specs.append(spec)

    # A vector or a scalar is one sample, whatever its length.
    actual = next((spec.shape[0] for spec in specs if len(spec.shape) > 1), 1)
    if shapes.batch not in (None, actual):
        raise InputError(
            f"The model's batch size is fixed at {actual}, so --batch {shapes.batch} cannot apply. "
            "Export it with a dynamic batch axis, or at that size."
        )
    for node in graph.all_nodes():
        for value in node.outputs:
            value.shape = None  # these may name axes, or date from another input size
    for value, spec in zip(graph.inputs, specs, strict=True):
        value.shape = ir.Shape(spec.shape)
    return tuple(specs), actual, tuple(notes)


def _bind(value: ir.Value, given: TensorSpec | None, batch: int) -> TensorSpec:
    name = str(value.name)
    if not isinstance(value.type, ir.TensorType) or value.type.dtype.numpy().kind not in "fiub":
        raise InputError(f"The input {name!r} is not a tensor of ordinary numbers.")
    dtype = value.type.dtype.numpy().name
    axes = [axis if isinstance(axis, int) and axis > 0 else None for axis in value.shape or ()]
    pattern = "x".join(str(axis or "N") for axis in axes) or "AxBx..."

    if given:
        fits = value.shape is None or (
            len(axes) == len(given.shape)
            and all(axis in (None, size) for axis, size in zip(axes, given.shape, strict=True))
        )
        if not fits or given.dtype not in (None, dtype):
            raise InputError(f"The model's input is {name}:{pattern}:{dtype}; --input differs.")
        return TensorSpec(name, given.shape, dtype, _table_size(value))
    if value.shape is None or None in axes[1:]:
        raise InputError(
            f"The input {name!r} has axes of unknown size. "
            f"Pass --input {name}:{pattern} with a number for each letter."
        )
    return TensorSpec(name, tuple(axis or batch for axis in axes), dtype, _table_size(value))


def _table_size(value: ir.Value) -> int | None:
    """The length of the shortest table that `value` indexes, if it indexes any."""
    sizes = []
    for node, position in value.uses():
        table = node.inputs[0]
        if node.op_type == "Gather" and position == 1 and table is not None and table.shape:
            sizes.append(table.shape[node.attributes.get_int("axis", 0)])
        elif node.op_type in _KEEPS_VALUES and position == 0:
            sizes.append(_table_size(node.outputs[0]) or 0)
    return min((size for size in sizes if isinstance(size, int) and size > 0), default=None)
