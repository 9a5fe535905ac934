"""AMD code objects: TVM's LLVM backend, then lld. No other part of ROCm is needed to build."""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from tvmbench.devices.gpu import Gpu
from tvmbench.errors import InputError

_OLDEST_LLD = 19  # the first that links code object version 6


def require() -> None:
    _linker()


def target(gpu: Gpu, limits: Mapping[str, int]) -> dict[str, object]:
    from tvm import register_global_func

    register_global_func("tvm_callback_rocm_link", _link, override=True)
    # Without AMD's device libraries, LLVM's own exp, log, tanh and the like are used.
    register_global_func("tvm_callback_rocm_bitcode_path", list, override=True)
    return {
        "kind": "rocm",
        "mcpu": gpu.arch,
        # TVM writes a barrier with no fence. From gfx90a on, LLVM then lets a thread pass it while
        # its writes to shared memory are still on their way, unless this feature is off.
        "mattr": ["-back-off-barrier", f"+wavefrontsize{gpu.warp}"],
        "thread_warp_size": gpu.warp,
        "max_threads_per_block": limits["max_num_threads"],
        **limits,
    }


def finish(module: Any, gpu: Gpu) -> tuple[bytes, int | None]:
    spills = re.search(r"\.vgpr_spill_count: +(\d+)", module.inspect_source("asm"))
    return bytes.fromhex(module.inspect_source("hsaco")), 4 * int(spills[1]) if spills else None


def _link(code: bytes) -> bytes:
    """In hexadecimal, since TVM hands it back only as text."""
    command = [_linker(), "--no-undefined", "-shared", "/dev/stdin", "-o", "-"]
    done = subprocess.run(command, input=code, capture_output=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr.decode().strip().partition("\n")[0])
    return done.stdout.hex().encode()


@cache
def _linker() -> str:
    own = Path(os.environ.get("ROCM_PATH", "/opt/rocm"), "llvm/bin/ld.lld")
    numbered = [f"ld.lld-{version}" for version in range(_OLDEST_LLD, _OLDEST_LLD + 12)]
    for path in filter(None, map(shutil.which, [str(own), *numbered, "ld.lld"])):
        banner = subprocess.run([path, "--version"], capture_output=True, text=True, check=False)
        if (found := re.search(r"LLD (\d+)", banner.stdout)) and int(found[1]) >= _OLDEST_LLD:
            return path
    raise InputError(f"No lld {_OLDEST_LLD} or later was found: apt install lld-{_OLDEST_LLD}.")
