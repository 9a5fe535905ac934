"""Compiles a template's kernel, or a function that has no template, for any device."""

from typing import Any

from tvmbench.devices.cpu import Cpu
from tvmbench.devices.device import Device
from tvmbench.kernels.binary import Binary
from tvmbench.kernels.cpu import build as cpu_build
from tvmbench.kernels.cpu import generic as cpu_generic
from tvmbench.kernels.generated import build as generated
from tvmbench.kernels.gpu import build as gpu_build
from tvmbench.kernels.gpu import generic as gpu_generic
from tvmbench.kernels.template import Schedule, Template
from tvmbench.workloads import Kernel


def build(kernel: Kernel, schedule: Schedule, device: Device) -> Binary:
    if not isinstance(schedule, Template):
        return generated.build(kernel, schedule, device)
    if isinstance(device, Cpu):
        return cpu_build.build(kernel, schedule, device)
    return gpu_build.build(kernel, schedule, device)


def build_generic(symbol: str, function: Any, device: Device) -> Binary:
    if isinstance(device, Cpu):
        return cpu_generic.build(symbol, function, device)
    return gpu_generic.build(symbol, function, device)
