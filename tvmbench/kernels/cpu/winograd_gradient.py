"""The gradient of a convolution's weights by Winograd's algorithm, transposed (see `pixel_sum`).

Both sides are taken to the points of a patch, multiplied and summed over the patches there, and
only the sums are taken back to the window's taps.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Self

from tvmbench.devices.cpu import Cpu
from tvmbench.integers import round_up
from tvmbench.kernels import cook_toom
from tvmbench.kernels.cpu import estimate, gemm
from tvmbench.kernels.cpu.patches import Transformer
from tvmbench.kernels.cpu.pieces import odd_lines
from tvmbench.kernels.cpu.pixel_sum import PixelSum, Share, total
from tvmbench.kernels.cpu.tail import Output
from tvmbench.kernels.cpu.winograd import patch_shapes
from tvmbench.kernels.patches import Patches, suits_winograd
from tvmbench.kernels.template import Cost, backward_rounding
from tvmbench.workloads import Kernel, WeightGradient, Workload

if TYPE_CHECKING:
    from tvmbench.kernels.cpu.code import Code, Pointer
    from tvmbench.kernels.writer import Expr

_TRANSFORM = 6.5  # cycles for one vector, for the estimate


@dataclass(frozen=True)
class WinogradGradient(PixelSum):
    template = "winograd_gradient"
    _STEPS = (32, 64, 128)

    patch_height: int
    patch_width: int

    @classmethod
    def space(cls, work: Workload, cpu: Cpu) -> Iterator[Self]:
        if (
            isinstance(work, WeightGradient)
            and work.has_kernels
            and suits_winograd(conv := work.conv)
        ):
            for shape in patch_shapes(conv):
                every = cls._knobs(conv, cpu, conv.channels, Patches(conv, *shape).count, 1)
                yield from (cls(*knobs, *shape) for knobs in every)

    def _patches(self, work: WeightGradient) -> Patches:
        return Patches(work.conv, self.patch_height, self.patch_width)

    def operations(self, work: WeightGradient) -> int:
        return self._patches(work).operations

    def rounding(self, work: WeightGradient) -> int:
        return backward_rounding(self._patches(work).rounding)

    def cost(self, work: WeightGradient, cpu: Cpu) -> Cost:
        conv, patches = work.conv, self._patches(work)
        panels, blocking = self._cut(conv, cpu, patches.count)
        patch = patches.points * (conv.channels + blocking.thread_panels * panels.largest)
        missed = estimate.missing(blocking.block_tiles * patch, cpu.l2_bytes)
        floats, depth = blocking.thread_tiles * patch, patches.points * conv.channels
        around = Cost(0, floats / cpu.lanes * _TRANSFORM, stalls=2 * floats * missed * estimate.FAR)
        return around + self._cost(conv, cpu, blocking, 1, conv.channels, depth)

    def emit(self, code: Code, kernel: Kernel, cpu: Cpu) -> None:
        _Emitter(self, code, kernel, cpu).emit()


class _Emitter:
    def __init__(self, knobs: WinogradGradient, code: Code, kernel: Kernel, cpu: Cpu) -> None:
        assert isinstance(kernel.work, WeightGradient)
        self.knobs, self.code, self.cpu = knobs, code, cpu
        self.conv = conv = kernel.work.conv
        self.patches, self.output = knobs._patches(kernel.work), Output.of(code, kernel)
        self.image_pitch, self.gradient_pitch, *_ = kernel.operand_pitches
        self.panels, self.blocking = knobs._cut(conv, cpu, self.patches.count)

        # Each buffer has the points outermost, an odd number of cache lines apart.
        self.pitch = odd_lines(conv.channels)
        self.panel_size = self.blocking.block_tiles * self.panels.largest
        self.left_point = odd_lines(self.blocking.block_tiles * self.pitch)
        self.right_point = odd_lines(self.blocking.thread_panels * self.panel_size)
        self.sums_point = odd_lines(conv.channels * round_up(conv.filters, cpu.lanes))
        self.part_size = self.patches.points * self.sums_point
        self.partial = code.shared_scratch(self.blocking.tile_threads * self.part_size)

    def emit(self) -> None:
        code, lanes, patches = self.code, self.cpu.lanes, self.patches
        for thread in code.threads(self.cpu.threads):
            own = Share(code, lanes, self.knobs.rows, self.panels, self.blocking, thread)
            halfway, left, right = (
                code.own_scratch(patches.points * size, thread)
                for size in (lanes, self.left_point, self.right_point)
            )
            image = code.inputs[0], self.image_pitch
            transformer = Transformer(code, patches, *image, self.output, halfway, lanes)
            for block in self.blocking.each_block(code, thread):
                for patch in code.hot_loop(*block, name="patch"):
                    step = code.let(patch - block.first)
                    transformer.transform_input(patch, left + step * self.pitch, self.left_point)
                    self._transform_gradient(own, patch, step, right)
                for point in code.loop(patches.points, name="point"):
                    self._multiply(own, block, point, left, right)
        self._transform_sums()

    def _transform_gradient(self, own: Share, patch: Expr, step: Expr, right: Pointer) -> None:
        for number, column, width in own.each_panel():
            target = right + (number * self.panel_size + step * round_up(width, own.lanes))
            for offset, lanes in self.code.vectors(width, own.lanes):
                for point, value in enumerate(self._points(patch, column + offset, lanes)):
                    target.store(point * self.right_point + offset, value)

    def _points(self, patch: Expr, filter_: Expr, lanes: int) -> list[Expr]:
        """The output transform, transposed. Cells past the output's edge count as zeros."""
        code, patches, conv, pitch = self.code, self.patches, self.conv, self.gradient_pitch
        sample, y, x = patches.locate(code, patch)
        pixel = (sample * conv.out_height + y) * conv.out_width + x
        corner, cells = code.inputs[1] + (pixel * pitch + filter_), []
        for i, j in product(range(patches.height), range(patches.width)):
            inside = code.all(
                i <= (conv.out_height - 1) % patches.height or y + i < conv.out_height,
                j <= (conv.out_width - 1) % patches.width or x + j < conv.out_width,
            )
            offset = code.index((i * conv.out_width + j) * pitch)
            cell = corner.load(code.select(inside, offset, code.index(0)), lanes)
            cell = code.widen(cell, self.cpu.lanes)
            cells.append(code.select(inside, cell, code.constant(0, self.cpu.lanes)))
        return cook_toom.apply_2d(code, patches.down.output.T, patches.across.output.T, cells)

    def _multiply(
        self, own: Share, block: gemm.Block, point: Expr, left: Pointer, right: Pointer
    ) -> None:
        channels, steps = self.conv.channels, block.stop - block.first
        partial = self.partial + (own.part * self.part_size + point * self.sums_point)
        for number, column, width in own.each_panel():
            panel = right + (point * self.right_point + number * self.panel_size)
            inputs = left + point * self.left_point
            saved = Output(self.code, partial + column * channels, round_up(width, own.lanes))
            for row, sums in own.multiply(inputs, self.pitch, panel, channels, steps, width):
                own.accumulate(sums, saved.at(row, 0), block)

    def _transform_sums(self) -> None:
        code, cpu, patches, channels = self.code, self.cpu, self.patches, self.conv.channels
        back = patches.down.weights.T, patches.across.weights.T
        for channel, column, width in gemm.each_panel_row(code, cpu, channels, self.panels):
            first = self.partial + (column * channels + channel * round_up(width, cpu.lanes))
            for offset, lanes in code.vectors(width, cpu.lanes):
                cells = (first + (i * self.sums_point + offset) for i in range(patches.points))
                points = [total(cell, lanes, self.blocking, self.part_size) for cell in cells]
                for tap, value in enumerate(cook_toom.apply_2d(code, *back, points)):
                    self.output.store(tap * channels + channel, column + offset, value, lanes)
