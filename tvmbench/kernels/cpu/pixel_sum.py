"""What the templates for the gradient of a convolution's weights share.

That gradient is a matrix product that sums over the pixels: the transposed windows times the
output's gradient. Threads may share out the pixels, and their sums are then added at the end. Each
takes a block of pixels at a time, and first copies both sides to where they are read in order.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import TYPE_CHECKING, ClassVar

from tvmbench.devices.cpu import Cpu
from tvmbench.integers import ceil_div, round_up
from tvmbench.kernels.cpu import estimate, gemm
from tvmbench.kernels.cpu.pieces import LINE, Pieces, share
from tvmbench.kernels.cpu.tail import Output
from tvmbench.kernels.template import Cost, Template
from tvmbench.workloads import Conv

if TYPE_CHECKING:
    from tvmbench.kernels.cpu.code import Code, Pointer
    from tvmbench.kernels.writer import Expr


@dataclass(frozen=True)
class PixelSum(Template):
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


@dataclass(frozen=True)
class Share:
    """One thread's part of the product."""

    code: Code
    lanes: int
    rows: int  # in a register tile
    panels: Pieces
    blocking: gemm.Blocking
    thread: Expr

    def each_panel(self) -> Iterator[tuple[Expr, Expr, int]]:
        """Yield each panel's number among the thread's, its first filter and its width."""
        code, panels, threads = self.code, self.panels, self.blocking.panel_threads
        first, _ = share(panels.count, threads, self.thread % threads)
        for panel in self.blocking.each_panel(code, self.thread):
            number, column = code.let(panel - first), code.let(panels.start(panel))
            yield from ((number, column, width) for width in panels.sizes(code, panel))

    @property
    def part(self) -> Expr:
        """Which of the partial sums is this thread's."""
        return self.thread // self.blocking.panel_threads

    def multiply(
        self, left: Pointer, pitch: int, right: Pointer, height: int, steps: Expr, width: int
    ) -> Iterator[tuple[Expr, gemm.RegisterTile]]:
        """Yield each tile's first row and its sums. The left side's steps are `pitch` apart."""
        code, tiles = self.code, Pieces.of_at_most(height, self.rows)
        padded = round_up(width, self.lanes)
        for tile in code.hot_loop(0, tiles.count, name="tile"):
            row = code.let(tiles.start(tile))
            for rows in tiles.sizes(code, tile):
                sums = gemm.RegisterTile(code, rows, width, self.lanes)
                sums.clear()
                for step in code.loop(steps, name="step"):
                    sums.add_product(left + (step * pitch + row), 1, right + step * padded)
                yield row, sums

    def accumulate(self, sums: gemm.RegisterTile, target: Output, block: gemm.Block) -> None:
        """A block's sums start from zero and are added afterwards, which keeps rounding small."""
        start, _ = share(self.blocking.tiles, self.blocking.tile_threads, self.part)
        for first in self.code.branch(self.blocking.blocks == 1 or block.first <= start):
            onto = replace(target, residual=target.target, residual_pitch=target.pitch)
            sums.finish(target if first else onto)


def total(first: Pointer, lanes: int, blocking: gemm.Blocking, spacing: int) -> Expr:
    """Of the threads that shared out the pixels."""
    return reduce(add, (first.load(i * spacing, lanes) for i in range(blocking.tile_threads)))
