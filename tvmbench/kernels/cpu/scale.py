"""A factor and a bias per channel. It streams through memory, so there is nothing to tune."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from tvmbench.devices.cpu import Cpu
from tvmbench.kernels.cpu import estimate
from tvmbench.kernels.cpu.pieces import share
from tvmbench.kernels.cpu.tail import Output
from tvmbench.kernels.template import Cost, Template
from tvmbench.workloads import Kernel, Scale, Workload

if TYPE_CHECKING:
    from tvmbench.kernels.cpu.code import Code


@dataclass(frozen=True)
class Scaling(Template):
    template = "scale"

    @classmethod
    def space(cls, work: Workload, cpu: Cpu) -> Iterator[Self]:
        if isinstance(work, Scale):
            yield cls()

    def cost(self, work: Scale, cpu: Cpu) -> Cost:
        floats = work.rows * work.channels / cpu.threads
        return Cost(arithmetic=floats / cpu.lanes, far=2 * floats * estimate.FAR)

    def emit(self, code: Code, kernel: Kernel, cpu: Cpu) -> None:
        work = kernel.work
        assert isinstance(work, Scale)
        factors, biases = code.weights, code.weights + work.channels
        threads = min(cpu.threads, work.rows)
        for thread in code.threads(threads):
            for row in code.loop(*share(work.rows, threads, thread), name="row"):
                source = code.inputs[0] + row * kernel.operand_pitches[0]
                output = Output.of(code, kernel).at(row, 0)
                for channel, lanes in code.vectors(work.channels, cpu.lanes):
                    scaled = source.load(channel, lanes) * factors.load(channel, lanes)
                    output.store(0, channel, scaled + biases.load(channel, lanes), lanes)
