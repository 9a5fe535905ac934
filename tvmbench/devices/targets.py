"""The table of GPU targets. Each is a toolchain that builds code and a driver that runs it."""

from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from tvmbench.devices.gpu import Gpu, GpuTarget
from tvmbench.devices.toolchain import Toolchain
from tvmbench.errors import InputError, install_extra


@dataclass(frozen=True)
class Target:
    name: GpuTarget
    toolchain: str  # a module in `tvmbench.toolchains`
    driver: str  # and one in `tvmbench.drivers`
    package: str | None = None  # that the driver needs
    extra: str | None = None  # that installs it

    def load_driver(self) -> Any:
        if self.package and self.extra and find_spec(self.package) is None:
            raise InputError(f"{self.package} is not installed: {install_extra(self.extra)}.")
        return import_module(f"tvmbench.drivers.{self.driver}")


# In the order in which they are tried as the default.
TARGETS: dict[str, Target] = {
    target.name: target
    for target in (
        Target("cuda", "cuda", "cuda"),
        Target("rocm", "rocm", "hip"),
        Target("metal", "wgsl", "webgpu", "wgpu", "metal"),
        Target("vulkan", "wgsl", "webgpu", "wgpu", "vulkan"),
        Target("opencl", "opencl", "opencl", "pyopencl", "opencl"),
        Target("nvptx", "nvptx", "cuda"),
    )
}

_OLDEST_FOR_NVRTC = 75  # CUDA 13 dropped the architectures before Turing, and LLVM has them


def toolchain_of(gpu: Gpu) -> Toolchain:
    name = "nvptx" if 0 < gpu.capability < _OLDEST_FOR_NVRTC else TARGETS[gpu.target].toolchain
    return import_module(f"tvmbench.toolchains.{name}")
