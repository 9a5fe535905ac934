"""Collects a training step's operations in order, and the gradients that are still being summed."""

from collections import Counter
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from tvmbench.devices.cpu import Cpu
from tvmbench.graph.calls import Call
from tvmbench.graph.dataflow import Dataflow, Operation, Tensor
from tvmbench.kernels.binary import Binary
from tvmbench.kernels.cpu.build import compile_code
from tvmbench.kernels.cpu.code import Code
from tvmbench.workloads import Activation, Kernel, Scale, Tail, Workload

# Writes a kernel that has nothing to tune: `routine(code, cpu, *pointers, **numbers)`.
Routine = Callable[..., None]


def new(*shape: int) -> Tensor:
    return Tensor(shape, "float32")


class Tape:
    def __init__(self, cpu: Cpu) -> None:
        self.flow, self._cpu = Dataflow(), cpu
        self.binaries: dict[object, Binary] = {}
        self._uses: Counter[str] = Counter()
        self._gradients: dict[Tensor, Tensor] = {}
        self.learning: set[Tensor] = set()  # the parameters, and what depends on one

    def call(
        self,
        work: Workload,
        inputs: Sequence[Tensor],
        residual: Tensor | None = None,
        activation: Activation | None = None,
    ) -> Tensor:
        """A template's kernel."""
        *rows, channels = work.output_shape
        kernel, result = (
            Kernel(work, Tail(residual is not None, activation)),
            new(prod(rows), channels),
        )
        operands = [*inputs, *filter(None, [residual])]
        self.flow.operations.append(Operation(Call(kernel), operands, [result]))
        return result

    def scale(
        self,
        x: Tensor,
        factor: float = 1.0,
        residual: Tensor | None = None,
        activation: Activation | None = None,
        into: Tensor | None = None,
    ) -> Tensor:
        """By default, a copy."""
        rows, channels = prod(x.shape[:-1]), x.shape[-1]
        kernel = Kernel(Scale(rows=rows, channels=channels), Tail(residual is not None, activation))
        constants = np.full(channels, factor, np.float32), np.zeros(channels, np.float32)
        result, operands = into or new(*x.shape), [x, *filter(None, [residual])]
        self.flow.operations.append(Operation(Call(kernel, constants), operands, [result]))
        return result

    def run(
        self,
        routine: Routine,
        inputs: Sequence[Tensor | None],
        outputs: Sequence[Tensor | None],
        **numbers: Any,
    ) -> None:
        """An output that exists already is changed in place. None is passed on as it is."""
        present = tuple(tensor is not None for tensor in (*inputs, *outputs))
        key = routine, present, tuple(numbers.items())
        if key not in self.binaries:
            name = routine.__name__
            code = Code(sum(present) - 2, self._cpu.threads, "float32", "float32")
            pointers = iter([*code.inputs, code.weights, code.output])
            routine(code, self._cpu, *(next(pointers) if p else None for p in present), **numbers)
            symbol = f"generic_{name}{self._uses[name] or ''}"
            self.binaries[key] = compile_code(code, symbol, self._cpu)
            self._uses[name] += 1
        read, written = (list(filter(None, tensors)) for tensors in (inputs, outputs))
        self.flow.operations.append(Operation(self.binaries[key].symbol, read, written))

    def give(self, value: Tensor, gradient: Tensor) -> None:
        """Add to a value's gradient."""
        if value in self.learning:
            if (earlier := self.take(value)) or gradient.is_slice:
                gradient = self.scale(gradient, residual=earlier)
            self._gradients[value] = gradient

    def take(self, value: Tensor) -> Tensor | None:
        """The value's gradient so far, which the tape then forgets."""
        return self._gradients.pop(value, None)

    def own(self, gradient: Tensor) -> Tensor:
        """A gradient that was taken, or a copy if another value has it too: safe to overwrite."""
        shared = any(other.root is gradient.root for other in self._gradients.values())
        return self.scale(gradient) if shared else gradient
