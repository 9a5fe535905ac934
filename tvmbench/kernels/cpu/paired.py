"""Convolutions and dense layers as a product that takes its steps in pairs (see `pairs`).

A row of the left matrix is one output pixel's window. A thread prepares a block of them, and takes
that through its panels. Tiles run on from one line of the image to the next.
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
from tvmbench.kernels.cpu import estimate, gemm, pairs
from tvmbench.kernels.cpu.direct import PREFETCH_OUTPUT, PREFETCH_WEIGHTS
from tvmbench.kernels.cpu.padding import padded_image
from tvmbench.kernels.cpu.pieces import LINE, Pieces
from tvmbench.kernels.cpu.reduction import as_lines, by_step, depth_of, walk, window_loops
from tvmbench.kernels.cpu.tail import Output
from tvmbench.kernels.template import Cost, Template, pad_to
from tvmbench.workloads import NO_PADDING, Conv, Dense, Kernel, Workload, itemsize

if TYPE_CHECKING:
    from tvmbench.kernels.cpu.code import Code, Pointer
    from tvmbench.kernels.writer import Expr

_GATHER = 1.0  # cycles for each run of a window, and for each vector


@dataclass(frozen=True)
class Paired(Template):
    template = "paired"
    wide_weights = True  # the columns' sums must match the values exactly

    rows: int  # pixels in a register tile
    vectors: int  # its width
    panel_threads: int  # each of them prepares the rows for itself
    block: int
    prefetch: int  # a sum of the PREFETCH_ flags

    @classmethod
    def space(cls, work: Workload, cpu: Cpu) -> Iterator[Self]:
        if not (isinstance(work, Conv | Dense) and pairs.suit(work)):
            return
        conv = as_lines(work)
        row_bytes = 4 * pairs.Depth(depth_of(conv)).pitch
        for rows, vectors in pairs.tile_shapes(conv.out_pixels, depth_of(conv), conv.filters, cpu):
            whole = cls(rows, vectors, 1, 1, 0)._blocking(conv, cpu)
            for split in gemm.thread_splits(whole.tiles, whole.panels, cpu.threads):
                tiles = ceil_div(whole.tiles, cpu.threads // split)
                blocks = gemm.block_sizes(tiles, max(1, 2 * cpu.l2_bytes // (rows * row_bytes)))
                for block, prefetch in product(blocks, range(4)):
                    yield cls(rows, vectors, split, block, prefetch)

    def _tiles(self, conv: Conv, cpu: Cpu) -> Pieces:
        return Pieces.of_at_most(conv.out_pixels, self.rows, 1, cpu.threads // self.panel_threads)

    def _panels(self, conv: Conv, cpu: Cpu) -> Pieces:
        return Pieces.of_at_most(conv.filters, self.vectors, cpu.lanes, self.panel_threads)

    def _blocking(self, conv: Conv, cpu: Cpu) -> gemm.Blocking:
        tiles, panels = self._tiles(conv, cpu), self._panels(conv, cpu)
        return gemm.Blocking(tiles.count, panels.count, cpu.threads, self.panel_threads, self.block)

    def operations(self, work: Conv | Dense) -> int:
        return pairs.multiplies(super().operations(work), self.rows)

    def rounding(self, work: Conv | Dense) -> int:
        return pairs.ROUNDING

    def cost(self, work: Conv | Dense, cpu: Cpu) -> Cost:
        conv = as_lines(work)
        blocking, depth = self._blocking(conv, cpu), pairs.Depth(depth_of(conv))
        multiply = estimate.Product(
            blocking,
            rows=conv.out_pixels / blocking.tiles,
            width=round_up(conv.filters, cpu.lanes) / blocking.panels,
            runs=1,
            steps=depth.size,
            pitch=depth.pitch,
            row_size=depth.pitch,
            prefetch=bool(self.prefetch & PREFETCH_WEIGHTS),
        )
        fresh = conv.channels * min(prod(conv.stride), prod(conv.kernel))
        copies = fresh * estimate.FAR * (conv.padding != NO_PADDING)
        if conv.planar or conv.kernel != (1, 1):
            runs = conv.kernel[0] * (conv.channels if conv.planar else 1)
            copies += _GATHER * (runs + depth.size / cpu.lanes)
        operands = estimate.operands(multiply, fresh, cpu, bool(self.prefetch & PREFETCH_OUTPUT))
        rows = multiply.thread_rows
        return pairs.cost(multiply, rows, cpu) + operands + Cost(0, overhead=rows * copies)

    def packed_size(self, work: Conv | Dense, cpu: Cpu) -> int:
        conv = as_lines(work)
        depth, filters = pairs.Depth(depth_of(conv)), round_up(conv.filters, cpu.lanes)
        floats = round_up(filters, LINE) + depth.padded + filters * depth.panel_rows
        return floats * 4 // itemsize(work)

    def pack(
        self, work: Conv | Dense, cpu: Cpu, constants: Sequence[np.ndarray]
    ) -> Iterator[np.ndarray]:
        """The bias, the steps' factors, and the panels."""
        conv, (weights, bias) = as_lines(work), constants
        matrix = by_step(conv, weights).reshape(-1, conv.filters)
        factors, packed = pairs.Depth(len(matrix)).pack(matrix)
        pieces = (
            pad_to(bias, LINE),
            factors,
            *gemm.pack_panels(packed, self._panels(conv, cpu)),
        )
        return (piece.view(work.dtype) for piece in pieces)

    def emit(self, code: Code, kernel: Kernel, cpu: Cpu) -> None:
        _Emitter(self, code, kernel, cpu).emit()


class _Emitter:
    def __init__(self, knobs: Paired, code: Code, kernel: Kernel, cpu: Cpu) -> None:
        assert isinstance(kernel.work, Conv | Dense)
        self.knobs, self.code, self.cpu = knobs, code, cpu
        self.conv = conv = as_lines(kernel.work)
        self.tiles, self.panels = knobs._tiles(conv, cpu), knobs._panels(conv, cpu)
        self.blocking, self.depth = knobs._blocking(conv, cpu), pairs.Depth(depth_of(conv))
        self.paired = pairs.paired_rows(self.tiles.largest)
        self.image = padded_image(code, conv, kernel.operand_pitches[0], cpu)
        self.window = window_loops(conv, self.image, conv.channels)
        self.output = Output.of(code, kernel)
        self.factors = code.weights + round_up(conv.filters, LINE)

    def emit(self) -> None:
        code, blocking, tiles, pitch = self.code, self.blocking, self.tiles, self.depth.pitch
        for thread in code.threads(blocking.threads):
            own = code.own_scratch(blocking.block_tiles * tiles.largest * pitch, thread)
            ragged = code.own_scratch(tiles.largest * self.panels.largest, thread)
            for block in blocking.each_block(code, thread):
                left = own.at(0 - tiles.start(block.first) * pitch)  # where row 0 would be
                for tile in code.hot_loop(*block, name="tile"):
                    self._prepare(tile, left)
                for panel in blocking.each_panel(code, thread):
                    column = code.let(self.panels.start(panel))
                    for width in self.panels.sizes(code, panel):
                        self._block_times_panel(block, left, column, width, ragged)

    def _prepare(self, tile: Expr, left: Pointer) -> None:
        code, pitch = self.code, self.depth.pitch
        first, stop = (code.let(self.tiles.start(each)) for each in (tile, tile + 1))
        in_one_piece = self.window == [(self.depth.size, 1)]
        if not in_one_piece:  # all rows first, since a load waits for the narrow stores under it
            for row in code.loop(first, stop, name="row"):
                self._gather(self._corner(row), left.at(row * pitch))
        for row in code.loop(first, stop, name="row"):
            target = left.at(row * pitch)
            source = self._corner(row) if in_one_piece else target
            self.depth.weigh(code, source, self.factors, target, self.cpu)
            for _ in code.when(row - first < self.paired):
                self.depth.normalise(code, target, self.cpu)

    def _corner(self, pixel: Expr) -> Pointer:
        conv, image = self.conv, self.image
        line, x = self.code.divmod(pixel, conv.out_width, conv.batch * conv.out_height)
        sample, y = self.code.divmod(line, conv.out_height, conv.batch)
        top, left = y * conv.stride[0], x * conv.stride[1]
        return image.start.at(sample * image.sample + top * image.line + left * image.pixel)

    def _gather(self, corner: Pointer, target: Pointer) -> None:
        """Copy a window. Where a run is no multiple of the vectors, its last one overlaps."""
        code, loops = self.code, self.window
        *outer, (run, _) = loops if loops[-1][1] == 1 else [*loops, (1, 1)]
        lanes = min(self.cpu.lanes, 1 << run.bit_length() - 1)
        for step, source in walk(code, outer, corner):
            for offset, present in code.vectors(run, lanes):
                start = offset + present - lanes
                target.store(step * run + start, source.load(start, lanes))

    def _block_times_panel(
        self, block: gemm.Block, left: Pointer, column: Expr, width: int, ragged: Pointer
    ) -> None:
        code, depth, prefetch, lanes = self.code, self.depth, self.knobs.prefetch, self.cpu.lanes
        panel = self.factors + (depth.padded + column * depth.panel_rows)
        run = depth.run(panel, padded := round_up(width, lanes))
        for tile in code.hot_loop(*block, name="tile"):
            first = code.let(self.tiles.start(tile))
            target = self.output.at(first, column)
            weights = run.reader(
                tile - block.first, self.blocking.block_tiles, bool(prefetch & PREFETCH_WEIGHTS)
            )
            for rows in self.tiles.sizes(code, tile):
                sums = pairs.Tile(code, rows, width, lanes)
                if prefetch & PREFETCH_OUTPUT:
                    sums.prefetch(target)
                bias = code.weights + column
                sums.multiply(left.at(first * depth.pitch), depth, weights, self.paired, bias)
                if width == padded:
                    sums.finish(target)
                    continue
                # Were they narrowed straight away, LLVM would keep each step's terms as well.
                sums.spill(ragged, padded)
                for row in code.loop(rows, name="row"):
                    for offset, present in code.vectors(width, lanes):
                        value = ragged.load(row * padded + offset, lanes)
                        target.store(row, offset, value, present)
