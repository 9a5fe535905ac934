"""Errors that name the nodes at fault."""

from collections.abc import Iterable

import onnx_ir as ir

from tvmbench.errors import InputError

_MOST_NAMED = 10


def refuse(nodes: Iterable[ir.Node]) -> None:
    """Raise an error that names each of these nodes, if there are any."""
    named = [f"  {describe(node)}" for node in nodes]
    if len(named) > _MOST_NAMED:
        named[_MOST_NAMED:] = [f"  and {len(named) - _MOST_NAMED} more"]
    if named:
        remedy = "Export the model without them, or with them broken into simpler operators."
        raise InputError("\n".join(["The model has unsupported operators:", *named, remedy]))


def describe(node: ir.Node) -> str:
    operator = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
    return f"{operator} (node {node.name!r}, output {node.outputs[0].name!r})"
