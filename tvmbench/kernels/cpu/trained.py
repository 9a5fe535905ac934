"""The convolution templates for weights that change: each call packs them first."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from tvmbench.devices.cpu import Cpu
from tvmbench.integers import round_up
from tvmbench.kernels import cook_toom
from tvmbench.kernels.cpu import estimate, gemm
from tvmbench.kernels.cpu.direct import Direct, Pointwise
from tvmbench.kernels.cpu.pieces import LINE
from tvmbench.kernels.cpu.window import Depthwise
from tvmbench.kernels.cpu.winograd import Winograd
from tvmbench.kernels.template import Cost, Template, backward_rounding
from tvmbench.workloads import Conv, Kernel, TrainedConv

if TYPE_CHECKING:
    from tvmbench.kernels.cpu.code import Code, Pointer


@dataclass(frozen=True)
class _Trained(Template):
    """Mixed into the template `usual`, whose knobs it has."""

    usual: ClassVar[type[Template]]

    @classmethod
    def space(cls, work: Any, cpu: Cpu) -> Iterator[Self]:
        if isinstance(work, TrainedConv) and work.has_kernels:
            yield from (cls(**vars(schedule)) for schedule in cls._usual_space(work.conv, cpu))

    @classmethod
    def _usual_space(cls, conv: Conv, cpu: Cpu) -> Iterator[Template]:
        return cls.usual.space(conv, cpu)

    @property
    def _inner(self) -> Any:
        return self.usual(**vars(self))

    def cost(self, work: Any, cpu: Cpu) -> Cost:
        packed = self._inner.packed_size(work.conv, cpu) / cpu.threads
        cost: Cost = self._inner.cost(work.conv, cpu)
        return cost + Cost(0, stalls=2 * packed * estimate.MEMORY)

    def operations(self, work: Any) -> int:
        return int(self._inner.operations(work.conv))

    def rounding(self, work: Any) -> int:
        level: int = self._inner.rounding(work.conv)
        return level if work.op == "conv2d_forward" else backward_rounding(level)

    def pack(self, work: Any, cpu: Cpu, constants: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        return iter(())

    def packed_size(self, work: Any, cpu: Cpu) -> int:
        return 0

    def emit(self, code: Code, kernel: Kernel, cpu: Cpu) -> None:
        work = kernel.work
        assert isinstance(work, TrainedConv)
        conv, pitches = work.conv, kernel.operand_pitches
        code.weights = packed = code.shared_scratch(self._inner.packed_size(conv, cpu))
        for offset, lanes in code.vectors(self._bias_size(conv), cpu.lanes):
            packed.store(offset, code.constant(0, lanes))
        if work.biased:
            for offset, lanes in code.vectors(conv.filters, cpu.lanes):
                packed.store(offset, code.inputs[2].load(offset, lanes))
        self._pack(code, conv, cpu, code.inputs[1], pitches[1], packed + self._bias_size(conv))
        others = pitches[0], *pitches[len(work.input_shapes) :]
        self._inner.emit(code, Kernel(conv, kernel.tail, others), cpu)

    def _bias_size(self, conv: Conv) -> int:
        return round_up(conv.filters, LINE)

    @abstractmethod
    def _pack(
        self, code: Code, conv: Conv, cpu: Cpu, source: Pointer, pitch: int, target: Pointer
    ) -> None:
        """What the usual template's `pack` does to the weights."""


@dataclass(frozen=True)
class TrainedDirect(_Trained, Direct):
    template = "trained_direct"
    usual = Direct

    @classmethod
    def _usual_space(cls, conv: Conv, cpu: Cpu) -> Iterator[Template]:
        if conv.groups == 1:
            yield from (Pointwise if conv.is_pointwise else Direct).space(conv, cpu)

    def _pack(
        self, code: Code, conv: Conv, cpu: Cpu, source: Pointer, pitch: int, target: Pointer
    ) -> None:
        taps, part = prod(conv.kernel), conv.channels // self.chunks
        depth = taps * conv.channels
        for step, column, width in gemm.each_panel_row(code, cpu, depth, self._panels(conv, cpu)):
            chunk, tap = step // (taps * part), step // part % taps
            row = source + ((tap * conv.channels + chunk * part + step % part) * pitch + column)
            packed = target + (column * depth + step * round_up(width, cpu.lanes))
            for offset, lanes in code.vectors(width, cpu.lanes):
                packed.store(offset, code.widen(row.load(offset, lanes), cpu.lanes))


@dataclass(frozen=True)
class TrainedWinograd(_Trained, Winograd):
    template = "trained_winograd"
    usual = Winograd

    @classmethod
    def _usual_space(cls, conv: Conv, cpu: Cpu) -> Iterator[Template]:
        if conv.stride == (1, 1) and conv.groups == 1:
            yield from Winograd.space(conv, cpu)

    def _pack(
        self, code: Code, conv: Conv, cpu: Cpu, source: Pointer, pitch: int, target: Pointer
    ) -> None:
        patches, panels, channels = self._patches(conv), self._panels(conv, cpu), conv.channels
        for channel, column, width in gemm.each_panel_row(code, cpu, channels, panels):
            padded = round_up(width, cpu.lanes)
            row = source + (channel * pitch + column)
            packed = target + (column * (patches.points * channels) + channel * padded)
            for offset, lanes in code.vectors(width, cpu.lanes):
                taps = [
                    code.widen(row.load(tap * channels * pitch + offset, lanes), cpu.lanes)
                    for tap in range(prod(conv.kernel))
                ]
                points = cook_toom.apply_2d(
                    code, patches.down.weights, patches.across.weights, taps
                )
                for point, value in enumerate(points):
                    packed.store(point * channels * padded + offset, value)


@dataclass(frozen=True)
class TrainedDepthwise(_Trained, Depthwise):
    template = "trained_depthwise"
    usual = Depthwise

    def _bias_size(self, conv: Conv) -> int:
        return conv.filters

    def _pack(
        self, code: Code, conv: Conv, cpu: Cpu, source: Pointer, pitch: int, target: Pointer
    ) -> None:
        for tap in code.loop(prod(conv.kernel), name="tap"):
            for offset, lanes in code.vectors(conv.filters, cpu.lanes):
                target.store(tap * conv.filters + offset, source.load(tap * pitch + offset, lanes))
