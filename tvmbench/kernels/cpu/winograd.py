"""Winograd convolution, for stride-1 windows of up to seven taps along each axis.

The output is cut into patches. A thread takes a block of patches through all three stages while
they are in its cache: the input transform, one matrix product for each point of the transformed
patch, and the output transform.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Self

import numpy as np

from tvmbench.devices.cpu import Cpu
from tvmbench.kernels.cpu import cook_toom, gemm
from tvmbench.kernels.cpu.direct import _missing
from tvmbench.kernels.cpu.pieces import LINE, Pieces, ceil_div, round_up
from tvmbench.kernels.cpu.tail import Output
from tvmbench.kernels.template import Cost, Schedule
from tvmbench.workloads import Conv, Kernel, Workload

if TYPE_CHECKING:
    from tvmbench.kernels.cpu.code import Code, Expr, Pointer

_MIN_CHANNELS = 8  # with fewer, the transforms cost more than they save


@dataclass(frozen=True)
class _Patches:
    """How a convolution's output is cut into patches, and the transforms of one patch."""

    conv: Conv
    height: int
    width: int

    @property
    def down(self) -> cook_toom.Transforms:
        return cook_toom.transforms(self.height, self.conv.kernel[0])

    @property
    def across(self) -> cook_toom.Transforms:
        return cook_toom.transforms(self.width, self.conv.kernel[1])

    @property
    def in_height(self) -> int:
        return self.height + self.conv.kernel[0] - 1

    @property
    def in_width(self) -> int:
        return self.width + self.conv.kernel[1] - 1

    @property
    def points(self) -> int:
        return self.in_height * self.in_width

    @property
    def grid(self) -> tuple[int, int]:
        return ceil_div(self.conv.out_height, self.height), ceil_div(
            self.conv.out_width, self.width
        )

    @property
    def count(self) -> int:
        return self.conv.batch * self.grid[0] * self.grid[1]

    def locate(self, code: Code, patch: Expr) -> tuple[Expr, Expr, Expr]:
        """The sample, line and column of a patch's first output."""
        down, across = self.grid
        y, x = patch // across % down * self.height, patch % across * self.width
        return code.let(patch // (down * across)), code.let(y), code.let(x)


@dataclass(frozen=True)
class Winograd(Schedule):
    template = "winograd"

    patch_height: int
    patch_width: int
    rows: int  # patches in a register tile
    vectors: int  # its width
    panel_threads: int  # each of them transforms the input for itself, and none waits for another
    block: int
    prefetch: int  # whether to fetch the weights ahead

    @classmethod
    def space(cls, work: Workload, cpu: Cpu) -> Iterator[Self]:
        if not (
            isinstance(work, Conv)
            and work.stride == work.dilation == (1, 1)
            and 1 < max(work.kernel) < cook_toom.MAX_POINTS
            and min(work.channels, work.filters) >= _MIN_CHANNELS
            and work.groups == 1
            and not work.planar
        ):
            return
        heights = _patch_sizes(work.out_height, work.kernel[0])
        widths = _patch_sizes(work.out_width, work.kernel[1])
        square = work.kernel[0] == work.kernel[1] and work.out_height == work.out_width
        for height, width in product(heights, widths):
            if square and not 0 <= width - height <= 2:  # a mirror image, or lopsided
                continue
            patches = _Patches(work, height, width)
            for rows, vectors in gemm.tile_shapes(patches.count, work.filters, cpu):
                whole = cls(height, width, rows, vectors, 1, 1, 0)._blocking(patches, cpu)
                for split in gemm.thread_splits(whole.tiles, whole.panels, cpu.threads):
                    tiles = ceil_div(whole.tiles, cpu.threads // split)
                    for block, prefetch in product(gemm.block_sizes(tiles, 160 // rows), (0, 1)):
                        yield cls(height, width, rows, vectors, split, block, prefetch)

    def _patches(self, conv: Conv) -> _Patches:
        return _Patches(conv, self.patch_height, self.patch_width)

    def _tiles(self, patches: _Patches, cpu: Cpu) -> Pieces:
        return Pieces.of_at_most(patches.count, self.rows, 1, cpu.threads // self.panel_threads)

    def _panels(self, conv: Conv, cpu: Cpu) -> Pieces:
        return Pieces.of_at_most(conv.filters, self.vectors, cpu.lanes, self.panel_threads)

    def _blocking(self, patches: _Patches, cpu: Cpu) -> gemm.Blocking:
        tiles, panels = self._tiles(patches, cpu), self._panels(patches.conv, cpu)
        return gemm.Blocking(tiles.count, panels.count, cpu.threads, self.panel_threads, self.block)

    def cost(self, work: Conv, cpu: Cpu) -> Cost:
        patches = self._patches(work)
        blocking, points = self._blocking(patches, cpu), patches.points
        rows = patches.count / blocking.tiles
        width = round_up(work.filters, cpu.lanes) / blocking.panels
        vectors = width / cpu.lanes
        products = blocking.thread_tiles * blocking.thread_panels * points
        l1, l2 = cpu.l1_bytes / 4, cpu.l2_bytes / 4

        inputs = blocking.thread_tiles * rows * points * work.channels
        outputs = products * rows * width
        weights = blocking.thread_panels * points * work.channels * width
        block_data = (inputs + outputs / blocking.thread_panels) / blocking.blocks
        reloaded = weights * (blocking.blocks - 1) * _missing(weights + block_data, l2)
        cold = weights / gemm.MEMORY_FLOATS_PER_CYCLE + reloaded / gemm.FAR_FLOATS_PER_CYCLE
        evicted = _missing(block_data + weights / blocking.thread_panels / 2, l2)
        spilled = inputs * blocking.thread_panels * evicted / gemm.FAR_FLOATS_PER_CYCLE
        run_misses = _missing(work.channels * width, l1) + 1 / blocking.block_tiles
        near = products * work.channels * (width * min(run_misses, 1) + rows)
        transforms = (inputs + outputs) / cpu.lanes * (4 + 6 * _missing(block_data, l2))
        per_product = 0.8 * rows * vectors + 10 + work.channels * 0.1 * self.prefetch
        return Cost(
            arithmetic=products * work.channels * gemm.step_cycles(rows, vectors),
            overhead=products * per_product + transforms,
            near=near / gemm.NEAR_FLOATS_PER_CYCLE,
            far=cold + spilled,
            stalls=cold * (0.1 if self.prefetch else 0.6) + 0.3 * spilled,
        )

    def packed_size(self, work: Conv, cpu: Cpu) -> int:
        filters = round_up(work.filters, cpu.lanes)
        return round_up(filters, LINE) + filters * self._patches(work).points * work.channels

    def pack(self, work: Conv, cpu: Cpu, constants: Sequence[np.ndarray]) -> np.ndarray:
        """Weights are transformed in float64, and become [panel][point][channel][filter]."""
        weights, bias = constants
        patches = self._patches(work)
        both_axes = np.kron(patches.down.weights, patches.across.weights)
        taps = weights.transpose(2, 3, 1, 0).reshape(-1, work.channels, work.filters)
        runs = gemm.pack_panels(taps, self._panels(work, cpu))
        panels = [(both_axes @ run.reshape(len(taps), -1)).astype(np.float32) for run in runs]
        return gemm.with_bias(bias, [panel.ravel() for panel in panels])

    def emit(self, code: Code, kernel: Kernel, cpu: Cpu) -> None:
        conv = kernel.work
        assert isinstance(conv, Conv)
        patches, panels = self._patches(conv), self._panels(conv, cpu)
        tiles, blocking = self._tiles(patches, cpu), self._blocking(patches, cpu)
        first_panel = code.weights + round_up(conv.filters, LINE)

        # Both buffers are [point][patch][channel]. Odd counts of cache lines between patches and
        # between points keep them from falling into the same few cache sets.
        block_patches = blocking.block_tiles * tiles.largest
        in_patch = _odd_lines(conv.channels)
        in_point = _odd_lines(block_patches * in_patch)
        out_patch = panels.largest
        out_point = _odd_lines(block_patches * out_patch)

        for thread in code.threads(cpu.threads):
            inputs = code.scratch(patches.points * in_point, thread, cpu.threads)
            products = code.scratch(patches.points * out_point, thread, cpu.threads)
            halfway = code.scratch(patches.points * cpu.lanes, thread, cpu.threads)
            stages = _Stages(code, kernel, patches, halfway, cpu.lanes)
            for first_tile, stop_tile in blocking.each_block(code, thread):
                first, stop = (code.let(tiles.start(t, code)) for t in (first_tile, stop_tile))
                for patch in code.loop(first, stop, name="patch"):
                    stages.transform_input(patch, inputs + (patch - first) * in_patch, in_point)

                for panel in blocking.each_panel(code, thread):
                    column = code.let(panels.start(panel, code))
                    for width in panels.sizes(code, panel):
                        padded = round_up(width, cpu.lanes)
                        for point, tile in (
                            (point, tile)
                            for point in code.loop(patches.points, name="point")
                            for tile in code.loop(first_tile, stop_tile, name="tile")
                        ):
                            row = code.let(tiles.start(tile, code) - first)
                            left = inputs + (point * in_point + row * in_patch)
                            run = (
                                first_panel
                                + (column * patches.points + point * padded) * conv.channels
                            )
                            ahead = gemm.Lookahead.after(
                                run, conv.channels, padded, tile - first_tile, blocking.block_tiles
                            )
                            for rows in tiles.sizes(code, tile):
                                sums = gemm.RegisterTile(code, rows, width, cpu.lanes)
                                sums.clear()
                                for step in code.loop(conv.channels, name="channel"):
                                    if self.prefetch:
                                        ahead.step(step)
                                    sums.add_product(left + step, in_patch, run + step * padded)
                                target = products + (point * out_point + row * out_patch)
                                sums.spill(target, out_patch)

                    stop_column = code.min(panels.start(panel + 1, code), conv.filters)
                    for patch in code.loop(first, stop, name="patch"):
                        source = products + (patch - first) * out_patch
                        stages.transform_output(patch, source, out_point, column, stop_column)


@dataclass(frozen=True)
class _Stages:
    """The two transforms. Each goes along one axis into `halfway`, and then along the other."""

    code: Code
    kernel: Kernel
    patches: _Patches
    halfway: Pointer
    lanes: int

    def transform_input(self, patch: Expr, target: Pointer, point_step: int) -> None:
        code, patches, conv = self.code, self.patches, self.patches.conv
        pitch = self.kernel.operand_pitches[0]
        sample, y, x = patches.locate(code, patch)
        top, left = code.let(y - conv.padding[0]), code.let(x - conv.padding[1])
        corner = code.inputs[0] + ((sample * conv.height + top) * conv.width + left) * pitch
        whole_rows = code.all(left >= 0, left + patches.in_width <= conv.width)

        for channel, lanes in code.vectors(conv.channels, self.lanes):
            for row in code.loop(patches.in_height, name="row"):
                line = corner + (row * (conv.width * pitch) + channel)
                inside = code.all(top + row >= 0, top + row < conv.height)
                cells = [code.register(lanes) for _ in range(patches.in_width)]
                for unchecked in code.branch(code.all(inside, whole_rows)):
                    for i, cell in enumerate(cells):
                        present = unchecked or code.all(
                            inside, left + i >= 0, left + i < conv.width
                        )
                        for loaded in code.branch(present):
                            cell.value = (
                                line.load(i * pitch, lanes) if loaded else code.constant(0, lanes)
                            )
                values = [cell.value for cell in cells]
                for i, value in enumerate(
                    cook_toom.apply(code, patches.across.input, values, lanes)
                ):
                    self.halfway.store((i * patches.in_height + row) * self.lanes, value)
            for i in code.loop(patches.in_width, name="column"):
                column = self.halfway + i * (patches.in_height * self.lanes)
                values = [column.load(row * self.lanes, lanes) for row in range(patches.in_height)]
                points = target + (i * point_step + channel)
                for row, value in enumerate(
                    cook_toom.apply(code, patches.down.input, values, lanes)
                ):
                    points.store(row * patches.in_width * point_step, value)

    def transform_output(
        self, patch: Expr, source: Pointer, point_step: int, first_filter: Expr, stop_filter: Expr
    ) -> None:
        code, patches, conv, lanes = self.code, self.patches, self.patches.conv, self.lanes
        sample, y, x = patches.locate(code, patch)
        output = Output.of(code, self.kernel)
        corner = code.let((sample * conv.out_height + y) * conv.out_width + x)
        rows = code.let(code.min(conv.out_height - y, patches.height))
        last_patch_width = (conv.out_width - 1) % patches.width + 1
        whole, rest = conv.filters - conv.filters % lanes, conv.filters % lanes

        for vector in code.loop((stop_filter - first_filter + (lanes - 1)) // lanes, name="vector"):
            filter_ = code.let(first_filter + vector * lanes)
            for i in code.loop(patches.in_width, name="column"):
                points = source + (i * point_step + vector * lanes)
                step = patches.in_width * point_step
                values = [points.load(row * step, lanes) for row in range(patches.in_height)]
                for row, value in enumerate(
                    cook_toom.apply(code, patches.down.output, values, lanes)
                ):
                    self.halfway.store((row * patches.in_width + i) * lanes, value)
            bias = code.let(code.weights.load(filter_, lanes))
            for row in code.loop(rows, name="row"):
                line = self.halfway + row * (patches.in_width * lanes)
                values = [line.load(i * lanes, lanes) for i in range(patches.in_width)]
                results = cook_toom.apply(code, patches.across.output, values, lanes)
                target = output.at(corner + row * conv.out_width, filter_)
                for full in code.branch(filter_ < whole if rest else True):
                    for i, value in enumerate(results):
                        for inside in code.branch(i < last_patch_width or x + i < conv.out_width):
                            if inside:
                                target.store(i, 0, value + bias, lanes if full else rest)


def _patch_sizes(outputs: int, taps: int) -> list[int]:
    """Patch sizes along one axis: for each number of patches, the smallest that covers it."""
    largest = cook_toom.MAX_POINTS - taps + 1 if taps > 1 else 1
    sizes = range(min(2, largest), largest + 1)
    return sorted({Pieces.of_at_most(outputs, size).largest for size in sizes})


def _odd_lines(floats: int) -> int:
    return (ceil_div(floats, LINE) | 1) * LINE
