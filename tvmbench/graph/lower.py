"""The one lowering, from a normalised ONNX model to a `Program`."""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from tvmbench.devices.cpu import Cpu
from tvmbench.devices.device import Device
from tvmbench.errors import InputError
from tvmbench.frontends.network import Network
from tvmbench.frontends.sizes import check_size
from tvmbench.graph import concat, fused, guards, memory, oversize, recurrent, relax, support
from tvmbench.graph.attention import recognise_attention
from tvmbench.graph.calls import Call
from tvmbench.graph.dataflow import Dataflow, Operation, Tensor
from tvmbench.graph.formulas import recognise_norms
from tvmbench.graph.fuse import fuse_tails
from tvmbench.graph.layout import lay_out
from tvmbench.graph.narrow import use_32_bits
from tvmbench.graph.parts import read_slices_in_place
from tvmbench.graph.precision import use_float16
from tvmbench.graph.program import (
    ALIGNMENT,
    CONSTANTS_FILE,
    PROGRAM_FILE,
    Place,
    Program,
    Step,
    TemplateStep,
)
from tvmbench.graph.simplify import simplify
from tvmbench.graph.sparse import mark_sparse
from tvmbench.kernels.binary import Binary
from tvmbench.kernels.build import build_generic
from tvmbench.workloads import Kernel

_SMALL = 1 << 16  # bytes; a larger constant is known by its address, and not by its content


def lower(
    network: Network, device: Device, dtype: str, folder: Path, templates: bool = True
) -> None:
    """Write the program and its constants into `folder`.

    Without `templates`, every operator gets the generic schedule, which shows what they gain.
    """
    model, precision = ir.load(network.onnx_path), network.signature.precision_under(dtype)
    if "" not in model.opset_imports:
        raise InputError("The model uses no standard ONNX operator.")
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        model = support.expand_functions(model, network.onnx_path, Path(scratch))
        recurrent.unroll(model)
        support.check(model.graph, network.signature)
        guards.add_guards(model.graph, network.signature.inputs)
        RemoveUnusedNodesPass()(model)
        for graph_pass in _passes(device, dtype == precision == "float16", templates):
            graph_pass(model.graph)
            RemoveUnusedNodesPass()(model)
        flow, functions = relax.to_dataflow(model)
    concat.remove_concatenations(flow)
    oversize.split_large_weights(flow, device.buffer_bytes)
    generic = [build_generic(*function, device) for function in functions.items()]
    messages, tunable = guards.messages(model.graph), fused.tunable(flow, functions)
    write_program(flow, generic, device, folder, precision, messages, tunable)


def write_program(
    flow: Dataflow,
    generic: Sequence[Binary],
    device: Device,
    folder: Path,
    precision: str,
    messages: Iterable[str] = (),
    tunable: dict[str, Kernel] | None = None,
) -> None:
    with (folder / CONSTANTS_FILE).open("wb") as constants:
        placer = _Placer(flow, device, constants)
        program = Program(
            precision=precision,
            steps=tuple(map(placer.step, flow.operations)),
            outputs=tuple(map(placer.place, flow.outputs)),
            guards=tuple(messages),
            arena_size=placer.arena_size,
            generic=tuple(generic),
            fused=tunable or {},
            generic_shapes={
                each.action: tuple(tensor.shape for tensor in each.inputs + each.outputs)
                for each in flow.operations
                if isinstance(each.action, str)
            },
        )
        constants.write(bytes(1))  # an empty file cannot be mapped
    (folder / PROGRAM_FILE).write_text(program.model_dump_json())


def _passes(device: Device, half: bool, templates: bool) -> list[Callable[[ir.Graph], None]]:
    placing = [simplify, recognise_attention, lay_out, recognise_norms, fuse_tails]
    return [
        *placing * templates,
        *[mark_sparse] * isinstance(device, Cpu),  # only its kernels work in pairs
        *[use_float16] * half,
        read_slices_in_place,
        *[use_32_bits] * (not device.long_integers),
    ]


class _Placer:
    def __init__(self, flow: Dataflow, device: Device, constants: BinaryIO) -> None:
        self._flow, self._device, self._constants = flow, device, constants
        self._stored: dict[object, Place] = {}
        self._addresses, self.arena_size = memory.plan(flow, in_place=device.addresses_slices)

    def step(self, operation: Operation) -> TemplateStep | Step:
        tensors = operation.inputs + operation.outputs
        operands = tuple(map(self.place, tensors))
        if not isinstance(operation.action, Call):
            return Step(str(operation.action), operands)
        kernel = operation.action.kernel
        if any(tensor.pitch for tensor in tensors):
            pitches = zip(tensors, kernel.operand_pitches, strict=True)
            kernel = replace(kernel, pitches=tuple(t.pitch or dense for t, dense in pitches))
        if not self._device.addresses_slices and any(tensor.start for tensor in tensors):
            kernel = replace(kernel, offsets=tuple(t.start // t.itemsize for t in tensors))
        return TemplateStep(kernel, operands, tuple(map(self._store, operation.action.constants)))

    def place(self, tensor: Tensor) -> Place:
        root = tensor.root
        check_size("A tensor that the network needs", root.shape)  # a rewrite can make one larger
        if root.nbytes > self._device.buffer_bytes:
            raise InputError(
                f"A tensor of shape {root.shape} takes {root.nbytes >> 20} MiB, and a buffer on "
                f"{self._device.name} holds {self._device.buffer_bytes >> 20} MiB. "
                "Use a smaller batch or input, or another target."
            )
        if root.constant is not None:
            return self._store(root.constant, root if root.changes else None)
        if root in self._flow.inputs:
            return Place("input", self._flow.inputs.index(root), root.nbytes)
        start = tensor.start if self._device.addresses_slices else 0
        return Place("arena", self._addresses[root] + start, root.nbytes - start)

    def _store(self, array: np.ndarray, owner: Tensor | None = None) -> Place:
        """Once, however many steps share it, as those of an unrolled LSTM do."""
        content = array.tobytes() if array.nbytes <= _SMALL else (array.ctypes.data, array.strides)
        key = owner or (array.dtype, array.shape, content)
        if key not in self._stored:
            self._constants.write(bytes(-self._constants.tell() % ALIGNMENT))
            self._stored[key] = Place("constant", self._constants.tell(), array.nbytes)
            self._constants.write(np.ascontiguousarray(array).data)
        return self._stored[key]
