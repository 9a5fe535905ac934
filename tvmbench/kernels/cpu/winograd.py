"""Winograd convolution, for windows of up to seven taps along each axis.

The output is cut into patches. A thread takes a block of patches through all three stages while
they are in its cache: the input transform, one matrix product for each point of the transformed
patch, and the output transform.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from typing import TYPE_CHECKING, Self

import numpy as np

from tvmbench.devices.cpu import Cpu
from tvmbench.integers import ceil_div, round_up
from tvmbench.kernels import cook_toom
from tvmbench.kernels.cpu import estimate, gemm, merging
from tvmbench.kernels.cpu.patches import Transformer
from tvmbench.kernels.cpu.pieces import LINE, Pieces, odd_lines
from tvmbench.kernels.cpu.tail import Output
from tvmbench.kernels.patches import Patches, suits_winograd
from tvmbench.kernels.template import Cost, Template, pad_to
from tvmbench.workloads import Conv, Kernel, Workload, itemsize

if TYPE_CHECKING:
    from tvmbench.kernels.cpu.code import Code, Pointer
    from tvmbench.kernels.writer import Expr

_MOST_PATCHES = 160  # in a block

# For the estimate, in cycles for one vector of one point:
_TRANSFORM_IN = 6.5
_TRANSFORM_OUT = 3.4
_TRANSFORM_MISS = 3.9  # more, where a block outgrows L2


@dataclass(frozen=True)
class Winograd(Template):
    template = "winograd"
    wide_weights = True  # the transforms would amplify their rounding

    patch_height: int
    patch_width: int
    rows: int  # patches in a register tile
    vectors: int  # a panel's width
    panel_threads: int  # each of them transforms the input for itself, and none waits for another
    block: int
    prefetch: int  # whether to fetch the weights ahead

    @classmethod
    def space(cls, work: Workload, cpu: Cpu) -> Iterator[Self]:
        if not (isinstance(work, Conv) and _suits(conv := merging.merged(work))):
            return
        for height, width in patch_shapes(conv):
            patches = _patches_of(work, height, width)
            for rows, vectors in cls._tile_shapes(patches, cpu):
                whole = cls(height, width, rows, vectors, 1, 1, 0)._blocking(patches, cpu)
                for split in gemm.thread_splits(whole.tiles, whole.panels, cpu.threads):
                    tiles = ceil_div(whole.tiles, cpu.threads // split)
                    blocks = gemm.block_sizes(tiles, _MOST_PATCHES // rows)
                    for block, prefetch in product(blocks, (0, 1)):
                        yield cls(height, width, rows, vectors, split, block, prefetch)

    @classmethod
    def _tile_shapes(cls, patches: Patches, cpu: Cpu) -> list[tuple[int, int]]:
        """No panel may reach into the next group."""
        groups, filters = patches.conv.groups, _group(patches.conv).filters
        shapes = gemm.tile_shapes(patches.count, filters, cpu)
        return [(r, v) for r, v in shapes if groups == 1 or filters % (v * cpu.lanes) == 0]

    def _patches(self, conv: Conv) -> Patches:
        return _patches_of(conv, self.patch_height, self.patch_width)

    def _tiles(self, patches: Patches, cpu: Cpu) -> Pieces:
        return Pieces.of_at_most(patches.count, self.rows, 1, cpu.threads // self.panel_threads)

    def _panels(self, conv: Conv, cpu: Cpu) -> Pieces:
        multiple = self.panel_threads if conv.groups == 1 else 1
        return Pieces.of_at_most(conv.filters, self.vectors, cpu.lanes, multiple)

    def _blocking(self, patches: Patches, cpu: Cpu) -> gemm.Blocking:
        tiles, panels = self._tiles(patches, cpu), self._panels(patches.conv, cpu)
        return gemm.Blocking(tiles.count, panels.count, cpu.threads, self.panel_threads, self.block)

    def operations(self, work: Conv) -> int:
        return self._patches(work).operations

    def rounding(self, work: Conv) -> int:
        return self._patches(work).rounding

    def cost(self, work: Conv, cpu: Cpu) -> Cost:
        patches = self._patches(work)
        conv, blocking = patches.conv, self._blocking(patches, cpu)
        width = round_up(conv.filters, cpu.lanes) / blocking.panels
        multiply = estimate.Product(
            blocking,
            rows=patches.count / blocking.tiles,
            width=width,
            runs=patches.points,
            steps=conv.channels // conv.groups,
            pitch=odd_lines(conv.channels),
            row_size=patches.points * (conv.channels + width),
            prefetch=bool(self.prefetch),
        )
        thread_width = blocking.thread_panels * width
        extra = _TRANSFORM_MISS * estimate.missing(multiply.block, cpu.l2_bytes)
        per_point = conv.channels * (_TRANSFORM_IN + extra) + thread_width * (
            _TRANSFORM_OUT + extra
        )
        transforms = multiply.thread_rows * patches.points * per_point / cpu.lanes
        pixels = conv.out_pixels / blocking.tile_threads
        transforms += pixels * conv.channels * (conv.stride != work.stride)  # the merged image
        exchange = estimate.exchange(
            blocking, pixels * conv.channels, pixels * thread_width, thread_width
        )
        return self._product_cost(multiply, cpu) + Cost(0, overhead=transforms, stalls=exchange)

    def _product_cost(self, multiply: estimate.Product, cpu: Cpu) -> Cost:
        return multiply.cost(cpu)

    def packed_size(self, work: Conv, cpu: Cpu) -> int:
        patches, filters = self._patches(work), round_up(work.filters, cpu.lanes)
        point = self._point_size(_group(patches.conv).channels, filters)
        return (round_up(filters, LINE) + patches.points * point) * 4 // itemsize(work)

    def _point_size(self, channels: int, filters: int) -> int:
        return channels * filters

    def pack(self, work: Conv, cpu: Cpu, constants: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        """The bias, then weights transformed in float64."""
        (weights, bias), patches = constants, self._patches(work)
        taps = merging.merged_weights(work, weights).transpose(2, 3, 1, 0)
        taps, both_axes = taps.reshape(-1, *taps.shape[2:]), patches.weight_transform
        panels = (
            np.tensordot(both_axes, panel, 1).astype(np.float32)
            for panel in gemm.pack_panels(taps, self._panels(patches.conv, cpu))
        )
        yield pad_to(bias, LINE).view(work.dtype)
        yield from (piece.view(work.dtype) for piece in self._arrange(panels, cpu))

    def _arrange(self, panels: Iterator[np.ndarray], cpu: Cpu) -> Iterator[np.ndarray]:
        """Each panel is [point][channel][filter]."""
        return panels

    def emit(self, code: Code, kernel: Kernel, cpu: Cpu) -> None:
        Emitter(self, code, kernel, cpu).emit()


class Emitter:
    def __init__(self, knobs: Winograd, code: Code, kernel: Kernel, cpu: Cpu) -> None:
        assert isinstance(kernel.work, Conv)
        self.knobs, self.code, self.cpu = knobs, code, cpu
        self.patches = patches = knobs._patches(kernel.work)
        self.conv, self.blocking = patches.conv, knobs._blocking(patches, cpu)
        self.tiles, self.panels = knobs._tiles(patches, cpu), knobs._panels(self.conv, cpu)
        self.image = merging.merged_image(code, kernel.work, kernel.operand_pitches[0], cpu)
        self.output = Output.of(code, kernel)
        self.weights = code.weights + round_up(self.conv.filters, LINE)

        # Both buffers are [point][patch][channel]. Odd counts of cache lines between patches and
        # between points keep them from falling into the same few cache sets.
        block_patches = self.blocking.block_tiles * self.tiles.largest
        self.in_patch, self.out_patch = self._input_pitch(), self.panels.largest
        self.in_point = odd_lines(block_patches * self.in_patch)
        self.out_point = odd_lines(block_patches * self.out_patch)

    def emit(self) -> None:
        code, cpu, patches, panels = self.code, self.cpu, self.patches, self.panels
        floats = self.conv.out_pixels * (self.conv.channels + self.conv.filters)
        ahead = 4 * floats > 2 * cpu.l2_bytes * cpu.threads
        for thread in code.threads(cpu.threads):
            inputs, products, halfway = (
                code.own_scratch(patches.points * size, thread)
                for size in (self.in_point, self.out_point, cpu.lanes)
            )
            transformer = Transformer(
                code, patches, *self.image, self.output, halfway, cpu.lanes, ahead
            )
            for block in self.blocking.each_block(code, thread):
                first, stop = (code.let(self.tiles.start(tile)) for tile in block)
                # Both point to where the image's first patch would be.
                left = inputs.at(0 - first * self.in_patch)
                results = products.at(0 - first * self.out_patch)
                self._transform_inputs(transformer, block, left)
                for panel in self.blocking.each_panel(code, thread):
                    column = code.let(panels.start(panel))
                    for width in panels.sizes(code, panel):
                        for point in code.loop(patches.points, name="point"):
                            sides = left + point * self.in_point, results + point * self.out_point
                            self._multiply(block, point, column, width, *sides)
                    filters = column, code.min(panels.start(panel + 1), self.conv.filters)
                    for patch in code.hot_loop(first, stop, name="patch"):
                        source = results + patch * self.out_patch
                        transformer.transform_output(patch, source, self.out_point, filters)

    def _input_pitch(self) -> int:
        return odd_lines(self.conv.channels)

    def _transform_inputs(self, transformer: Transformer, block: gemm.Block, left: Pointer) -> None:
        first, stop = (self.code.let(self.tiles.start(tile)) for tile in block)
        for patch in self.code.hot_loop(first, stop, name="patch"):
            transformer.transform_input(patch, left + patch * self.in_patch, self.in_point)

    def _multiply(
        self,
        block: gemm.Block,
        point: Expr,
        column: Expr,
        width: int,
        left: Pointer,
        results: Pointer,
    ) -> None:
        """A block times a panel, at one point."""
        code, group, padded = self.code, _group(self.conv), round_up(width, self.cpu.lanes)
        channels = group.channels
        if self.conv.groups > 1:
            left = left.at(column // group.filters * channels)
        start = (column * self.patches.points + point * padded) * channels
        run = gemm.Run(self.weights + start, channels, padded)
        for tile in code.hot_loop(*block, name="tile"):
            first = code.let(self.tiles.start(tile))
            inputs = left + first * self.in_patch
            weights = run.reader(
                tile - block.first, self.blocking.block_tiles, bool(self.knobs.prefetch)
            )
            for rows in self.tiles.sizes(code, tile):
                sums = gemm.RegisterTile(code, rows, width, self.cpu.lanes)
                sums.clear()
                for channel in code.loop(channels, name="channel"):
                    sums.add_product(inputs + channel, self.in_patch, weights(channel))
                sums.spill(results + first * self.out_patch, self.out_patch)


@lru_cache(maxsize=1024)
def _patches_of(conv: Conv, height: int, width: int) -> Patches:
    return Patches(merging.merged(conv), height, width)


@lru_cache(maxsize=1024)
def _group(conv: Conv) -> Conv:
    channels, filters = conv.channels // conv.groups, conv.filters // conv.groups
    return replace(conv, groups=1, channels=channels, filters=filters)


def _suits(conv: Conv) -> bool:
    return suits_winograd(_group(conv)) and (conv.groups == 1 or _group(conv).filters % LINE == 0)


def patch_shapes(conv: Conv) -> Iterator[tuple[int, int]]:
    heights = _patch_sizes(conv.out_height, conv.kernel[0])
    widths = _patch_sizes(conv.out_width, conv.kernel[1])
    square = conv.kernel[0] == conv.kernel[1] and conv.out_height == conv.out_width
    for height, width in product(heights, widths):
        if not square or 0 <= width - height <= 2:  # or else a mirror image, or lopsided
            yield height, width


def _patch_sizes(outputs: int, taps: int) -> list[int]:
    """Patch sizes along one axis: for each number of patches, the smallest that covers it."""
    largest = cook_toom.MAX_POINTS - taps + 1 if taps > 1 else 1
    sizes = range(min(2, largest), largest + 1)
    return sorted({Pieces.of_at_most(outputs, size).largest for size in sizes})
