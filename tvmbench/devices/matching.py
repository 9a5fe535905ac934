"""Finds the device here that can run code which was built for another."""

import platform
from dataclasses import replace

from tvmbench.devices import cpu, discovery, presets
from tvmbench.devices.allowance import usable_cpus
from tvmbench.devices.cpu import Cpu
from tvmbench.devices.device import Device
from tvmbench.devices.gpu import MOST_THREADS, Gpu
from tvmbench.errors import InputError


def device_for(name: str, built: Device, model: str | None, index: int | None) -> Device:
    """`model` is the preset that stood in for the device, if one did."""
    if isinstance(built, Cpu):
        if built.isa not in cpu.supported_isas():
            raise InputError(
                f"{name} was built for {built.isa}, which this {platform.machine()} CPU lacks. "
                "Compile it again here."
            )
        return replace(cpu.find(min(built.threads, usable_cpus())), isa=built.isa)

    (found,) = discovery.survey([built.target])
    if not found.devices:
        raise InputError(f"{name} was built for {built}.\n{discovery.absence(found)}")
    candidates = found.devices if index is None else [discovery.pick(found, index)]
    for gpu in candidates:
        if _can_run(gpu, built, model):
            return gpu
    here = " and ".join(map(str, candidates))
    raise InputError(f"{name} was built for {built}, and not for {here}. Compile it again here.")


def _can_run(gpu: Gpu, built: Gpu, model: str | None) -> bool:
    """Machine code needs its architecture. Source would run anywhere, but not as it was tuned."""
    family = presets.PRESETS.get(model or "")
    known = built.arch or gpu.name == built.name or (family and family.covers(gpu))
    return bool(
        known
        and gpu.arch == built.arch
        and gpu.max_threads >= min(built.max_threads, MOST_THREADS)
        and gpu.shared_bytes >= built.shared_bytes
    )
