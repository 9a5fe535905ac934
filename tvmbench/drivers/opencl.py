"""OpenCL, through pyopencl."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any

import numpy as np
import pyopencl as cl

from tvmbench.devices.gpu import LARGEST_BUFFER, Gpu
from tvmbench.drivers.driver import Buffer, Call, HostLoop
from tvmbench.errors import InputError
from tvmbench.kernels.binary import Launch


def devices(target: str) -> list[Gpu]:
    if found := _native_devices():
        return list(map(_describe, found))
    raise InputError(
        "No OpenCL device was found. Install your GPU's OpenCL driver, "
        "or for one in software: apt install pocl-opencl-icd."
    )


def _native_devices() -> list[Any]:
    """Real GPUs first, and of those the ones with memory of their own."""
    try:
        found = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    except cl.Error:  # no driver is installed
        return []
    return sorted(found, key=lambda d: (not d.type & cl.device_type.GPU, d.host_unified_memory))


def _describe(device: Any) -> Gpu:
    return Gpu(
        target="opencl",
        name=device.name.strip(),
        units=device.max_compute_units,
        warp=64 if "cl_amd_device_attribute_query" in device.extensions else 32,
        max_threads=min(device.max_work_group_size, device.max_work_item_sizes[0]),
        shared_bytes=device.local_mem_size,
        buffer_bytes=min(device.max_mem_alloc_size, LARGEST_BUFFER),
        half="cl_khr_fp16" in device.extensions,
        software=not device.type & (cl.device_type.GPU | cl.device_type.ACCELERATOR),
        driver=f"{device.platform.name} {device.driver_version}",
    )


class OpenCl:
    def __init__(self, gpu: Gpu) -> None:
        self._context = cl.Context([_native_devices()[gpu.index]])
        self._queue = cl.CommandQueue(self._context)
        self._program = lru_cache(maxsize=512)(self._compile)

    def allocate(self, size: int) -> Buffer:
        return cl.Buffer(self._context, cl.mem_flags.READ_WRITE, size)

    def write(self, buffer: Buffer, data: np.ndarray) -> None:
        cl.enqueue_copy(self._queue, buffer, data)

    def read(self, buffer: Buffer, size: int) -> np.ndarray:
        data = np.empty(size, np.uint8)
        cl.enqueue_copy(self._queue, data, buffer)
        return data

    def prepare(self, calls: Sequence[Call]) -> HostLoop:
        with ThreadPoolExecutor() as threads:
            list(threads.map(self._program, {launch for launch, _ in calls}))
        bound = []
        for launch, buffers in calls:
            kernel = cl.Kernel(self._program(launch), launch.name)
            for position, buffer in enumerate(buffers):
                kernel.set_arg(position, buffer)
            bound.append((kernel, np.multiply(launch.grid, launch.block).tolist(), launch.block))

        def run() -> None:
            for kernel, whole, block in bound:
                cl.enqueue_nd_range_kernel(self._queue, kernel, whole, block)
            self._queue.finish()

        return HostLoop(run, calls)

    def _compile(self, launch: Launch) -> Any:
        # Left to guess the block, a compiler may use more registers than leave room for it.
        required = f"__kernel __attribute__((reqd_work_group_size{launch.block})) "
        source = launch.code.decode().replace("__kernel ", required)
        # Drivers have caches of their own, and pyopencl's would keep every candidate for good.
        return cl.Program(self._context, source).build(options=["-w"], cache_dir=False)


connect = OpenCl
