"""CUDA on TVM's own runtime: a virtual machine that captures its launches in a CUDA graph."""

import ctypes
import struct
import threading
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from tvm import relax

from tvmbench.devices.gpu import Gpu
from tvmbench.drivers.driver import Buffer, Call
from tvmbench.errors import InputError, install_extra
from tvmbench.toolchains.cuda import offer_toolkit

_AXES = [f"{level}Idx.{axis}" for level in ("block", "thread") for axis in "xyz"]
_POINTER = struct.pack("<BBH", 3, 64, 1)  # the DLDataType of an opaque handle

# While one thread captures a graph, CUDA refuses most calls from all the others.
_turns = threading.RLock()


class _Held:
    """Something of TVM's on a device. TVM aborts the process if freeing it fails.

    So that waits its turn too. After a fault every call fails, and nothing is freed any more.
    """

    def __init__(self, value: Any, device: Any) -> None:
        self.value, self._device = value, device

    def __del__(self) -> None:
        with _turns:
            try:
                self._device.sync()
            except RuntimeError:
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.value))  # not even at exit
            del self.value


class CudaVm:
    def __init__(self, gpu: Gpu) -> None:
        _load_runtime()
        self._device = tvm.cuda(gpu.index)
        self._module = lru_cache(maxsize=512)(self._load)

    def allocate(self, size: int) -> Buffer:
        with _turns:
            return _Held(tvm.runtime.empty((size,), "uint8", self._device), self._device)

    def write(self, buffer: Buffer, data: np.ndarray) -> None:
        with _turns:
            buffer.value._create_view(data.shape).copyfrom(data)

    def read(self, buffer: Buffer, size: int) -> np.ndarray:
        with _turns:
            return np.asarray(buffer.value._create_view((size,)).numpy())

    def prepare(self, calls: Sequence[Call]) -> "_Graph":
        # Every launch is a call of TVM's own device function: its buffers, then its extents.
        builder = relax.ExecBuilder()
        builder.declare_function("launches", relax.exec_builder.VMFuncKind.VM_FUNC)
        with builder.function("launches", num_inputs=0):
            for launch, buffers in calls:
                pointers = [ctypes.c_void_p(buffer.value.data_ptr()) for buffer in buffers]
                constants = [builder.convert_constant(pointer) for pointer in pointers]
                extents = map(builder.imm, launch.grid + launch.block)
                builder.emit_call(launch.name, [*constants, *extents])
            builder.emit_call("vm.builtin.make_tuple", [], dst=builder.r(0))
            builder.emit_ret(builder.r(0))
        with builder.function("main", num_inputs=0):
            builder.emit_call("vm.builtin.make_tuple", [], dst=builder.r(0))
            arguments = [builder.vm_state(), builder.f("launches"), builder.r(0), builder.imm(0)]
            builder.emit_call("vm.builtin.cuda_graph.run_or_capture", arguments, dst=builder.r(1))
            builder.emit_ret(builder.r(1))
        executable = builder.get().mod
        for function in {(launch.name, launch.code, len(b)) for launch, b in calls}:
            executable.import_module(self._module(*function).value)
        return _Graph(relax.VirtualMachine(executable, self._device), self._device, calls)

    def _load(self, name: str, code: bytes, buffers: int) -> _Held:
        return _Held(_load_module(name, code, buffers), self._device)


class _Graph:
    """The first run launches one by one and captures; later ones launch the graph."""

    def __init__(self, vm: Any, device: Any, calls: Sequence[Call]) -> None:
        self._held, self._device, self._keep_alive = _Held((vm, vm["main"]), device), device, calls
        self._select = tvm.get_global_func("__tvm_set_device")

    def run(self) -> None:
        with _turns:
            # The current device belongs to the thread, and others may change it.
            self._select(self._device.dlpack_device_type(), self._device.index)
            _, main = self._held.value
            main()
            self._device.sync()

    def evaluate(self, repeat: int) -> list[float]:
        with _turns:
            self.run()
            vm, _ = self._held.value
            timer = vm.time_evaluator("main", self._device, number=1, repeat=repeat)
            return [1e3 * seconds for seconds in timer().results]


@cache
def _load_runtime() -> None:
    """TVM silently does without its CUDA library where CUDA's own is not on the system path."""
    if tvm.get_global_func("device_api.cuda", allow_missing=True) is None:
        try:
            from cuda.pathfinder import load_nvidia_dynamic_lib

            offer_toolkit()
            load_nvidia_dynamic_lib("cudart")
            ctypes.CDLL(str(Path(tvm.__file__).parent / "lib/libtvm_runtime_cuda.so"))
        except (ImportError, OSError, RuntimeError):
            raise InputError(f"CUDA 13's runtime is missing: {install_extra('cuda')}.") from None


def _load_module(name: str, code: bytes, buffers: int) -> Any:
    """Through TVM's saved form of a module, since Python cannot make its table of functions."""

    def text(content: bytes) -> bytes:
        return struct.pack("<Q", len(content)) + content

    def array(items: Iterable[bytes]) -> bytes:
        listed = list(items)
        return struct.pack("<Q", len(listed)) + b"".join(listed)

    symbol, axes = text(name.encode()), array(text(axis.encode()) for axis in _AXES)
    function = symbol + symbol + array([_POINTER] * buffers) + axes + array([])
    kind = b"cubin" if code.startswith(b"\x7fELF") else b"ptx"
    saved = text(kind) + array([function]) + text(code)
    return tvm.get_global_func("ffi.Module.load_from_bytes.cuda")(saved)
