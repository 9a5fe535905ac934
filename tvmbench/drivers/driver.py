"""What a driver provides. Its module also has `devices(target)`, and `connect(gpu)`."""

import struct
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Protocol

import numpy as np

from tvmbench.devices.gpu import Gpu
from tvmbench.devices.targets import TARGETS
from tvmbench.kernels.binary import Binary, Launch

Buffer = Any  # a driver's own; its memory is freed with it
Call = tuple[Launch, Sequence[Buffer]]


class Replay(Protocol):
    """Launches with their buffers bound, which it keeps alive."""

    def run(self) -> None:
        """Run them in order, and wait for the last."""

    def evaluate(self, repeat: int) -> list[float]:
        """Milliseconds from TVM's `time_evaluator`, one run for each sample."""


class Driver(Protocol):
    def allocate(self, size: int) -> Buffer:
        """`size` is a multiple of 16 bytes, as is the length of what is written or read."""

    def write(self, buffer: Buffer, data: np.ndarray) -> None:
        """Copy bytes to the buffer's start. They may change as soon as this returns."""

    def read(self, buffer: Buffer, size: int) -> np.ndarray: ...

    def prepare(self, calls: Sequence[Call]) -> Replay: ...


class HostLoop:
    """A replay that the host drives, for the targets that TVM's wheel has no runtime for."""

    def __init__(self, run: Callable[[], None], calls: Sequence[Call]) -> None:
        self.run, self._keep_alive = run, calls

    def evaluate(self, repeat: int) -> list[float]:
        import tvm
        import tvm_ffi

        name, cpu = f"tvmbench.replay.{id(self)}", tvm.cpu().dlpack_device_type()
        tvm.register_global_func(name, self.run)
        try:
            # With no module it looks the name up. The device is the host, since `run` waits.
            make_timer = tvm.get_global_func("runtime.RPCTimeEvaluator")
            timer = make_timer(None, name, int(cpu), 0, 1, repeat, 0, 100, 0, 1, 0, "")
            return [1e3 * seconds for seconds in struct.unpack(f"{repeat}d", timer())]
        finally:
            tvm_ffi.remove_global_func(name)


def connect(gpu: Gpu) -> Driver:
    """The process's one connection to this device."""
    return _connect(gpu, gpu.index)


@cache
def _connect(gpu: Gpu, index: int) -> Driver:
    return TARGETS[gpu.target].load_driver().connect(gpu)  # type: ignore[no-any-return]


def calls_of(binary: Binary, buffers: Sequence[Buffer]) -> list[Call]:
    """`buffers` are the binary's operands, and then its scratch."""
    return [(launch, [buffers[i] for i in launch.arguments]) for launch in binary.launches]
