"""Compiled kernels and their cache. A network is linked from the code that the tuner timed."""

import zlib
from dataclasses import dataclass
from pathlib import Path

from pydantic import ConfigDict, TypeAdapter, with_config

from tvmbench import cache
from tvmbench.devices.device import Device
from tvmbench.kernels.template import Schedule
from tvmbench.workloads import Kernel

Extent = tuple[int, int, int]

# All of ours that a kernel's code comes from.
SOURCES = ("kernels/**/*.py", "devices/*.py", "toolchains/*.py", "integers.py", "workloads.py")

_BYTES_AS_TEXT = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


@with_config(_BYTES_AS_TEXT)
@dataclass(frozen=True)
class Launch:
    """One function on a GPU. All its parameters are buffers."""

    name: str
    code: bytes  # in the form that the target's driver loads
    grid: Extent
    block: Extent
    arguments: tuple[int, ...]  # each is a position among the binary's operands and scratch
    spilled: int | None = None  # bytes of registers, where the compiler tells


@with_config(_BYTES_AS_TEXT)
@dataclass(frozen=True)
class Binary:
    """Takes its operands and then its scratch. A template's are `(*inputs, weights, output)`."""

    symbol: str
    scratch: tuple[int, ...] = ()  # the bytes of each buffer
    code: bytes = b""  # for a CPU: an object file
    launches: tuple[Launch, ...] = ()  # for a GPU


_JSON = TypeAdapter(Binary)


def symbol_of(kernel: Kernel, schedule: Schedule, device: Device) -> str:
    """A name that changes with all that affects the code. A template may read any of the device."""
    return f"{schedule.template}_{cache.key(kernel, schedule, device, version())}"


def version() -> str:
    return cache.code_version(*SOURCES, libraries=("apache-tvm", "apache-tvm-ffi"))


def checksum(binary: Binary) -> int:
    return zlib.crc32(_JSON.dump_json(binary))


def save(binary: Binary) -> None:
    cache.write_atomically(_path(binary.symbol), zlib.compress(_JSON.dump_json(binary), level=1))


def load(symbol: str) -> Binary | None:
    """The cached kernel, unless it is missing or fails its checksum."""
    try:
        return _JSON.validate_json(zlib.decompress(_path(symbol).read_bytes()))
    except (FileNotFoundError, zlib.error):
        return None


def _path(symbol: str) -> Path:
    return cache.cache_folder() / "kernels" / symbol
