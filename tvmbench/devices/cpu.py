"""The CPU: what this machine has, and how to ask LLVM for its instructions."""

import platform
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from tvmbench.devices.allowance import usable_cores, usable_cpus
from tvmbench.errors import InputError

Isa = Literal["avx512", "avx2", "sse4", "neon"]


class _Instructions(NamedTuple):
    lanes: int  # float32 values in a vector register
    registers: int
    flags: set[str]  # as /proc/cpuinfo spells them
    triple: str
    llvm_cpu: str


_X86 = "x86_64-unknown-linux-gnu"
_AVX2 = {"avx2", "fma", "bmi1", "bmi2", "f16c", "movbe"}
_AVX512 = _AVX2 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}

# Best first. LLVM gets an instruction level and not the chip's name: a hypervisor may hide
# features that the name implies.
INSTRUCTION_SETS: dict[Isa, _Instructions] = {
    "avx512": _Instructions(16, 32, _AVX512, _X86, "x86-64-v4"),
    "avx2": _Instructions(8, 16, _AVX2, _X86, "x86-64-v3"),
    "sse4": _Instructions(4, 16, {"sse4_2", "popcnt"}, _X86, "x86-64-v2"),
    "neon": _Instructions(4, 32, {"asimd"}, "aarch64-unknown-linux-gnu", "generic"),
}


@dataclass(frozen=True, kw_only=True)
class Cpu:
    """All that templates know of a device, and all that a log says of it."""

    target: Literal["cpu"] = "cpu"
    name: str
    isa: Isa
    threads: int
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    adders: int = 0  # vector additions that a core can start in a cycle, beside its multiply-adds

    buffer_bytes = 1 << 62
    addresses_slices = True
    long_integers = True
    uses_host_cores = True
    build_seconds = 0.1  # about what a new kernel takes to compile

    @property
    def kind(self) -> tuple[str, str, str, int]:
        """Measurements carry over between devices of one kind."""
        return (self.target, self.name, self.isa, self.threads)

    @property
    def code_key(self) -> object:
        """All that a lowered program's generic code depends on."""
        return self.isa

    @property
    def half(self) -> bool:
        """Whether float16 is on offer. It takes instructions that convert it."""
        return self.isa != "sse4"

    @property
    def lanes(self) -> int:
        return INSTRUCTION_SETS[self.isa].lanes

    @property
    def registers(self) -> int:
        return INSTRUCTION_SETS[self.isa].registers

    @property
    def llvm_target(self) -> dict[str, str]:
        instructions = INSTRUCTION_SETS[self.isa]
        return {"kind": "llvm", "mtriple": instructions.triple, "mcpu": instructions.llvm_cpu}

    def __str__(self) -> str:
        return f"{self.name}, {self.isa}, {self.threads} thread{'s' * (self.threads != 1)}"


def find(threads: int | None) -> Cpu:
    """Describe this machine. `threads` defaults to the physical cores that we may use."""
    if threads is None:
        threads = usable_cores()
    elif not 1 <= threads <= usable_cpus():
        raise InputError(
            f"Cannot run {threads} threads: this process may use {usable_cpus()} CPUs. "
            f"Pass --threads from 1 to {usable_cpus()}."
        )
    info = _cpuinfo()
    supported = supported_isas()
    if not supported:
        raise InputError(f"This {platform.machine()} CPU has neither SSE4.2 nor NEON.")
    caches = _cache_sizes()
    l1, l2 = caches.get("1", Cpu.l1_bytes), caches.get("2", Cpu.l2_bytes)
    name, isa = _chip_name(info), supported[0]
    adders = _adders(info, isa)
    return Cpu(name=name, isa=isa, threads=threads, l1_bytes=l1, l2_bytes=l2, adders=adders)


def supported_isas() -> list[Isa]:
    """The instruction sets that this machine can run, best first."""
    info = _cpuinfo()
    flags = set(info.get("flags", info.get("Features", "")).split())
    return [isa for isa, instructions in INSTRUCTION_SETS.items() if instructions.flags <= flags]


def _cpuinfo() -> dict[str, str]:
    first_cpu = Path("/proc/cpuinfo").read_text().split("\n\n")[0]
    fields = (line.partition(":") for line in first_cpu.splitlines())
    return {key.strip(): value.strip() for key, _, value in fields}


def _chip_name(info: dict[str, str]) -> str:
    # Clouds give different generations one name ("AMD EPYC"), so the numbers are part of ours.
    if "cpu family" in info:
        return f"{info['model name']} (family {info['cpu family']}, model {info['model']})"
    return f"Arm (implementer {info.get('CPU implementer')}, part {info.get('CPU part')})"


def _adders(info: dict[str, str], isa: Isa) -> int:
    """No flag tells. Earlier AMD cores have adders too, but too few registers to gain by them."""
    if info.get("vendor_id") != "AuthenticAMD" or isa != "avx512":
        return 0
    return 1 if int(info["cpu family"]) <= 25 else 2


def _cache_sizes() -> dict[str, int]:
    """The bytes of each level's data cache, where the system tells."""
    sizes = {}
    for size in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"):
        level, kind = ((size.parent / name).read_text().strip() for name in ("level", "type"))
        if kind != "Instruction":
            sizes[level] = int(size.read_text().strip().removesuffix("K")) << 10
    return sizes
