"""The gradient of a convolution's weights, on the convolutions' own register tiles and transforms.

It is a matrix product that sums over the pixels: the transposed windows times the output's
gradient. Threads may share out the pixels, and their sums are then added at the end. Each takes a
block of pixels at a time, and first copies both sides to where they are read in order.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from operator import add
from typing import TYPE_CHECKING, ClassVar, Self

from tvmbench.devices.cpu import Cpu
from tvmbench.integers import ceil_div, round_up
from tvmbench.kernels import cook_toom
from tvmbench.kernels.cpu import estimate, gemm
from tvmbench.kernels.cpu.padding import padded_image
from tvmbench.kernels.cpu.patches import Transformer
from tvmbench.kernels.cpu.pieces import LINE, Pieces, odd_lines, share
from tvmbench.kernels.cpu.tail import Output
from tvmbench.kernels.cpu.winograd import patch_shapes
from tvmbench.kernels.patches import Patches, suits_winograd
from tvmbench.kernels.template import Cost, Schedule, backward_rounding
from tvmbench.workloads import Conv, Kernel, WeightGradient, Workload

if TYPE_CHECKING:
    from tvmbench.kernels.cpu.code import Code, Pointer
    from tvmbench.kernels.writer import Expr

_SLAB = 16  # cache lines of a window that are copied at a time

# For the estimate, in cycles for one vector:
_COPY = 2.5
_TRANSFORM = 6.5


@dataclass(frozen=True)
class _Sum(Schedule):
    _STEPS: ClassVar[tuple[int, ...]]  # the pixels or patches that a block may have

    rows: int  # of the weights, in a register tile
    vectors: int  # its width
    panel_threads: int  # threads that take the same pixels and different filters
    block: int  # lines of pixels, or patches

    @classmethod
    def _knobs(
        cls, conv: Conv, cpu: Cpu, height: int, parts: int, steps: int
    ) -> Iterator[tuple[int, int, int, int]]:
        """For sums of `height` rows at a time, over `parts` of so many `steps` each."""
        for rows, vectors in gemm.tile_shapes(height, conv.filters, cpu):
            panels = Pieces.of_at_most(conv.filters, vectors, cpu.lanes).count
            for split in gemm.thread_splits(parts, panels, cpu.threads):
                most = ceil_div(parts, cpu.threads // split)
                for block in sorted({min(ceil_div(wanted, steps), most) for wanted in cls._STEPS}):
                    yield rows, vectors, split, block

    def _cut(self, conv: Conv, cpu: Cpu, parts: int) -> tuple[Pieces, gemm.Blocking]:
        panels = Pieces.of_at_most(conv.filters, self.vectors, cpu.lanes, self.panel_threads)
        return panels, gemm.Blocking(
            parts, panels.count, cpu.threads, self.panel_threads, self.block
        )

    def _cost(
        self, conv: Conv, cpu: Cpu, blocking: gemm.Blocking, steps: int, height: int, depth: int
    ) -> Cost:
        """Of the products, whose result has `depth` rows. A part of a block has so many `steps`."""
        rows = height / Pieces.of_at_most(height, self.rows).count
        width = round_up(conv.filters, cpu.lanes) / blocking.panels
        tiles, vectors = depth / rows * blocking.thread_panels, width / cpu.lanes
        all_steps, sums = blocking.thread_tiles * steps, tiles * rows * width
        in_block = blocking.block_tiles * steps * (width + height)
        spilled = blocking.blocks * estimate.missing(sums, cpu.l2_bytes) + blocking.tile_threads
        return Cost(
            arithmetic=tiles * all_steps * estimate.step_cycles(rows, vectors),
            overhead=tiles * blocking.blocks * estimate.tile_cycles(rows, 2 * vectors),
            near=tiles * all_steps * (width + LINE) * estimate.NEAR,
            far=tiles * all_steps * LINE * estimate.missing(in_block, cpu.l2_bytes) * estimate.FAR,
            stalls=sums * spilled * estimate.MEMORY,
        )

    def _multiply(
        self,
        code: Code,
        cpu: Cpu,
        sides: tuple[Pointer, int, Pointer],
        size: tuple[int, Expr, int],
    ) -> Iterator[tuple[Expr, gemm.RegisterTile]]:
        """Yield each tile's first row and its sums. The left side's steps are `pitch` apart."""
        (left, pitch, right), (height, steps, width) = sides, size
        tiles, padded = Pieces.of_at_most(height, self.rows), round_up(width, cpu.lanes)
        for tile in code.hot_loop(0, tiles.count, name="tile"):
            row = code.let(tiles.start(tile))
            for rows in tiles.sizes(code, tile):
                sums = gemm.RegisterTile(code, rows, width, cpu.lanes)
                sums.clear()
                for step in code.loop(steps, name="step"):
                    sums.add_product(left + (step * pitch + row), 1, right + step * padded)
                yield row, sums


def _accumulate(code: Code, sums: gemm.RegisterTile, target: Output, is_first: Expr) -> None:
    """A block's sums start from zero and are added afterwards, which keeps rounding small."""
    for first in code.branch(is_first):
        onto = replace(target, residual=target.target, residual_pitch=target.pitch)
        sums.finish(target if first else onto)


def _own_panels(
    code: Code, panels: Pieces, blocking: gemm.Blocking, thread: Expr
) -> Iterator[tuple[Expr, Expr, int]]:
    """Yield each panel's number among the thread's, its first filter and its width."""
    first, _ = share(panels.count, blocking.panel_threads, thread % blocking.panel_threads)
    for panel in blocking.each_panel(code, thread):
        number, column = code.let(panel - first), code.let(panels.start(panel))
        yield from ((number, column, width) for width in panels.sizes(code, panel))


def _is_first(blocking: gemm.Blocking, thread: Expr, block: gemm.Block) -> Expr:
    start, _ = share(blocking.tiles, blocking.tile_threads, thread // blocking.panel_threads)
    return blocking.blocks == 1 or block.first <= start


@dataclass(frozen=True)
class DirectGradient(_Sum):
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
        width, pixels = (
            blocking.thread_panels * panels.largest,
            blocking.thread_tiles * conv.out_width,
        )
        right = blocking.block_tiles * conv.out_width * width
        rereads = depth / _slabs(conv).size(0) * estimate.missing(right, cpu.l2_bytes)
        copies = pixels * (depth + width) / cpu.lanes * _COPY
        around = Cost(0, copies, stalls=pixels * width * rereads * estimate.FAR)
        return around + self._cost(conv, cpu, blocking, conv.out_width, _slabs(conv).size(0), depth)

    def emit(self, code: Code, kernel: Kernel, cpu: Cpu) -> None:
        assert isinstance(kernel.work, WeightGradient)
        conv, depth = kernel.work.conv, kernel.work.output_shape[0]
        panels, blocking = self._cut(conv, cpu, conv.batch * conv.out_height)
        image = padded_image(code, conv, kernel.operand_pitches[0], cpu)
        slabs, output = _slabs(conv, image.pixel), Output.of(code, kernel)
        in_one_go = blocking.tile_threads == blocking.blocks == 1
        part_size = depth * round_up(conv.filters, cpu.lanes)
        partial = code.shared_scratch(blocking.tile_threads * part_size * (not in_one_go))
        most_steps, pitch = blocking.block_tiles * conv.out_width, odd_lines(slabs.largest)
        panel_size = odd_lines(most_steps * panels.largest)

        def copy_gradient(block: gemm.Block, steps: Expr) -> None:
            for step in code.loop(steps, name="step"):
                row = (
                    code.inputs[1]
                    + (block.first * conv.out_width + step) * kernel.operand_pitches[1]
                )
                for number, column, width in _own_panels(code, panels, blocking, thread):
                    target = right + (number * panel_size + step * round_up(width, cpu.lanes))
                    for offset, lanes in code.vectors(width, cpu.lanes):
                        target.store(
                            offset, code.widen(row.load(column + offset, lanes), cpu.lanes)
                        )

        def copy_windows(block: gemm.Block, run: Expr, start: Expr, height: int) -> None:
            tap = run * (slabs.total // conv.channels)
            start += tap // conv.kernel[1] * (conv.dilation[0] * image.line)
            corner = image.start + (start + tap % conv.kernel[1] * (conv.dilation[1] * image.pixel))
            for line in code.loop(*block, name="line"):
                sample, y = line // conv.out_height, line % conv.out_height
                source = corner + (sample * image.sample + y * (conv.stride[0] * image.line))
                target = left + (line - block.first) * (conv.out_width * pitch)
                for x in code.loop(conv.out_width, name="pixel"):
                    for offset, lanes in code.vectors(height, cpu.lanes):
                        value = source.load(x * (conv.stride[1] * image.pixel) + offset, lanes)
                        target.store(x * pitch + offset, value)

        def multiply(first_row: Expr, height: int, steps: Expr, is_first: Expr) -> None:
            for number, column, width in _own_panels(code, panels, blocking, thread):
                sides, padded = (
                    (left, pitch, right + number * panel_size),
                    round_up(width, cpu.lanes),
                )
                own = Output(code, sums_of_thread + column * depth, padded)
                for row, sums in self._multiply(code, cpu, sides, (height, steps, width)):
                    if in_one_go:
                        sums.finish(output.at(first_row + row, column))
                    else:
                        _accumulate(code, sums, own.at(first_row + row, 0), is_first)

        for thread in code.threads(cpu.threads):
            left = code.own_scratch(most_steps * pitch, thread)
            right = code.own_scratch(blocking.thread_panels * panel_size, thread)
            sums_of_thread = partial + thread // self.panel_threads * part_size
            for block in blocking.each_block(code, thread):
                steps = code.let((block.stop - block.first) * conv.out_width)
                copy_gradient(block, steps)
                for run in code.loop(depth // slabs.total, name="run"):
                    for slab in code.loop(slabs.count, name="slab"):
                        start = code.let(slabs.start(slab))
                        for height in slabs.sizes(code, slab):
                            copy_windows(block, run, start, height)
                            first_row = code.let(run * slabs.total + start)
                            multiply(first_row, height, steps, _is_first(blocking, thread, block))
        if not in_one_go:
            for row, column, width in gemm.each_panel_row(code, cpu, depth, panels):
                first = partial + (column * depth + row * round_up(width, cpu.lanes))
                for offset, lanes in code.vectors(width, cpu.lanes):
                    total = _total(first + offset, lanes, blocking, part_size)
                    output.store(row, column + offset, total, lanes)


def _slabs(conv: Conv, pitch: int | None = None) -> Pieces:
    """The pieces of a run of a window's cells that lie side by side: a window row, or one tap."""
    joined = conv.dilation[1] == 1 and pitch in (None, conv.channels)
    return Pieces.of_at_most(conv.channels * (conv.kernel[1] if joined else 1), _SLAB, LINE)


def _total(first: Pointer, lanes: int, blocking: gemm.Blocking, spacing: int) -> Expr:
    """Of the threads that shared out the pixels."""
    return reduce(add, (first.load(i * spacing, lanes) for i in range(blocking.tile_threads)))


@dataclass(frozen=True)
class WinogradGradient(_Sum):
    """The forward algorithm, transposed.

    Both sides are taken to the points of a patch, multiplied and summed over the patches there, and
    only the sums are taken back to the window's taps.
    """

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
        assert isinstance(kernel.work, WeightGradient)
        conv, patches = kernel.work.conv, self._patches(kernel.work)
        panels, blocking = self._cut(conv, cpu, patches.count)
        channels, pitch = conv.channels, odd_lines(conv.channels)
        # Each buffer has the points outermost, an odd number of cache lines apart.
        panel_size = blocking.block_tiles * panels.largest
        left_point = odd_lines(blocking.block_tiles * pitch)
        right_point = odd_lines(blocking.thread_panels * panel_size)
        sums_point = odd_lines(channels * round_up(conv.filters, cpu.lanes))
        part_size = patches.points * sums_point
        partial = code.shared_scratch(blocking.tile_threads * part_size)

        image, output = (code.inputs[0], kernel.operand_pitches[0]), Output.of(code, kernel)

        def multiply(point: Expr, steps: Expr, is_first: Expr) -> None:
            of_point = partial + (thread // self.panel_threads * part_size + point * sums_point)
            for number, column, width in _own_panels(code, panels, blocking, thread):
                panel = right + (point * right_point + number * panel_size)
                sides = left + point * left_point, pitch, panel
                own = Output(code, of_point + column * channels, round_up(width, cpu.lanes))
                for row, sums in self._multiply(code, cpu, sides, (channels, steps, width)):
                    _accumulate(code, sums, own.at(row, 0), is_first)

        for thread in code.threads(cpu.threads):
            halfway, left, right = (
                code.own_scratch(patches.points * size, thread)
                for size in (cpu.lanes, left_point, right_point)
            )
            transformer = Transformer(code, patches, *image, output, halfway, cpu.lanes)
            for block in blocking.each_block(code, thread):
                for patch in code.hot_loop(*block, name="patch"):
                    step = code.let(patch - block.first)
                    transformer.transform_input(patch, left + step * pitch, left_point)
                    for number, column, width in _own_panels(code, panels, blocking, thread):
                        target = right + (number * panel_size + step * round_up(width, cpu.lanes))
                        for offset, lanes in code.vectors(width, cpu.lanes):
                            points = _gradient_points(
                                transformer, kernel, patch, column + offset, lanes
                            )
                            for point, value in enumerate(points):
                                target.store(point * right_point + offset, value)
                for point in code.loop(patches.points, name="point"):
                    multiply(point, block.stop - block.first, _is_first(blocking, thread, block))

        back = patches.down.weights.T, patches.across.weights.T
        for channel, column, width in gemm.each_panel_row(code, cpu, channels, panels):
            first = partial + (column * channels + channel * round_up(width, cpu.lanes))
            for offset, lanes in code.vectors(width, cpu.lanes):
                points = [
                    _total(first + (point * sums_point + offset), lanes, blocking, part_size)
                    for point in range(patches.points)
                ]
                for tap, value in enumerate(cook_toom.apply_2d(code, *back, points)):
                    output.store(tap * channels + channel, column + offset, value, lanes)


def _gradient_points(
    of: Transformer, kernel: Kernel, patch: Expr, filter_: Expr, lanes: int
) -> list[Expr]:
    """The output transform, transposed. Cells past the output's edge count as zeros."""
    code, patches, conv, pitch = of.code, of.patches, of.patches.conv, kernel.operand_pitches[1]
    sample, y, x = patches.locate(code, patch)
    corner = code.inputs[1] + (
        ((sample * conv.out_height + y) * conv.out_width + x) * pitch + filter_
    )
    cells = []
    for i, j in product(range(patches.height), range(patches.width)):
        inside = code.all(
            i <= (conv.out_height - 1) % patches.height or y + i < conv.out_height,
            j <= (conv.out_width - 1) % patches.width or x + j < conv.out_width,
        )
        offset = code.select(inside, code.index((i * conv.out_width + j) * pitch), code.index(0))
        cell = code.widen(corner.load(offset, lanes), of.lanes)
        cells.append(code.select(inside, cell, code.constant(0, of.lanes)))
    return cook_toom.apply_2d(code, patches.down.output.T, patches.across.output.T, cells)
