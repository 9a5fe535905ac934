"""Vulkan and Metal, through wgpu."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

import numpy as np
import wgpu
from wgpu.backends.wgpu_native.extras import set_instance_extras

from tvmbench.devices.allowance import usable_cpus
from tvmbench.devices.gpu import LARGEST_BUFFER, Gpu
from tvmbench.drivers.driver import Buffer, Call, HostLoop
from tvmbench.errors import InputError
from tvmbench.integers import ceil_div

_BACKENDS = {"vulkan": "Vulkan", "metal": "Metal"}
_REMEDIES = {
    "vulkan": "Install your GPU's Vulkan driver, or Mesa's: apt install mesa-vulkan-drivers.",
    "metal": "Metal exists only on macOS.",
}
# WebGPU does not tell how many units a GPU has. These are typical, and best first.
_UNITS = {"DiscreteGPU": 48, "IntegratedGPU": 8, "VirtualGPU": 8, "Unknown": 8, "CPU": 0}
_AMD = 0x1002
_HALF = "shader-f16"


def devices(target: str) -> list[Gpu]:
    if found := _adapters(target):
        return [_describe(adapter, target) for adapter in found]
    raise InputError(f"No {_BACKENDS[target]} device was found. {_REMEDIES[target]}")


@cache
def _adapters(target: str) -> list[Any]:
    with suppress(RuntimeError):  # the caller uses wgpu too, and has started it already
        set_instance_extras(backends=[_BACKENDS[target]])
    adapters = wgpu.gpu.enumerate_adapters_sync()
    own = [adapter for adapter in adapters if adapter.info["backend_type"] == _BACKENDS[target]]
    return sorted(own, key=lambda adapter: -_UNITS[adapter.info["adapter_type"]])


def _describe(adapter: Any, target: Any) -> Gpu:
    info, limits = adapter.info, adapter.limits
    return Gpu(
        target=target,
        name=re.sub(r" \(LLVM .*", "", info["device"]),  # Mesa's version is no part of a device
        units=_UNITS[info["adapter_type"]] or usable_cpus(),
        warp=64 if info["vendor_id"] == _AMD else 32,
        max_threads=min(
            limits["max-compute-invocations-per-workgroup"], limits["max-compute-workgroup-size-x"]
        ),
        shared_bytes=limits["max-compute-workgroup-storage-size"],
        buffer_bytes=min(
            limits["max-storage-buffer-binding-size"], limits["max-buffer-size"], LARGEST_BUFFER
        ),
        half=_HALF in adapter.features,
        software=info["adapter_type"] == "CPU",
        driver=f"{info['description']}, wgpu {wgpu.__version__}",
    )


class WebGpu:
    def __init__(self, gpu: Gpu) -> None:
        adapter = _adapters(gpu.target)[gpu.index]
        self._device = adapter.request_device_sync(
            required_features=[_HALF] if gpu.half else [], required_limits=adapter.limits
        )
        self._widest_grid = adapter.limits["max-compute-workgroups-per-dimension"]
        self._pipeline = lru_cache(maxsize=512)(self._compile)

    def allocate(self, size: int) -> Buffer:
        return self._device.create_buffer(size=size, usage="STORAGE|COPY_SRC|COPY_DST")

    def write(self, buffer: Buffer, data: np.ndarray) -> None:
        self._device.queue.write_buffer(buffer, 0, data)
        self._device.queue.submit([])  # or all the weights would pile up in staging memory

    def read(self, buffer: Buffer, size: int) -> np.ndarray:
        return np.frombuffer(self._device.queue.read_buffer(buffer, 0, size), np.uint8)

    def prepare(self, calls: Sequence[Call]) -> HostLoop:
        sources = [(_source(*call), call[0].name) for call in calls]
        with ThreadPoolExecutor() as threads:
            list(threads.map(lambda source: self._pipeline(*source), set(sources)))
        bound = [
            self._bind(self._pipeline(*source), *call)
            for source, call in zip(sources, calls, strict=True)
        ]

        def run() -> None:
            encoder = self._device.create_command_encoder()
            stage = encoder.begin_compute_pass()
            for pipeline, group, grid in bound:
                stage.set_pipeline(pipeline)
                stage.set_bind_group(0, group)
                stage.dispatch_workgroups(*grid)
            stage.end()
            self._device.queue.submit([encoder.finish()])
            self._device.queue.on_submitted_work_done_sync()

        return HostLoop(run, calls)

    def _bind(self, pipeline: Any, launch: Any, buffers: Sequence[Buffer]) -> tuple[Any, Any, Any]:
        # A long grid folds into z. TVM's shaders skip the blocks past the number in a uniform.
        blocks, rows, _ = launch.grid
        layers = ceil_div(blocks, self._widest_grid)
        last = np.array([blocks - 1, 0, 0, 0], np.uint32)
        uniform = self._device.create_buffer_with_data(data=last, usage="UNIFORM")
        entries = [
            {"binding": number, "resource": {"buffer": buffer}}
            for number, buffer in enumerate([*buffers, uniform])
        ]
        layout = pipeline.get_bind_group_layout(0)
        group = self._device.create_bind_group(layout=layout, entries=entries)
        return pipeline, group, (ceil_div(blocks, layers), rows, layers)

    def _compile(self, source: str, name: str) -> Any:
        module = self._device.create_shader_module(code=source)
        stage = {"module": module, "entry_point": name}
        return self._device.create_compute_pipeline(layout="auto", compute=stage)


def _source(launch: Any, buffers: Sequence[Buffer]) -> str:
    """A buffer that is bound twice, as two slices of one tensor are, must have one access mode."""
    source: str = launch.code.decode()
    modes = re.findall(r"var<storage, (\w+)>", source)
    clash = len(set(zip(map(id, buffers), modes, strict=True))) > len(set(map(id, buffers)))
    return source.replace("var<storage, read>", "var<storage, read_write>") if clash else source


connect = WebGpu
