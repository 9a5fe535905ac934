"""Links a plan's object files, and runs them on TVM's virtual machine."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import tvm
from tvm import relax

from tvmbench.graph.program import ALIGNMENT, Place
from tvmbench.kernels import catalog
from tvmbench.runtime import memory, native
from tvmbench.runtime.executor import Executor
from tvmbench.runtime.plan import Loadable


class CpuExecutor(Executor):
    def __init__(self, source: Loadable) -> None:
        super().__init__(source)
        self._threads = source.device.threads
        self._constants = memory.allocate(self._plan.constants_size)
        source.write_constants(self._constants)
        self._arena = memory.allocate(self._plan.arena_size)
        self._staging = [memory.allocate(spec.nbytes) for spec in self._network.signature.inputs]
        self._inputs = self._staging
        self._input_tensors = [native.tensor(array) for array in self._inputs]
        self._aligned = {  # templates read any address, and TVM's own kernels only such ones
            place.start
            for step in self._plan.steps
            for place in step.operands
            if place.space == "input" and step.symbol.rpartition("_")[0] not in catalog.TEMPLATES
        }

        objects = [binary.code for binary in self._plan.binaries.values()]
        self._library: Any = native.link(objects) if objects else None
        self._calls = self._bind()
        self._vm = self._assemble()
        self._run = self._vm["run"]

    def set_inputs(self, arrays: Sequence[np.ndarray]) -> None:
        """They are read in place if they are laid out for it."""
        self._inputs = []
        for number, (array, staging) in enumerate(zip(arrays, self._staging, strict=True)):
            unit = ALIGNMENT if number in self._aligned else array.itemsize
            if array.flags.c_contiguous and array.flags.writeable and array.ctypes.data % unit == 0:
                self._inputs.append(array.reshape(-1).view(np.uint8))
            else:
                staging.view(array.dtype).reshape(array.shape)[...] = array
                self._inputs.append(staging)
        self._input_tensors = [native.tensor(array) for array in self._inputs]

    def run(self) -> None:
        native.use_threads(self._threads)
        self._run(*self._input_tensors)

    def evaluate(self, repeat: int) -> list[float]:
        native.use_threads(self._threads)
        timer = self._vm.time_evaluator("run", tvm.cpu(), number=1, repeat=repeat)
        return [1e3 * seconds for seconds in timer(*self._input_tensors).results]

    def time_steps(self) -> list[float]:
        native.use_threads(self._threads)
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

    def _read(self, place: Place) -> np.ndarray:
        if place.space == "input":
            return self._inputs[place.start]
        return place.within(self._arena if place.space == "arena" else self._constants)

    def _bind(self) -> list[tuple[str, list[Any]]]:
        """Each step's function and arguments. An int stands for the input of that number."""
        scratch = [native.tensor(memory.allocate(size)) for size in self._plan.scratch]
        calls = []
        for step in self._plan.steps:
            operands = [
                place.start if place.space == "input" else native.tensor(self._read(place))
                for place in step.operands
            ]
            own = scratch[: len(self._plan.binaries[step.symbol].scratch)]
            calls.append((step.symbol, operands + own))
        return calls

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
