"""Winograd convolution whose products take their steps in pairs (see `pairs`)."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from tvmbench.devices.cpu import Cpu
from tvmbench.integers import ceil_div, round_up
from tvmbench.kernels.cpu import estimate, gemm, pairs
from tvmbench.kernels.cpu.patches import Transformer
from tvmbench.kernels.cpu.winograd import Emitter, Winograd
from tvmbench.kernels.patches import Patches
from tvmbench.kernels.template import Cost
from tvmbench.workloads import Conv, Kernel, Workload

if TYPE_CHECKING:
    from tvmbench.kernels.cpu.code import Code, Pointer
    from tvmbench.kernels.writer import Expr

_PANEL = 4  # vectors, where register tiles are narrower


@dataclass(frozen=True)
class PairedWinograd(Winograd):
    template = "paired_winograd"

    @classmethod
    def space(cls, work: Workload, cpu: Cpu) -> Iterator[Self]:
        if isinstance(work, Conv) and pairs.suit(work):
            yield from super().space(work, cpu)

    @classmethod
    def _tile_shapes(cls, patches: Patches, cpu: Cpu) -> list[tuple[int, int]]:
        conv = patches.conv
        shapes = pairs.tile_shapes(patches.count, conv.channels, conv.filters, cpu)
        widest = min(_PANEL, ceil_div(conv.filters, cpu.lanes))
        return [(rows, widest if pairs.is_narrow(cpu) else vectors) for rows, vectors in shapes]

    def operations(self, work: Conv) -> int:
        return pairs.multiplies(super().operations(work), self.rows)

    def rounding(self, work: Conv) -> int:
        return max(super().rounding(work), pairs.ROUNDING)

    def _product_cost(self, multiply: estimate.Product, cpu: Cpu) -> Cost:
        strips = multiply.width / cpu.lanes if pairs.is_narrow(cpu) else 1
        narrow = replace(multiply, width=multiply.width / strips, runs=multiply.runs * strips)
        # Wide tiles gain a tenth on a kernel alone, and lose it again inside a network.
        return pairs.cost(narrow, multiply.thread_rows * multiply.runs, cpu, pairs.is_narrow(cpu))

    def _point_size(self, channels: int, filters: int) -> int:
        depth = pairs.Depth(channels)
        return depth.padded + depth.panel_rows * filters

    def _arrange(self, panels: Iterator[np.ndarray], cpu: Cpu) -> Iterator[np.ndarray]:
        """Each point's factors, and then [panel][point][strip][row][filter]."""
        parts = list(panels)
        points, channels, _ = parts[0].shape
        factors, packed = pairs.Depth(channels).pack(np.concatenate(parts, axis=-1))
        yield factors
        ends = np.cumsum([part.shape[-1] for part in parts])
        for panel in np.split(packed, ends[:-1], axis=-1):
            strip = _strip(panel.shape[-1], cpu)
            yield panel.reshape(points, panel.shape[1], -1, strip).transpose(0, 2, 1, 3)

    def emit(self, code: Code, kernel: Kernel, cpu: Cpu) -> None:
        _Emitter(self, code, kernel, cpu).emit()


def _strip(width: int, cpu: Cpu) -> int:
    """The part of a panel's padded width that a register tile takes."""
    return cpu.lanes if pairs.is_narrow(cpu) else width


class _Emitter(Emitter):
    @property
    def depth(self) -> pairs.Depth:
        return pairs.Depth(self.conv.channels)

    def _input_pitch(self) -> int:
        return self.depth.pitch

    def _transform_inputs(self, transformer: Transformer, block: gemm.Block, left: Pointer) -> None:
        code, depth, lanes = self.code, self.depth, self.cpu.lanes

        def weighed(value: Expr, point: Expr, channel: Expr) -> Expr:
            return pairs.weighed(
                code, value, self.weights + (point * depth.padded + channel), lanes
            )

        for tile in code.loop(*block, name="tile"):
            first, stop = (code.let(self.tiles.start(each)) for each in (tile, tile + 1))
            for patch in code.hot_loop(first, stop, name="patch"):
                points = left + patch * self.in_patch
                transformer.transform_input(patch, points, self.in_point, weighed)
                for _ in code.when(patch - first < pairs.paired_rows(self.tiles.largest)):
                    for point in code.loop(self.patches.points, name="point"):
                        depth.normalise(code, points + point * self.in_point, self.cpu)

    def _multiply(
        self,
        block: gemm.Block,
        point: Expr,
        column: Expr,
        width: int,
        left: Pointer,
        results: Pointer,
    ) -> None:
        code, depth, points = self.code, self.depth, self.patches.points
        padded = round_up(width, self.cpu.lanes)
        strip, panels = _strip(padded, self.cpu), self.weights + points * depth.padded
        for part in code.loop(padded // strip, name="strip"):
            start = (column * points + point * padded + part * strip) * depth.panel_rows
            run = depth.run(panels + start, strip)
            for tile in code.hot_loop(*block, name="tile"):
                first = code.let(self.tiles.start(tile))
                weights = run.reader(
                    tile - block.first, self.blocking.block_tiles, bool(self.knobs.prefetch)
                )
                for rows in self.tiles.sizes(code, tile):
                    sums = pairs.Tile(code, rows, strip, self.cpu.lanes)
                    inputs = left + first * self.in_patch
                    sums.multiply(inputs, depth, weights, pairs.paired_rows(self.tiles.largest))
                    sums.spill(results + (first * self.out_patch + part * strip), self.out_patch)
