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
from tvmbench.integers import ceil_div, round_up
from tvmbench.kernels import cook_toom
from tvmbench.kernels.cpu import estimate, gemm
from tvmbench.kernels.cpu.patches import Transformer
from tvmbench.kernels.cpu.pieces import LINE, Pieces, odd_lines
from tvmbench.kernels.patches import Patches, suits_winograd
from tvmbench.kernels.template import Cost, Schedule
from tvmbench.workloads import Conv, Kernel, Workload, itemsize

if TYPE_CHECKING:
    from tvmbench.kernels.cpu.code import Code, Pointer

# For the estimate, in cycles for one vector of one point:
_TRANSFORM_IN = 6.5
_TRANSFORM_OUT = 3.4
_TRANSFORM_MISS = 3.9  # more, where a block outgrows L2


@dataclass(frozen=True)
class Winograd(Schedule):
    template = "winograd"
    wide_weights = True  # the transforms would amplify their rounding

    patch_height: int
    patch_width: int
    rows: int  # patches in a register tile
    vectors: int  # its width
    panel_threads: int  # each of them transforms the input for itself, and none waits for another
    block: int
    prefetch: int  # whether to fetch the weights ahead

    @classmethod
    def space(cls, work: Workload, cpu: Cpu) -> Iterator[Self]:
        if not (isinstance(work, Conv) and suits_winograd(work)):
            return
        for height, width in patch_shapes(work):
            patches = Patches(work, height, width)
            for rows, vectors in gemm.tile_shapes(patches.count, work.filters, cpu):
                whole = cls(height, width, rows, vectors, 1, 1, 0)._blocking(patches, cpu)
                for split in gemm.thread_splits(whole.tiles, whole.panels, cpu.threads):
                    tiles = ceil_div(whole.tiles, cpu.threads // split)
                    for block, prefetch in product(gemm.block_sizes(tiles, 160 // rows), (0, 1)):
                        yield cls(height, width, rows, vectors, split, block, prefetch)

    def _patches(self, conv: Conv) -> Patches:
        return Patches(conv, self.patch_height, self.patch_width)

    def _tiles(self, patches: Patches, cpu: Cpu) -> Pieces:
        return Pieces.of_at_most(patches.count, self.rows, 1, cpu.threads // self.panel_threads)

    def _panels(self, conv: Conv, cpu: Cpu) -> Pieces:
        return Pieces.of_at_most(conv.filters, self.vectors, cpu.lanes, self.panel_threads)

    def _blocking(self, patches: Patches, cpu: Cpu) -> gemm.Blocking:
        tiles, panels = self._tiles(patches, cpu), self._panels(patches.conv, cpu)
        return gemm.Blocking(tiles.count, panels.count, cpu.threads, self.panel_threads, self.block)

    def operations(self, work: Conv) -> int:
        return self._patches(work).operations

    def rounding(self, work: Conv) -> int:
        return self._patches(work).rounding

    def cost(self, work: Conv, cpu: Cpu) -> Cost:
        patches = self._patches(work)
        blocking = self._blocking(patches, cpu)
        width = round_up(work.filters, cpu.lanes) / blocking.panels
        multiply = estimate.Product(
            blocking,
            rows=patches.count / blocking.tiles,
            width=width,
            runs=patches.points,
            steps=work.channels,
            pitch=odd_lines(work.channels),
            row_size=patches.points * (work.channels + width),
            prefetch=bool(self.prefetch),
        )
        thread_width = blocking.thread_panels * width
        block = multiply.thread_rows * multiply.row_size / blocking.blocks
        extra = _TRANSFORM_MISS * estimate.missing(block, cpu.l2_bytes)
        per_point = work.channels * (_TRANSFORM_IN + extra) + thread_width * (
            _TRANSFORM_OUT + extra
        )
        transforms = multiply.thread_rows * patches.points * per_point / cpu.lanes
        pixels = work.out_pixels / blocking.tile_threads
        exchange = estimate.exchange(
            blocking, pixels * work.channels, pixels * thread_width, thread_width
        )
        return multiply.cost(cpu) + Cost(0, overhead=transforms, stalls=exchange)

    def packed_size(self, work: Conv, cpu: Cpu) -> int:
        filters = round_up(work.filters, cpu.lanes)
        floats = round_up(filters, LINE) + filters * self._patches(work).points * work.channels
        return floats * 4 // itemsize(work)

    def pack(self, work: Conv, cpu: Cpu, constants: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        """The bias, then weights transformed in float64: [panel][point][channel][filter]."""
        weights, bias = constants
        both_axes = self._patches(work).weight_transform
        taps = weights.transpose(2, 3, 1, 0).reshape(-1, work.channels, work.filters)
        yield gemm.pad_to(bias, LINE).view(work.dtype)
        for panel in gemm.pack_panels(taps, self._panels(work, cpu)):
            yield (both_axes @ panel.reshape(len(taps), -1)).astype(np.float32).view(work.dtype)

    def emit(self, code: Code, kernel: Kernel, cpu: Cpu) -> None:
        conv = kernel.work
        assert isinstance(conv, Conv)
        patches, panels = self._patches(conv), self._panels(conv, cpu)
        tiles, blocking = self._tiles(patches, cpu), self._blocking(patches, cpu)
        first_panel = code.weights + round_up(conv.filters, LINE)

        # Both buffers are [point][patch][channel]. Odd counts of cache lines between patches and
        # between points keep them from falling into the same few cache sets.
        block_patches = blocking.block_tiles * tiles.largest
        in_patch, out_patch = odd_lines(conv.channels), panels.largest
        in_point, out_point = (odd_lines(block_patches * size) for size in (in_patch, out_patch))

        def multiply(block: gemm.Block, panel: Pointer, width: int) -> None:
            padded = round_up(width, cpu.lanes)
            for point in code.loop(patches.points, name="point"):
                run = gemm.Run(panel + point * (conv.channels * padded), conv.channels, padded)
                for tile in code.hot_loop(*block, name="tile"):
                    row = code.let(tiles.start(tile) - first)
                    left = inputs + (point * in_point + row * in_patch)
                    weights = run.reader(
                        tile - block.first, blocking.block_tiles, bool(self.prefetch)
                    )
                    for rows in tiles.sizes(code, tile):
                        sums = gemm.RegisterTile(code, rows, width, cpu.lanes)
                        sums.clear()
                        for channel in code.loop(conv.channels, name="channel"):
                            sums.add_product(left + channel, in_patch, weights(channel))
                        sums.spill(products + (point * out_point + row * out_patch), out_patch)

        for thread in code.threads(cpu.threads):
            inputs, products, halfway = (
                code.own_scratch(patches.points * size, thread)
                for size in (in_point, out_point, cpu.lanes)
            )
            transformer = Transformer(code, kernel, patches, halfway, cpu.lanes)
            for block in blocking.each_block(code, thread):
                first, stop = (code.let(tiles.start(tile)) for tile in block)
                for patch in code.hot_loop(first, stop, name="patch"):
                    transformer.transform_input(
                        patch, inputs + (patch - first) * in_patch, in_point
                    )
                for panel in blocking.each_panel(code, thread):
                    column = code.let(panels.start(panel))
                    for width in panels.sizes(code, panel):
                        multiply(
                            block, first_panel + column * (patches.points * conv.channels), width
                        )
                    filters = column, code.min(panels.start(panel + 1), conv.filters)
                    for patch in code.hot_loop(first, stop, name="patch"):
                        source = products + (patch - first) * out_patch
                        transformer.transform_output(patch, source, out_point, filters)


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
