"""The gradient of a convolution's weights, on its own register tiles (see `pixel_sum`)."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from tvmbench.devices.cpu import Cpu
from tvmbench.integers import round_up
from tvmbench.kernels.cpu import estimate, gemm
from tvmbench.kernels.cpu.padding import padded_image
from tvmbench.kernels.cpu.pieces import LINE, Pieces, odd_lines
from tvmbench.kernels.cpu.pixel_sum import PixelSum, Share, total
from tvmbench.kernels.cpu.tail import Output
from tvmbench.kernels.template import Cost
from tvmbench.workloads import Conv, Kernel, WeightGradient, Workload

if TYPE_CHECKING:
    from tvmbench.kernels.cpu.code import Code, Pointer
    from tvmbench.kernels.writer import Expr

_SLAB = 16  # cache lines of a window that are copied at a time
_COPY = 2.5  # cycles for one vector, for the estimate


@dataclass(frozen=True)
class DirectGradient(PixelSum):
    template = "direct_gradient"
    _STEPS = (64, 128, 256, 512)

    @classmethod
    def space(cls, work: Workload, cpu: Cpu) -> Iterator[Self]:
        if isinstance(work, WeightGradient) and work.has_kernels and work.conv.groups == 1:
            conv = work.conv
            lines, height = conv.batch * conv.out_height, _slabs(conv).size(0)
            yield from (
                cls(*knobs) for knobs in cls._knobs(conv, cpu, height, lines, conv.out_width)
            )

    def cost(self, work: WeightGradient, cpu: Cpu) -> Cost:
        conv, depth = work.conv, work.output_shape[0]
        panels, blocking = self._cut(conv, cpu, conv.batch * conv.out_height)
        width = blocking.thread_panels * panels.largest
        pixels = blocking.thread_tiles * conv.out_width
        right = blocking.block_tiles * conv.out_width * width
        rereads = depth / _slabs(conv).size(0) * estimate.missing(right, cpu.l2_bytes)
        copies = pixels * (depth + width) / cpu.lanes * _COPY
        around = Cost(0, copies, stalls=pixels * width * rereads * estimate.FAR)
        return around + self._cost(conv, cpu, blocking, conv.out_width, _slabs(conv).size(0), depth)

    def emit(self, code: Code, kernel: Kernel, cpu: Cpu) -> None:
        _Emitter(self, code, kernel, cpu).emit()


class _Emitter:
    def __init__(self, knobs: DirectGradient, code: Code, kernel: Kernel, cpu: Cpu) -> None:
        assert isinstance(kernel.work, WeightGradient)
        self.knobs, self.code, self.cpu = knobs, code, cpu
        self.conv = conv = kernel.work.conv
        self.depth, self.gradient_pitch = kernel.work.output_shape[0], kernel.operand_pitches[1]
        self.panels, self.blocking = knobs._cut(conv, cpu, conv.batch * conv.out_height)
        self.image = padded_image(code, conv, kernel.operand_pitches[0], cpu)
        self.slabs, self.output = _slabs(conv, self.image.pixel), Output.of(code, kernel)
        self.in_one_go = self.blocking.tile_threads == self.blocking.blocks == 1
        self.most_steps = self.blocking.block_tiles * conv.out_width
        self.pitch = odd_lines(self.slabs.largest)  # between the copied windows
        self.panel_size = odd_lines(self.most_steps * self.panels.largest)

    def emit(self) -> None:
        code, cpu, blocking, depth = self.code, self.cpu, self.blocking, self.depth
        part_size = depth * round_up(self.conv.filters, cpu.lanes)
        partial = code.shared_scratch(blocking.tile_threads * part_size * (not self.in_one_go))
        for thread in code.threads(cpu.threads):
            own = Share(code, cpu.lanes, self.knobs.rows, self.panels, blocking, thread)
            left = code.own_scratch(self.most_steps * self.pitch, thread)
            right = code.own_scratch(blocking.thread_panels * self.panel_size, thread)
            sums = partial + own.part * part_size
            for block in blocking.each_block(code, thread):
                self._multiply(own, block, left, right, sums)
        if not self.in_one_go:
            for row, column, width in gemm.each_panel_row(code, cpu, depth, self.panels):
                first = partial + (column * depth + row * round_up(width, cpu.lanes))
                for offset, lanes in code.vectors(width, cpu.lanes):
                    value = total(first + offset, lanes, blocking, part_size)
                    self.output.store(row, column + offset, value, lanes)

    def _multiply(
        self, own: Share, block: gemm.Block, left: Pointer, right: Pointer, partial: Pointer
    ) -> None:
        """A block's windows times its gradient, a slab at a time."""
        code = self.code
        steps = code.let((block.stop - block.first) * self.conv.out_width)
        self._copy_gradient(own, block, steps, right)
        for top, height in self._copy_slabs(block, left):
            for number, column, width in own.each_panel():
                panel = right + number * self.panel_size
                saved = Output(code, partial + column * self.depth, round_up(width, own.lanes))
                for row, sums in own.multiply(left, self.pitch, panel, height, steps, width):
                    if self.in_one_go:
                        sums.finish(self.output.at(top + row, column))
                    else:
                        own.accumulate(sums, saved.at(top + row, 0), block)

    def _copy_gradient(self, own: Share, block: gemm.Block, steps: Expr, right: Pointer) -> None:
        code = self.code
        for step in code.loop(steps, name="step"):
            row = code.inputs[1] + (block.first * self.conv.out_width + step) * self.gradient_pitch
            for number, column, width in own.each_panel():
                target = right + (number * self.panel_size + step * round_up(width, own.lanes))
                for offset, lanes in code.vectors(width, own.lanes):
                    target.store(offset, code.widen(row.load(column + offset, lanes), own.lanes))

    def _copy_slabs(self, block: gemm.Block, left: Pointer) -> Iterator[tuple[Expr, int]]:
        """Yield each one's first row among the weights and its height, once it is in `left`."""
        code, slabs = self.code, self.slabs
        for run in code.loop(self.depth // slabs.total, name="run"):
            for slab in code.loop(slabs.count, name="slab"):
                start = code.let(slabs.start(slab))
                for height in slabs.sizes(code, slab):
                    self._copy_windows(block, run, start, height, left)
                    yield code.let(run * slabs.total + start), height

    def _copy_windows(
        self, block: gemm.Block, run: Expr, start: Expr, height: int, left: Pointer
    ) -> None:
        code, conv, image = self.code, self.conv, self.image
        tap = run * (self.slabs.total // conv.channels)
        start += tap // conv.kernel[1] * (conv.dilation[0] * image.line)
        corner = image.start + (start + tap % conv.kernel[1] * (conv.dilation[1] * image.pixel))
        for line in code.loop(*block, name="line"):
            sample, y = line // conv.out_height, line % conv.out_height
            source = corner + (sample * image.sample + y * (conv.stride[0] * image.line))
            target = left + (line - block.first) * (conv.out_width * self.pitch)
            for x in code.loop(conv.out_width, name="pixel"):
                for offset, lanes in code.vectors(height, self.cpu.lanes):
                    value = source.load(x * (conv.stride[1] * image.pixel) + offset, lanes)
                    target.store(x * self.pitch + offset, value)


def _slabs(conv: Conv, pitch: int | None = None) -> Pieces:
    """The pieces of a run of a window's cells that lie side by side: a window row, or one tap."""
    joined = conv.dilation[1] == 1 and pitch in (None, conv.channels)
    return Pieces.of_at_most(conv.channels * (conv.kernel[1] if joined else 1), _SLAB, LINE)
