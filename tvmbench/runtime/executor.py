"""Links a program with its kernels, and runs it on TVM's virtual machine."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import tvm
from tvm import relax

from tvmbench.accuracy import relative_error
from tvmbench.graph.program import (
    CONSTANTS_FILE,
    GENERIC_FILE,
    GenericStep,
    Place,
    Program,
    TemplateStep,
)
from tvmbench.runtime import memory, native
from tvmbench.runtime.build import Build


class Executor:
    """One network with its own activations. One thread may use it at a time."""

    def __init__(self, build: Build) -> None:
        folder, signature, kernels = build.folder, build.network.signature, build.kernels
        self._program, self._signature, self._cpu = Program.read(folder), signature, build.cpu
        self._network, self._kernels = build.network, kernels
        self._constants = np.memmap(folder / CONSTANTS_FILE, np.uint8, mode="c")
        self._arena = memory.allocate(self._program.arena_size)
        self._staging = [
            memory.allocate(_nbytes(spec.shape, spec.dtype)) for spec in signature.inputs
        ]
        self._inputs = self._staging
        self._input_tensors = [native.tensor(array) for array in self._inputs]

        objects = [binary.code for _, binary in kernels.values()]
        if (folder / GENERIC_FILE).exists():
            objects.append((folder / GENERIC_FILE).read_bytes())
        self._library: Any = native.link(objects) if objects else None
        self._calls = self._bind()
        self._vm = self._assemble()
        self._run = self._vm["run"]

    def set_inputs(self, arrays: Sequence[np.ndarray]) -> None:
        """Use arrays of the signature's shapes and dtypes: in place if they are laid out for it."""
        self._inputs = []
        for array, staging in zip(arrays, self._staging, strict=True):
            if array.flags.c_contiguous and array.flags.writeable and array.ctypes.data % 64 == 0:
                self._inputs.append(array.reshape(-1).view(np.uint8))
            else:
                staging.view(array.dtype).reshape(array.shape)[...] = array
                self._inputs.append(staging)
        self._input_tensors = [native.tensor(array) for array in self._inputs]

    def run(self) -> None:
        native.use_threads(self._cpu.threads)
        self._run(*self._input_tensors)

    def outputs(self) -> list[np.ndarray]:
        """Copies of the last run's results."""
        return [
            np.array(self._bytes(place).view(np.dtype(spec.dtype)).reshape(spec.shape))
            for place, spec in zip(self._program.outputs, self._signature.outputs, strict=True)
        ]

    def error(self) -> float:
        """Run on the sample inputs, which stay in place, and compare with the source's outputs."""
        self.set_inputs(self._network.sample_inputs())
        self.run()
        return relative_error(self.outputs(), self._network.reference_outputs())

    def evaluate(self, repeat: int) -> list[float]:
        """Milliseconds from TVM's `time_evaluator`, one run for each sample."""
        native.use_threads(self._cpu.threads)
        timer = self._vm.time_evaluator("run", tvm.cpu(), number=1, repeat=repeat)
        return [1e3 * seconds for seconds in timer(*self._input_tensors).results]

    def time_steps(self) -> list[float]:
        """Run once, step by step, and return the milliseconds of each."""
        native.use_threads(self._cpu.threads)
        calls = [
            (
                self._library[symbol],
                [self._input_tensors[a] if isinstance(a, int) else a for a in arguments],
            )
            for symbol, arguments in self._calls
        ]
        clock = [time.perf_counter()]
        for function, arguments in calls:
            function(*arguments)
            clock.append(time.perf_counter())
        return list(1e3 * np.diff(clock))

    def _bytes(self, place: Place) -> np.ndarray:
        if place.space == "input":
            return self._inputs[place.start]
        space = self._arena if place.space == "arena" else self._constants
        return space[place.start : place.start + place.size]

    def _bind(self) -> list[tuple[str, list[Any]]]:
        """Each step's function and arguments. An int stands for the input of that number."""
        sizes = [binary.scratch_size for _, binary in self._kernels.values()]
        scratch = native.tensor(memory.floats(max(sizes, default=0)))
        weights = iter(self._pack_weights())
        calls = []
        for step in self._program.steps:
            *inputs, last = (
                place.start if place.space == "input" else native.tensor(self._bytes(place))
                for place in step.operands
            )
            if isinstance(step, GenericStep):
                calls.append((step.symbol, [*inputs, last]))
            else:
                _, binary = self._kernels[step.kernel]
                calls.append(
                    (binary.symbol, [*inputs, native.tensor(next(weights)), scratch, last])
                )
        return calls

    def _pack_weights(self) -> list[np.ndarray]:
        """In the order of use, so that a kernel's last prefetches fetch for the next."""
        steps = [step for step in self._program.steps if isinstance(step, TemplateStep)]
        schedules = [self._kernels[step.kernel][0] for step in steps]
        pairs = list(zip(steps, schedules, strict=True))
        parts = memory.carve([s.packed_size(step.kernel.work, self._cpu) for step, s in pairs])
        for part, (step, schedule) in zip(parts, pairs, strict=True):
            shaped = zip(step.constants, step.kernel.work.constant_shapes, strict=True)
            constants = [np.asarray(self._bytes(p)).view(np.float32).reshape(s) for p, s in shaped]
            schedule.pack_into(part, step.kernel.work, self._cpu, constants)
        return parts

    def _assemble(self) -> Any:
        """A VM whose `run` takes the inputs, and has every other tensor bound already."""
        inputs = len(self._staging)
        bound = [a for _, arguments in self._calls for a in arguments if not isinstance(a, int)]
        registers = iter(range(inputs, inputs + len(bound)))
        builder = relax.ExecBuilder()
        with builder.function("main", num_inputs=inputs + len(bound)):
            for symbol, arguments in self._calls:
                numbers = [a if isinstance(a, int) else next(registers) for a in arguments]
                builder.emit_call(symbol, [builder.r(number) for number in numbers])
            builder.emit_ret(builder.r(0))
        executable = builder.get().mod
        if self._library is not None:
            executable.import_module(self._library)
        vm = relax.VirtualMachine(executable, tvm.cpu())
        vm.save_function("main", "run", *bound, include_return=False)
        return vm


def _nbytes(shape: tuple[int, ...], dtype: str | None) -> int:
    return int(np.prod(shape)) * np.dtype(dtype).itemsize
