"""Lowers a training step to one program: the forward pass, the backward pass and the update."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tvmbench.devices.cpu import Cpu
from tvmbench.devices.device import Device
from tvmbench.frontends.network import Network
from tvmbench.graph.dataflow import Tensor
from tvmbench.graph.lower import write_program
from tvmbench.training import method
from tvmbench.training.layers import LAYERS_FILE, WEIGHTS_FILE, Forward, Layer
from tvmbench.training.lowering import rules
from tvmbench.training.lowering.tape import Tape, new
from tvmbench.training.routines.loss import cross_entropy
from tvmbench.training.routines.slopes import KNOWN_BY_RESULT


def lower_step(network: Network, device: Device, dtype: str, folder: Path) -> None:
    """Its outputs are the loss and the gradients, and it changes the weights where they lie."""
    signature, training = network.signature, network.signature.training
    assert training and isinstance(device, Cpu)
    forward = Forward.model_validate_json((network.folder / LAYERS_FILE).read_bytes())
    with np.load(network.folder / WEIGHTS_FILE) as archive:
        values = {name: _changing(array) for name, array in archive.items()}
    parameters = [values[spec.name] for spec in signature.outputs[1:]]
    tape = Tape(device)
    tape.learning.update(parameters)
    for name, spec in zip(forward.inputs, signature.inputs, strict=True):
        values[name] = new(*spec.shape)
        tape.flow.inputs.append(values[name])

    backward: list[tuple[Tensor, Callable[[Tensor], None]]] = []
    for layer in _fused(forward.layers):
        inputs = [values[name] for name in (*layer.inputs, *filter(None, [layer.residual]))]
        values[layer.output], differentiate = rules.RULES[layer.kind](tape, layer, *inputs)
        if tape.learning.intersection(inputs):
            tape.learning.add(values[layer.output])
            backward.append((values[layer.output], differentiate))

    loss = _add_loss(tape, values[forward.logits])
    for value, differentiate in reversed(backward):
        gradient = tape.take(value)
        assert gradient
        differentiate(gradient)

    tape.flow.outputs.append(loss)
    for parameter in parameters:
        gradient = tape.take(parameter)
        assert gradient
        tape.scale(gradient, -training.learning_rate, residual=parameter, into=parameter)
        tape.flow.outputs.append(gradient)
    write_program(tape.flow, list(tape.binaries.values()), device, folder, dtype)


def _changing(array: np.ndarray) -> Tensor:
    return Tensor(array.shape, "float32", constant=array, changes=True)


def _add_loss(tape: Tape, logits: Tensor) -> Tensor:
    rows, classes = logits.shape
    numbers = method.labels(rows, classes).astype(np.float32)
    labels, loss, gradient = Tensor((rows,), "float32", numbers), new(1), new(rows, classes)
    tape.run(cross_entropy, [logits, labels], [loss, gradient], rows=rows, classes=classes)
    tape.give(logits, gradient)
    return loss


def _fused(layers: Sequence[Layer]) -> list[Layer]:
    """A fused layer stands where its last part did, so that its residual is there in time."""
    readers = Counter(name for layer in layers for name in layer.inputs)
    done: dict[str, Layer] = {}
    for layer in layers:
        done[layer.output] = layer
        for name in layer.inputs:
            if readers[name] == 1 and name in done and (both := _merged(done[name], layer)):
                del done[name]
                done[layer.output] = both
                break
    return list(done.values())


def _merged(first: Layer, second: Layer) -> Layer | None:
    if first.activation or first.kind not in ("conv", "batch_norm"):
        return None
    # A plain batch norm's backward pass computes its result again. The others only keep the last.
    is_plain_norm = first.kind == "batch_norm" and not first.residual
    if second.kind == "add" and is_plain_norm:
        (other,) = set(second.inputs) - {first.output}
        return replace(first, output=second.output, residual=other)
    if second.activation and (is_plain_norm or second.activation.kind in KNOWN_BY_RESULT):
        return replace(first, output=second.output, activation=second.activation)
    return None
