"""The matrix product inside every convolution and matmul template.

The left matrix is cut into tiles of a few rows, and the right one into panels a few vectors wide.
A tile times a panel stays in registers for its whole reduction.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tvmbench.devices.cpu import Cpu
from tvmbench.integers import ceil_div
from tvmbench.kernels.cpu.pieces import LINE, Pieces, share
from tvmbench.kernels.template import pad_to

if TYPE_CHECKING:
    from tvmbench.kernels.cpu.code import Code, Pointer
    from tvmbench.kernels.cpu.tail import Output
    from tvmbench.kernels.writer import Expr

    Reader = Callable[[Expr], Pointer]

_MAX_ROWS = 14
_MAX_VECTORS = 8
_BAND = 16  # rows


class RegisterTile:
    """`rows` by `width` sums, held in registers."""

    def __init__(self, code: Code, rows: int, width: int, lanes: int) -> None:
        self._code, self._lanes = code, lanes
        self._rows, self._width = rows, width
        self._columns = range(0, width, lanes)
        self._sums = {(r, c): code.register(lanes) for r in range(rows) for c in self._columns}

    def clear(self) -> None:
        for register in self._sums.values():
            register.value = self._code.constant(0, self._lanes)

    def load(self, source: Pointer, pitch: int) -> None:
        """Start from whole vectors in memory; with a pitch of 0, from a bias."""
        for (row, column), register in self._sums.items():
            register.value = source.load(row * pitch + column, self._lanes)

    def add_product(self, left: Pointer, pitch: int, right: Pointer, spacing: int = 1) -> None:
        """Add a column of the left matrix times a row of the right, `spacing` vectors apart."""
        code, lanes = self._code, self._lanes
        factors = {
            column: code.let(right.load(column * spacing, lanes)) for column in self._columns
        }
        for row in range(self._rows):
            factor = code.let(left.broadcast(row * pitch, lanes))
            for column in self._columns:
                register = self._sums[row, column]
                register.value = factor * factors[column] + register.value

    def spill(self, target: Pointer, pitch: int) -> None:
        """Store whole vectors, unfinished."""
        for (row, column), register in self._sums.items():
            target.store(row * pitch + column, register.value)

    def prefetch(self, output: Output) -> None:
        for row in range(self._rows):
            for column in range(0, self._width, LINE):
                output.prefetch(row, column)

    def finish(self, output: Output) -> None:
        for (row, column), register in self._sums.items():
            output.store(row, column, register.value, min(self._lanes, self._width - column))


@dataclass(frozen=True)
class Run:
    """Consecutive rows of a packed panel, which each tile of a block goes through in turn."""

    start: Pointer
    steps: int
    width: int  # padded to whole vectors

    def reader(self, tile: Expr, tiles: int, prefetch: bool) -> Reader:
        """A function from a step to its row, for `tile` of a block's `tiles`.

        With `prefetch`, each step also asks for a little of the next run, so that all of it has
        reached L2 when the block is through with this one.
        """
        portion = ceil_div(self.width, tiles) if prefetch else 0
        ahead = self.start + (tile * portion + self.width) * self.steps

        def row(step: Expr) -> Pointer:
            for line in range(0, portion, LINE):
                ahead.prefetch(step * portion + line, level=2)
            return self.start.at(step * self.width)

        return row


class Block(NamedTuple):
    """A range of tiles."""

    first: Expr
    stop: Expr


class Blocking:
    """How the threads share out tiles and panels, and how many tiles meet a panel in a row.

    `panel_threads` take the same tiles and different panels. At most `block` tiles stay in cache
    while the panels go by.
    """

    def __init__(
        self, tiles: int, panels: int, threads: int, panel_threads: int, block: int
    ) -> None:
        self.tiles, self.panels = tiles, panels
        self.threads, self.panel_threads = threads, panel_threads
        self.tile_threads = threads // panel_threads
        self.thread_tiles = ceil_div(tiles, self.tile_threads)
        self.thread_panels = ceil_div(panels, panel_threads)
        self.blocks = ceil_div(self.thread_tiles, block)  # of one thread
        self.block_tiles = ceil_div(tiles, self.blocks * self.tile_threads)  # in the largest

    def each_block(self, code: Code, thread: Expr) -> Iterator[Block]:
        first_block = thread // self.panel_threads * self.blocks
        for block in code.loop(self.blocks, name="block"):
            start, stop = share(self.tiles, self.blocks * self.tile_threads, first_block + block)
            yield Block(code.let(start), code.let(stop))

    def each_panel(self, code: Code, thread: Expr) -> Iterator[Expr]:
        part = thread % self.panel_threads
        return code.loop(*share(self.panels, self.panel_threads, part), name="panel")


def tile_shapes(rows: int, columns: int, cpu: Cpu) -> list[tuple[int, int]]:
    """The (rows, vectors) that fit the registers, and fill half as many as the largest."""
    shapes = set()
    for vectors in range(1, _MAX_VECTORS + 1):
        vectors = Pieces.of_at_most(columns, vectors, cpu.lanes).largest // cpu.lanes
        most_rows = min((cpu.registers - vectors - 1) // vectors, _MAX_ROWS)
        shapes |= {(Pieces.of_at_most(rows, r).largest, vectors) for r in range(1, most_rows + 1)}
    best = max(r * v for r, v in shapes)
    return sorted((r, v) for r, v in shapes if 2 * r * v >= best and (v <= 6 or r == rows))


def thread_splits(tiles: int, panels: int, threads: int) -> list[int]:
    """The values of `panel_threads` that keep the threads about as evenly busy as any does."""

    def busiest(split: int) -> int:
        return ceil_div(tiles, threads // split) * ceil_div(panels, split)

    splits = [split for split in range(1, threads + 1) if threads % split == 0]
    return [split for split in splits if busiest(split) <= 1.35 * min(map(busiest, splits))]


def block_sizes(tiles: int, most: int) -> list[int]:
    """Powers of two up to `most`, and all of a thread's `tiles` if that is no more."""
    sizes = [size for size in (1, 2, 4, 8, 16, 32, 64) if size <= min(most, tiles * 2 // 3)]
    return [*sizes, tiles] if tiles <= most or not sizes else sizes


def pack_panels(matrix: np.ndarray, panels: Pieces) -> Iterator[np.ndarray]:
    """Cut `[..., column]` into panels, each padded with zeros to whole vectors."""
    for panel in range(panels.count):
        start, size = panels.start(panel), panels.size(panel)
        yield pad_to(matrix[..., start : start + size], panels.unit)


def each_panel_row(
    code: Code, cpu: Cpu, rows: int, panels: Pieces
) -> Iterator[tuple[Expr, Expr, int]]:
    """Yield (row, column, width), in an order that suits both a matrix and its packed panels."""
    bands = Pieces.of_at_most(rows, _BAND, multiple=cpu.threads)
    for thread in code.threads(cpu.threads):
        for band in code.loop(*share(bands.count, cpu.threads, thread), name="band"):
            for panel in code.loop(panels.count, name="panel"):
                column = code.let(panels.start(panel))
                for width in panels.sizes(code, panel):
                    for row in code.loop(bands.start(band), bands.start(band + 1), name="row"):
                        yield row, column, width
