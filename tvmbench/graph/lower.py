"""The one lowering, from a normalised ONNX model to a `Program`."""

from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx_ir as ir
import tvm
from onnx_ir.passes.common import RemoveUnusedNodesPass

from tvmbench.devices.cpu import Cpu
from tvmbench.errors import InputError
from tvmbench.graph import concat, fuse, layout, memory, relax
from tvmbench.graph.calls import Call
from tvmbench.graph.dataflow import Dataflow, Operation, Tensor
from tvmbench.graph.program import (
    CONSTANTS_FILE,
    GENERIC_FILE,
    PROGRAM_FILE,
    GenericStep,
    Place,
    Program,
    TemplateStep,
)
from tvmbench.kernels.cpu import generic

_ALIGNMENT = 64  # bytes; TVM's own kernels assume it


def lower(onnx_path: Path, cpu: Cpu, folder: Path) -> None:
    """Write the program, its constants and its generic kernels into `folder`."""
    model = ir.load(onnx_path)
    if "" not in model.opset_imports:
        raise InputError("The model uses no standard ONNX operator.")
    relax.check_operators(model.graph)
    for graph_pass in (layout.lay_out, fuse.fuse_tails):
        graph_pass(model.graph)
        RemoveUnusedNodesPass()(model)
    flow, functions = relax.to_dataflow(model, tvm.target.Target(cpu.llvm_target))
    concat.remove_concatenations(flow)
    if functions:
        (folder / GENERIC_FILE).write_bytes(generic.build(functions, cpu))
    with (folder / CONSTANTS_FILE).open("wb") as constants:
        program = _Placer(flow, constants).program()
    (folder / PROGRAM_FILE).write_text(program.model_dump_json())


class _Placer:
    def __init__(self, flow: Dataflow, constants: BinaryIO) -> None:
        self._flow, self._constants = flow, constants
        self._addresses, self._arena_size = memory.plan(flow)

    def program(self) -> Program:
        steps = tuple(map(self._step, self._flow.operations))
        outputs = tuple(map(self._place, self._flow.outputs))
        self._store(np.zeros(1))  # an empty file cannot be mapped
        return Program(steps=steps, outputs=outputs, arena_size=self._arena_size)

    def _step(self, operation: Operation) -> TemplateStep | GenericStep:
        tensors = operation.inputs + operation.outputs
        operands = tuple(map(self._place, tensors))
        if not isinstance(operation.action, Call):
            return GenericStep(str(operation.action), operands)
        kernel = operation.action.kernel
        if any(tensor.pitch for tensor in tensors):
            pitches = zip(tensors, kernel.operand_pitches, strict=True)
            kernel = replace(kernel, pitches=tuple(t.pitch or dense for t, dense in pitches))
        return TemplateStep(kernel, operands, tuple(map(self._store, operation.action.constants)))

    def _place(self, tensor: Tensor) -> Place:
        root = tensor.root
        if root.constant is not None:
            return self._store(root.constant)
        if root in self._flow.inputs:
            return Place("input", self._flow.inputs.index(root), root.nbytes)
        return Place("arena", self._addresses[root] + tensor.start, root.nbytes - tensor.start)

    def _store(self, array: np.ndarray) -> Place:
        self._constants.write(bytes(-self._constants.tell() % _ALIGNMENT))
        place = Place("constant", self._constants.tell(), array.nbytes)
        self._constants.write(np.ascontiguousarray(array).data)
        return place
