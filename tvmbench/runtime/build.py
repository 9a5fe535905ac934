"""A lowered network with code for each of its kernels."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from tvmbench.devices.device import Device
from tvmbench.frontends.network import Network
from tvmbench.graph.program import ALIGNMENT, CONSTANTS_FILE, Place, Program, Step, TemplateStep
from tvmbench.integers import round_up
from tvmbench.kernels.binary import Binary
from tvmbench.kernels.template import Schedule
from tvmbench.runtime.plan import Plan
from tvmbench.workloads import Kernel, itemsize

# Fills a constant's bytes, given the lowered program's constants.
_Fill = Callable[[np.ndarray, np.ndarray], None]


@dataclass(frozen=True)
class Build:
    network: Network
    folder: Path  # the lowered program's
    device: Device
    kernels: Mapping[Kernel, tuple[Schedule, Binary]]  # a fused one only if it has a trace

    def plan(self) -> Plan:
        return self._link()[0]

    def write_constants(self, target: np.ndarray) -> None:
        source = np.asarray(np.memmap(self.folder / CONSTANTS_FILE, np.uint8, mode="r"))
        for place, fill in self._link()[1]:
            fill(place.within(target), source)

    def _link(self) -> tuple[Plan, list[tuple[Place, _Fill]]]:
        """Constants lie in the order of use, so that a kernel's last prefetches serve the next."""
        program = Program.read(self.folder)
        fills: dict[object, tuple[Place, _Fill]] = {}
        end = 0

        def append(key: object, size: int, fill: _Fill) -> Place:
            nonlocal end
            if key not in fills:
                fills[key] = Place("constant", end, size), fill
                end = round_up(end + max(size, 1), ALIGNMENT)
            return fills[key][0]

        def moved(place: Place) -> Place:
            is_constant = place.space == "constant"
            return append(place, place.size, partial(_copy, place)) if is_constant else place

        def linked(step: TemplateStep | Step) -> Step:
            *inputs, last = map(moved, step.operands)
            if isinstance(step, Step):
                if (kernel := program.kernel_of(step)) is None or kernel not in self.kernels:
                    return Step(step.symbol, (*inputs, last))
                step = TemplateStep(kernel, step.operands, ())
            (schedule, binary), work = self.kernels[step.kernel], step.kernel.work
            size = schedule.packed_size(work, self.device) * itemsize(work)
            weights = append((work, schedule, step.constants), size, partial(self._pack, step))
            return Step(binary.symbol, (*inputs, weights, last))

        steps, outputs = tuple(map(linked, program.steps)), tuple(map(moved, program.outputs))
        binaries = [*program.generic, *(binary for _, binary in self.kernels.values())]
        plan = Plan(
            precision=program.precision,
            binaries={binary.symbol: binary for binary in binaries},
            steps=steps,
            outputs=outputs,
            guards=program.guards,
            arena_size=program.arena_size,
            constants_size=end,
        )
        return plan, list(fills.values())

    def _pack(self, step: TemplateStep, target: np.ndarray, source: np.ndarray) -> None:
        (schedule, _), work = self.kernels[step.kernel], step.kernel.work
        shaped = zip(step.constants, work.constant_shapes, strict=True)
        constants = [place.within(source).view(np.float32).reshape(s) for place, s in shaped]
        schedule.pack_into(target.view(work.dtype), work, self.device, constants)


def _copy(place: Place, target: np.ndarray, source: np.ndarray) -> None:
    target[:] = place.within(source)
