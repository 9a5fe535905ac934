"""TVM's CUDA C++ through NVRTC, from pip's packages or from a toolkit."""

import os
import re
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from tvmbench.devices.gpu import Gpu
from tvmbench.errors import InputError, install_extra

# TVM's own header pulls in the C++ library, which takes NVRTC longer than most kernels do.
_LIBRARY_HEADER = re.compile(r"#ifdef __CUDACC_RTC__\n  #include <cuda/std.*?\n#endif\n", re.DOTALL)
_HEADER = """
typedef signed char int8_t; typedef unsigned char uint8_t;
typedef short int16_t; typedef unsigned short uint16_t;
typedef int int32_t; typedef unsigned int uint32_t;
typedef long long int64_t; typedef unsigned long long uint64_t;
#define __asm__ asm
#define __volatile__ volatile
"""
_SPILLED = "bytes spill stores"


def require() -> None:
    try:
        _architectures()
        _includes()
    except (ImportError, RuntimeError):
        raise InputError(f"NVRTC or CUDA's headers are missing: {install_extra('cuda')}.") from None


def target(gpu: Gpu, limits: Mapping[str, int]) -> dict[str, object]:
    from tvm import register_global_func

    # Where a driver is present TVM would compile at once, with fast maths. `finish` does that.
    register_global_func("tvm_callback_cuda_compile", lambda source: b"//", override=True)
    threads = {"max_threads_per_block": limits["max_num_threads"]}
    return {"kind": "cuda", "arch": gpu.arch, **threads, **limits}


class Compiled(NamedTuple):
    code: bytes  # machine code, or PTX where NVRTC does not know the architecture
    ptx: bytes
    log: str

    def reported(self, what: str) -> int | None:
        """The number that ptxas gives before these words."""
        found = re.search(rf"(\d+) {what}", self.log)
        return int(found[1]) if found else None


def finish(module: Any, gpu: Gpu) -> tuple[bytes, int | None]:
    compiled = compile_module(module, gpu)
    return compiled.code, compiled.reported(_SPILLED)


def compile_module(module: Any, gpu: Gpu) -> Compiled:
    source = _LIBRARY_HEADER.sub(_HEADER, module.inspect_source("cuda"), count=1)
    source = source.replace("#include <mma.h>", "")  # unused, and it needs more of the toolkit
    if gpu.capability not in _architectures():
        nearest = max(known for known in _architectures() if known < gpu.capability)
        return _compile(source, f"compute_{nearest}")
    compiled = _compile(source, gpu.arch)
    if compiled.reported(_SPILLED):
        # ptxas spills to fit one more block on a multiprocessor, unless told that one will do.
        alone = re.sub(r"__launch_bounds__\((\d+)\)", r"__launch_bounds__(\1, 1)", source)
        return _compile(alone, gpu.arch)
    return compiled


def _compile(source: str, arch: str) -> Compiled:
    from cuda.bindings import nvrtc

    def fetch(what: str) -> bytes:
        _, size = getattr(nvrtc, f"nvrtcGet{what}Size")(program)
        content = bytearray(size)
        getattr(nvrtc, f"nvrtcGet{what}")(program, content)
        return bytes(content)

    options = [f"--gpu-architecture={arch}", "-default-device", "--ptxas-options=-v", *_includes()]
    options.append("--no-cache")  # NVRTC's own would start the driver in every build worker
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, None, None)
    try:
        (failed,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
        log = fetch("ProgramLog").decode()
        if failed:
            raise RuntimeError(next((line for line in log.splitlines() if "error" in line), log))
        ptx = fetch("PTX")
        return Compiled(fetch("CUBIN") if arch.startswith("sm_") else ptx, ptx, log)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def offer_toolkit() -> None:
    """Beyond pip's packages, NVIDIA's finder looks only in `CUDA_HOME` or `CUDA_PATH`.

    It reads them once, so this comes before its first search.
    """
    if "CUDA_PATH" not in os.environ:
        os.environ.setdefault("CUDA_HOME", "/usr/local/cuda")


@cache
def _architectures() -> list[int]:
    from cuda.bindings import nvrtc

    offer_toolkit()
    return list(nvrtc.nvrtcGetSupportedArchs()[1])


@cache
def _includes() -> list[str]:
    from cuda.pathfinder import find_nvidia_header_directory

    offer_toolkit()
    folders = [find_nvidia_header_directory(library) for library in ("cudart", "cccl")]
    if None in folders:
        raise RuntimeError("CUDA's headers were not found.")
    return [f"-I{folder}" for folder in folders]
