"""Direct, grouped and pointwise convolution and dense layers, as one implicit matrix product.

The left matrix is the image itself: a tile is a run of pixels in one output line, and the
reduction walks the window. Pointwise and dense layers are the case of a single long line.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import TYPE_CHECKING, Self

import numpy as np

from tvmbench.devices.cpu import Cpu
from tvmbench.integers import ceil_div, round_up
from tvmbench.kernels.cpu import estimate, gemm
from tvmbench.kernels.cpu.padding import padded_image
from tvmbench.kernels.cpu.pieces import LINE, Pieces
from tvmbench.kernels.cpu.reduction import as_lines, by_step, depth_of, walk, window_loops
from tvmbench.kernels.cpu.tail import Output
from tvmbench.kernels.template import Cost, Template, pad_to
from tvmbench.workloads import NO_PADDING, Conv, Dense, Kernel, Workload

if TYPE_CHECKING:
    from tvmbench.kernels.cpu.code import Code, Pointer
    from tvmbench.kernels.writer import Expr

PREFETCH_WEIGHTS, PREFETCH_OUTPUT = 1, 2

_LOOP = 1.5  # cycles to enter a loop, for the estimate


@dataclass(frozen=True)
class Direct(Template):
    template = "direct"

    rows: int  # pixels in a register tile
    vectors: int  # its width
    panel_threads: int
    block: int
    chunks: int  # parts of the reduction, so that one part of a panel stays in cache
    prefetch: int  # a sum of the PREFETCH_ flags

    @classmethod
    def applies(cls, work: Workload) -> bool:
        return isinstance(work, Conv) and not (work.is_pointwise or work.is_depthwise)

    @classmethod
    def space(cls, work: Conv | Dense, cpu: Cpu) -> Iterator[Self]:
        if not cls.applies(work):
            return
        conv = as_lines(work)
        channels, depth = conv.channels // conv.groups, depth_of(conv)
        for rows, vectors in gemm.tile_shapes(conv.out_width, conv.filters // conv.groups, cpu):
            whole = cls(rows, vectors, 1, 1, 1, 0)._blocking(conv, cpu)
            panel_bytes = 4 * depth * vectors * cpu.lanes
            # Whole panels, or the fewest parts that leave room in L2, or that do in L1.
            parts = [n for n in range(1, 65) if channels % n == 0 and (n == 1 or depth >= 64 * n)]
            chunkings = {
                next((n for n in parts if panel_bytes <= n * room), parts[-1])
                for room in (cpu.l2_bytes, cpu.l2_bytes // 8, cpu.l1_bytes * 3 // 4)
            }
            for split in gemm.thread_splits(whole.tiles, whole.panels, cpu.threads):
                tiles = ceil_div(whole.tiles, cpu.threads // split)
                most = max(1, 2 * cpu.l2_bytes // (4 * rows * channels))
                blocks = gemm.block_sizes(tiles, most)
                for block, chunks, prefetch in product(blocks, sorted(chunkings), range(4)):
                    yield cls(rows, vectors, split, block, chunks, prefetch)

    def _pixels(self, conv: Conv) -> Pieces:
        return Pieces.of_at_most(conv.out_width, self.rows)

    def _panels(self, conv: Conv, cpu: Cpu) -> Pieces:
        """One group's."""
        multiple = self.panel_threads if conv.groups == 1 else 1
        return Pieces.of_at_most(conv.filters // conv.groups, self.vectors, cpu.lanes, multiple)

    def _blocking(self, conv: Conv, cpu: Cpu) -> gemm.Blocking:
        tiles = conv.batch * conv.out_height * self._pixels(conv).count
        panels = conv.groups * self._panels(conv, cpu).count
        return gemm.Blocking(tiles, panels, cpu.threads, self.panel_threads, self.block)

    def cost(self, work: Conv | Dense, cpu: Cpu) -> Cost:
        conv = as_lines(work)
        blocking = self._blocking(conv, cpu)
        multiply = estimate.Product(
            blocking,
            rows=conv.out_pixels / blocking.tiles,
            width=_padded_filters(conv, cpu) * conv.groups / blocking.panels,
            runs=self.chunks,
            steps=depth_of(conv) // self.chunks,
            pitch=conv.stride[1] * (1 if conv.planar else conv.channels),
            row_size=conv.channels * min(prod(conv.stride), prod(conv.kernel)),
            prefetch=bool(self.prefetch & PREFETCH_WEIGHTS),
        )
        window_rows = conv.kernel[0] * (conv.channels if conv.planar else 1)
        overhead = multiply.tiles * window_rows * _LOOP
        if conv.padding != NO_PADDING:
            overhead += multiply.thread_rows * multiply.row_size * estimate.FAR
        ahead = bool(self.prefetch & PREFETCH_OUTPUT)
        operands = estimate.operands(multiply, multiply.row_size, cpu, ahead)
        return multiply.cost(cpu) + operands + Cost(0, overhead)

    def packed_size(self, work: Conv | Dense, cpu: Cpu) -> int:
        conv = as_lines(work)
        filters = conv.groups * _padded_filters(conv, cpu)
        return round_up(filters, LINE) + filters * depth_of(conv)

    def pack(
        self, work: Conv | Dense, cpu: Cpu, constants: Sequence[np.ndarray]
    ) -> Iterator[np.ndarray]:
        """The bias, then [group][panel][chunk][window row][window column][channel][filter]."""
        conv = as_lines(work)
        weights, bias = constants
        panels = self._panels(conv, cpu)
        yield pad_to(pad_to(bias.reshape(conv.groups, -1), cpu.lanes).ravel(), LINE)
        for group in by_step(conv, weights, self.chunks):
            yield from gemm.pack_panels(group, panels)

    def emit(self, code: Code, kernel: Kernel, cpu: Cpu) -> None:
        _Emitter(self, code, kernel, cpu).emit()


class _Emitter:
    def __init__(self, knobs: Direct, code: Code, kernel: Kernel, cpu: Cpu) -> None:
        assert isinstance(kernel.work, Conv | Dense)
        self.knobs, self.code, self.cpu = knobs, code, cpu
        self.conv = conv = as_lines(kernel.work)
        self.pixels, self.panels = knobs._pixels(conv), knobs._panels(conv, cpu)
        self.blocking = knobs._blocking(conv, cpu)
        self.chunk_channels = conv.channels // conv.groups // knobs.chunks
        self.image = padded_image(code, conv, kernel.operand_pitches[0], cpu)
        self.window = window_loops(conv, self.image, self.chunk_channels)
        self.output = Output.of(code, kernel)

    def emit(self) -> None:
        code, blocking = self.code, self.blocking
        block_size = blocking.block_tiles * self.pixels.largest * self.panels.largest
        for thread in code.threads(blocking.threads):
            unfinished = code.own_scratch(block_size * (self.knobs.chunks > 1), thread)
            for block in blocking.each_block(code, thread):
                for any_panel in blocking.each_panel(code, thread):
                    group, panel = code.divmod(any_panel, self.panels.count, self.conv.groups)
                    column = code.let(self.panels.start(panel))
                    for width in self.panels.sizes(code, panel):
                        self._block_times_panel(block, group, column, width, unfinished)

    def _block_times_panel(
        self, block: gemm.Block, group: Expr, column: Expr, width: int, unfinished: Pointer
    ) -> None:
        code, conv, knobs, image = self.code, self.conv, self.knobs, self.image
        group_filters, padded = _padded_filters(conv, self.cpu), round_up(width, self.cpu.lanes)
        packed_column, steps = group * group_filters + column, depth_of(conv) // knobs.chunks
        bias = code.weights + packed_column
        panel = code.weights + (
            round_up(conv.groups * group_filters, LINE) + packed_column * depth_of(conv)
        )
        pixel_step = conv.stride[1] * image.pixel

        for chunk in code.loop(knobs.chunks, name="chunk"):
            run = gemm.Run(panel + chunk * (steps * padded), steps, padded)
            channel = (group * knobs.chunks + chunk) * self.chunk_channels
            is_last = chunk >= knobs.chunks - 1
            for tile in code.hot_loop(*block, name="tile"):
                piece, pixel, corner = self._locate(tile, channel)
                target = self.output.at(pixel, group * (conv.filters // conv.groups) + column)
                saved = unfinished + (tile - block.first) * (self.pixels.largest * padded)
                prefetch = bool(knobs.prefetch & PREFETCH_WEIGHTS)
                weights = run.reader(tile - block.first, self.blocking.block_tiles, prefetch)
                for rows in self.pixels.sizes(code, piece):
                    sums = gemm.RegisterTile(code, rows, width, self.cpu.lanes)
                    for first in code.branch(chunk < 1):
                        sums.load(*((bias, 0) if first else (saved, padded)))
                    for _ in code.when(is_last if knobs.prefetch & PREFETCH_OUTPUT else False):
                        sums.prefetch(target)
                    for step, place in walk(code, self.window, corner):
                        sums.add_product(place, pixel_step, weights(step))
                    for last in code.branch(is_last):
                        if last:
                            sums.finish(target)
                        else:
                            sums.spill(saved, padded)

    def _locate(self, tile: Expr, channel: Expr) -> tuple[Expr, Expr, Pointer]:
        """A tile's place in its line, its first output pixel, and that pixel's window's corner."""
        code, conv, image = self.code, self.conv, self.image
        line, piece = code.divmod(tile, self.pixels.count, conv.batch * conv.out_height)
        sample, y = code.divmod(line, conv.out_height, conv.batch)
        x = code.let(self.pixels.start(piece))
        top, left = y * conv.stride[0], x * conv.stride[1]
        corner = sample * image.sample + top * image.line + left * image.pixel
        return piece, line * conv.out_width + x, image.start + (corner + channel * image.channel)


@dataclass(frozen=True)
class Pointwise(Direct):
    template = "pointwise"

    @classmethod
    def applies(cls, work: Workload) -> bool:
        return isinstance(work, Conv) and work.is_pointwise


@dataclass(frozen=True)
class DenseLayer(Direct):
    template = "dense"

    @classmethod
    def applies(cls, work: Workload) -> bool:
        return isinstance(work, Dense)


def _padded_filters(conv: Conv, cpu: Cpu) -> int:
    """One group's."""
    return round_up(conv.filters // conv.groups, cpu.lanes)
