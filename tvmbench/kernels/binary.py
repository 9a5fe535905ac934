"""Compiled kernels and their cache. A network is linked from the objects that the tuner timed."""

import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

from tvmbench import cache
from tvmbench.devices.cpu import Cpu
from tvmbench.kernels.template import Schedule
from tvmbench.workloads import Kernel

_SCRATCH = struct.Struct("<Q")


@dataclass(frozen=True)
class Binary:
    symbol: str
    code: bytes  # an object file
    scratch_size: int  # in floats


def symbol_of(kernel: Kernel, schedule: Schedule, cpu: Cpu) -> str:
    """A function name that changes with everything that affects the code."""
    version = cache.code_version(
        "kernels/**/*.py",
        "devices/*.py",
        "workloads.py",
        libraries=("apache-tvm", "apache-tvm-ffi"),
    )
    return f"{schedule.template}_{cache.key(kernel, schedule, cpu.isa, cpu.threads, version)}"


def save(binary: Binary) -> None:
    content = _SCRATCH.pack(binary.scratch_size) + binary.code
    cache.write_atomically(_path(binary.symbol), zlib.compress(content, level=1))


def load(symbol: str) -> Binary | None:
    """The cached kernel, unless it is missing or fails its checksum."""
    try:
        content = zlib.decompress(_path(symbol).read_bytes())
    except (FileNotFoundError, zlib.error):
        return None
    return Binary(symbol, content[_SCRATCH.size :], *_SCRATCH.unpack_from(content))


def _path(symbol: str) -> Path:
    return cache.cache_folder() / "kernels" / symbol
