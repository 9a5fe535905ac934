"""A GPU, as templates and logs know it."""

import re
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

GpuTarget = Literal["cuda", "rocm", "vulkan", "opencl", "metal", "nvptx"]

# Kernels index with 32-bit integers, and a float16 buffer of this size still leaves some room.
LARGEST_BUFFER = 2**32 - 2**24
MOST_THREADS = 256  # in our blocks: TVM's limit for ROCm, and many OpenCL devices'
_THROUGH_WGSL = ("vulkan", "metal")


@dataclass(frozen=True, kw_only=True)
class Gpu:
    target: GpuTarget
    name: str
    arch: str = ""  # like sm_90 or gfx90a; empty where the driver compiles source code
    units: int  # multiprocessors, or compute units
    warp: int = 32
    max_threads: int = 1024  # in a block
    shared_bytes: int = 48 << 10  # of a block
    buffer_bytes: int = LARGEST_BUFFER  # the most that one argument of a kernel can reach
    half: bool = True  # whether it can load and store float16
    software: bool = False  # a CPU behind a GPU's interface
    index: Annotated[int, Field(exclude=True)] = field(default=0, compare=False, repr=False)
    driver: Annotated[str, Field(exclude=True)] = field(default="", compare=False, repr=False)

    threads = 1  # on the host
    addresses_slices = False  # an argument is a whole buffer, so offsets are part of a kernel

    @property
    def kind(self) -> tuple[str, str, str]:
        """Measurements carry over between devices of one kind."""
        return (self.target, self.name, self.arch)

    @property
    def code_key(self) -> object:
        """All that a lowered program's generic code depends on."""
        return (self.target, self.arch, self.warp, self.max_threads, self.shared_bytes)

    @property
    def capability(self) -> int:
        """NVIDIA's compute capability times ten; 0 for any other device."""
        return int(self.arch.removeprefix("sm_")) if self.arch.startswith("sm_") else 0

    @property
    def tensor_cores(self) -> bool:
        """Whether kernels may use the warp-wide matrix instruction that came with Turing."""
        return self.target == "cuda" and self.capability >= 75

    @property
    def long_integers(self) -> bool:
        """Whether its language has 64-bit integers."""
        return self.target not in _THROUGH_WGSL

    @property
    def barrier_awaits_loads(self) -> bool:
        """In AMD's machine code, a barrier also waits for loads from global memory."""
        return self.arch.startswith("gfx") and self.barrier_awaits_shared

    @property
    def barrier_awaits_shared(self) -> bool:
        """From gfx12 on, TVM's barrier lets a thread pass with shared memory still unwritten."""
        return not re.fullmatch(r"gfx1[2-9]\w\w", self.arch)

    @property
    def build_seconds(self) -> float:
        """About what a new kernel takes to compile, a driver's part included."""
        return 2.0 if self.software else 0.5

    @property
    def uses_host_cores(self) -> bool:
        return self.software

    def __str__(self) -> str:
        parts = [self.name, self.arch, route(self.target), "software" * self.software]
        return ", ".join(filter(None, parts))


def route(target: str) -> str:
    """A target as results name it. Two of them are not TVM's own backends of those names."""
    return f"{target} (WGSL through wgpu)" if target in _THROUGH_WGSL else target
