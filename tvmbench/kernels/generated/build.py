"""Compiles a trace, or the generic schedule, to be called as a template's kernel is."""

from contextlib import suppress
from dataclasses import replace

import tvm_ffi
from tvm import tirx

from tvmbench.devices.cpu import Cpu
from tvmbench.devices.device import Device
from tvmbench.errors import InputError, gist
from tvmbench.kernels.binary import Binary, symbol_of
from tvmbench.kernels.cpu import generic as cpu_generic
from tvmbench.kernels.generated.definitions import bind, define
from tvmbench.kernels.generated.schedules import Trace
from tvmbench.kernels.generated.spaces import space_of
from tvmbench.kernels.gpu import generic as gpu_generic
from tvmbench.kernels.template import Schedule
from tvmbench.workloads import Kernel


def build(kernel: Kernel, schedule: Schedule, device: Device) -> Binary:
    symbol = symbol_of(kernel, schedule, device)
    if isinstance(schedule, Trace):
        space = space_of(Kernel(kernel.work, source=kernel.source), device)
        scheduled = space.replay(schedule).mod["main"].with_attr("tirx.is_scheduled", True)
        function = bind(scheduled, kernel, space.definition.channel_axes)
    else:
        function = define(kernel).function
        *inputs, output = function.params
        function = _with_parameters(function, [*inputs, _unused("weights"), output])
    try:
        return _compile(symbol, function, device)
    except InputError as error:  # it would end the command, and only this schedule is at fault
        raise ValueError(gist(error)) from error


def _compile(symbol: str, function: tirx.PrimFunc, device: Device) -> Binary:
    if not isinstance(device, Cpu):
        with suppress(InputError):  # in WGSL, all of a buffer's vectors must be alike and aligned
            return gpu_generic.build(symbol, function, device)
        return gpu_generic.build(symbol, _without_vectors(function), device)
    function = _with_parameters(function, [*function.params, _unused("scratch")])
    return replace(cpu_generic.build(symbol, function, device), scratch=(4,))


def _without_vectors(function: tirx.PrimFunc) -> tirx.PrimFunc:
    def serial(loop: tirx.For) -> tirx.For:
        if loop.kind != tirx.ForKind.VECTORIZED:
            return loop
        return tirx.For(loop.loop_var, loop.min, loop.extent, tirx.ForKind.SERIAL, loop.body)

    return function.with_body(tvm_ffi.structural_map(function.body, (tirx.For, serial)))


def _with_parameters(function: tirx.PrimFunc, parameters: list[object]) -> tirx.PrimFunc:
    return tirx.PrimFunc(parameters, function.body, attrs=function.attrs)


def _unused(name: str) -> object:
    return tirx.decl_buffer((1,), "float32", name, data_alignment=4, layout=None)
