"""Folds per-channel constants into weights, and residuals and activations into a kernel's tail."""

from dataclasses import replace
from math import prod

import numpy as np
import onnx_ir as ir

from tvmbench.graph import calls
from tvmbench.graph.calls import Call
from tvmbench.workloads import Activation, Scale, Tail

_SWISHES: dict[Activation | None, str] = {
    Activation("sigmoid"): "Swish",
    Activation("hard_sigmoid", float(np.float32(1 / 6)), 0.5): "HardSwish",
}


def fuse_tails(graph: ir.Graph) -> None:
    _merge_gates(graph)
    position = {node: index for index, node in enumerate(graph)}
    for node in list(graph):
        # Of two calls that feed one addition, the later one takes it: its result is the fresher.
        producers = [p for value in node.inputs if (p := _sole_call(value)) is not None]
        for producer in sorted(producers, key=position.__getitem__, reverse=True):
            if _absorb(producer, node):
                # It moves to the node's place, by when a residual has been computed.
                graph.remove(producer)
                graph.insert_before(node, producer)
                position[producer] = position[node]
                node.outputs[0].replace_all_uses_with(
                    producer.outputs[0], replace_graph_outputs=True
                )
                graph.remove(node, safe=True)
                break


def _merge_gates(graph: ir.Graph) -> None:
    """ONNX spells SiLU and hard swish as x * gate(x). Make each one node, for a tail to take."""
    for gate in list(graph):
        swish, gated = _SWISHES.get(_activation(gate)), gate.outputs[0]
        if swish is None or len(gated.uses()) != 1 or gated.is_graph_output():
            continue
        x, (product,) = gate.inputs[0], gated.consumers()
        if (product.domain, product.op_type) == ("", "Mul") and set(product.inputs) == {x, gated}:
            product.op_type = swish
            product.resize_inputs(1)
            product.replace_input_with(0, x)
            graph.remove(gate, safe=True)


def _sole_call(value: ir.Value | None) -> ir.Node | None:
    """The call that makes `value`, if just one node reads it."""
    if value is None or len(value.uses()) != 1 or value.is_graph_output():
        return None
    return value.producer() if calls.call_of(value.producer()) else None


def _absorb(producer: ir.Node, node: ir.Node) -> bool:
    """Make `producer` do `node`'s work too, if it can."""
    call, result = calls.call_of(producer), producer.outputs[0]
    assert call is not None
    tail, shape = call.kernel.tail, calls.float_shape(result)
    if tail.activation or shape is None or calls.float_shape(node.outputs[0]) != shape:
        return False
    others = [value for value in node.inputs if value is not result]

    if node.inputs[0] is result and (activation := _activation(node)):
        call = _with_tail(call, Tail(tail.residual, activation))
    elif tail.residual:
        return False
    elif call.constants and (scaling := _scaling(node, result, shape[-1])):
        (weights, bias), (factor, offset) = call.constants, scaling
        if (factor != 1).any():
            weights = (weights.T * factor).T  # every template's weights start with the output axis
        call = replace(call, constants=(weights, bias * factor + offset))
    elif (node.domain, node.op_type) == ("", "Add") and calls.float_shape(others[0]) == shape:
        producer.resize_inputs(len(producer.inputs) + 1)
        producer.replace_input_with(len(producer.inputs) - 1, others[0])
        call = _with_tail(call, Tail(residual=True))
    else:
        return False
    producer.meta[calls.CALL] = call
    return True


def _with_tail(call: Call, tail: Tail) -> Call:
    return replace(call, kernel=replace(call.kernel, tail=tail))


def _activation(node: ir.Node) -> Activation | None:
    number = node.attributes.get_float
    match None if node.domain else node.op_type:
        case "Relu":
            return Activation("relu")
        case "LeakyRelu":
            return Activation("leaky_relu", number("alpha", 0.01))
        case "HardSigmoid":
            return Activation("hard_sigmoid", number("alpha", 0.2), number("beta", 0.5))
        case "HardSwish":
            return Activation("hard_swish")
        case "Sigmoid":
            return Activation("sigmoid")
        case "Swish" if number("alpha", 1.0) == 1:
            return Activation("silu")
        case "Clip":
            given, largest = [*node.inputs[1:], None, None], float(np.finfo(np.float32).max)
            low, high = (
                np.array(unbounded) if value is None else calls.constant(value)
                for value, unbounded in zip(given, (-largest, largest), strict=False)
            )
            if low is not None and high is not None and -largest <= low <= high <= largest:
                return Activation("clip", low.item(), high.item())
    return None


def _scaling(node: ir.Node, x: ir.Value, channels: int) -> tuple[np.ndarray, np.ndarray] | None:
    """The factor and offset per channel, if that is all that `node` does to `x`."""
    if (call := calls.call_of(node)) and isinstance(call.kernel.work, Scale):
        factor, offset = call.constants
        return (factor, offset) if call.kernel.tail == Tail() else None
    if node.domain or node.op_type not in ("Add", "Sub", "Mul", "Div"):
        return None
    x_first = node.inputs[0] is x
    operand = calls.constant(node.inputs[1 if x_first else 0])
    if operand is None or prod(operand.shape[:-1]) > 1 or not np.isfinite(operand).all():
        return None
    operand, ones = np.broadcast_to(operand.ravel(), channels), np.ones(channels, np.float32)
    match node.op_type:
        case "Add":
            return ones, operand
        case "Sub":
            return (ones, -operand) if x_first else (-ones, operand)
        case "Mul":
            return operand, 0 * ones
    return (1 / operand, 0 * ones) if x_first and operand.all() else None
