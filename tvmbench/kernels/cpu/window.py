"""Depthwise convolution and pooling: a window slides over each channel on its own.

A register tile is a run of pixels in one output line. Window rows outside the image are skipped as
the kernel runs. Columns outside it are known beforehand, so tiles at the edges get their own code.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise, product
from math import inf, prod
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from tvmbench.devices.cpu import Cpu
from tvmbench.integers import ceil_div
from tvmbench.kernels.cpu import estimate, gemm
from tvmbench.kernels.cpu.pieces import Pieces, share
from tvmbench.kernels.cpu.tail import Output
from tvmbench.kernels.template import Cost, Template
from tvmbench.workloads import Conv, Kernel, Pool, Workload

if TYPE_CHECKING:
    from tvmbench.kernels.cpu.code import Code, Loop, Pointer
    from tvmbench.kernels.writer import Expr

_MAX_UNROLLED_TAPS = 11  # wider windows, such as a global pool's, are walked by a loop

# For the estimate, in cycles:
_JUMP = 0.62  # from one pixel's part to the next's
_JUMP_FIRST = 0.16  # more, where the rest of that pixel is not read soon
_ALIAS = 0.27  # for a cell that finds its L1 set full
_FOREIGN = 0.27  # for a float that another thread wrote, or will read


class _Pixel(NamedTuple):
    taps: range  # the window's columns that fall inside the image
    counted: int  # how many an average divides by


@dataclass(frozen=True)
class Window(Template):
    pixels: int  # in a register tile
    vectors: int  # its width
    channel_threads: int  # threads that take the same lines and different channels
    channels_first: int  # whether a line is finished for some channels before the next start

    @classmethod
    @abstractmethod
    def applies(cls, work: Workload) -> bool: ...

    @classmethod
    def space(cls, work: Conv | Pool, cpu: Cpu) -> Iterator[Self]:
        if not cls.applies(work):
            return
        unrolled = work.kernel[1] <= _MAX_UNROLLED_TAPS
        lengths = (1, 2, 3, 4, 5, 7, 8, 10, 14, 16) if unrolled else (1,)
        runs = {Pieces.of_at_most(work.out_width, length).largest for length in lengths}
        widths = {Pieces.of_at_most(work.channels, n, cpu.lanes).largest for n in (1, 2, 4, 8)}
        taps = work.kernel[1] if isinstance(work, Conv) and unrolled else 0
        shapes = [
            (pixels, width // cpu.lanes)
            for pixels, width in product(sorted(runs), sorted(widths))
            if pixels * width // cpu.lanes + taps + 2 <= cpu.registers
        ]
        best = max(map(prod, shapes))
        for pixels, vectors in (shape for shape in shapes if 4 * prod(shape) >= best):
            panels = ceil_div(work.channels, vectors * cpu.lanes)
            splits = gemm.thread_splits(work.batch * work.out_height, panels, cpu.threads)
            orders = (0, 1) if panels > 1 and pixels < work.out_width else (0,)
            for split, channels_first in product(splits, orders):
                yield cls(pixels, vectors, split, channels_first)

    def _panels(self, work: Conv | Pool, cpu: Cpu) -> Pieces:
        return Pieces.of_at_most(work.channels, self.vectors, cpu.lanes, self.channel_threads)

    def cost(self, work: Conv | Pool, cpu: Cpu) -> Cost:
        tiles, panels = Pieces.of_at_most(work.out_width, self.pixels), self._panels(work, cpu)
        lines = ceil_div(work.batch * work.out_height, cpu.threads // self.channel_threads)
        count = lines * tiles.count * ceil_div(panels.count, self.channel_threads)
        pixels = work.out_width / tiles.count
        vectors = ceil_div(work.channels, cpu.lanes) / panels.count
        rows, taps = work.kernel
        columns = min((pixels - 1) * work.stride[1] + taps, pixels * taps)
        loads = (columns + taps * isinstance(work, Conv)) * vectors
        row_cycles = max(pixels * vectors * taps, loads) / estimate.PIPES
        outputs = count * pixels * vectors * cpu.lanes
        traffic = outputs * (1 + prod(work.stride))
        # A tile that takes a few channels of many pixels jumps about in memory.
        jumps = count * rows * columns * (panels.count > 1)
        stalls = jumps * (_JUMP + _JUMP_FIRST * self.channels_first)
        stalls += count * rows * _ALIAS * vectors * estimate.crowding(columns * rows, work.channels)
        stalls += traffic * _FOREIGN * (1 - 1 / self.channel_threads)
        return Cost(
            arithmetic=count * rows * max(row_cycles, taps * estimate.LATENCY),
            overhead=count * (pixels * vectors + 1),
            near=count * rows * loads * cpu.lanes * estimate.NEAR,
            far=traffic * estimate.FAR * estimate.missing(traffic, cpu.l2_bytes),
            stalls=stalls,
        )

    def emit(self, code: Code, kernel: Kernel, cpu: Cpu) -> None:
        work = kernel.work
        assert isinstance(work, Conv | Pool)
        pitch, line_threads = kernel.operand_pitches[0], cpu.threads // self.channel_threads

        for thread in code.threads(cpu.threads):
            lines = share(
                work.batch * work.out_height, line_threads, thread // self.channel_threads
            )
            for line in code.loop(*lines, name="line"):
                sample, y = line // work.out_height, line % work.out_height
                top = code.let(y * work.stride[0] - work.padding[0])
                first_row, stop_row = map(code.let, taps_inside(code, work, 0, top, work.height))
                image = code.inputs[0] + (sample * work.height + top) * (work.width * pitch)
                output = Output.of(code, kernel).at(line * work.out_width, 0)
                for (x, pixels), (channel, width) in self._tiles(code, work, cpu, thread):
                    sums = _Tile(code, work, pixels, width, cpu.lanes)
                    weights, left = code.weights + channel, x * work.stride[1] - work.padding[1]
                    sums.start(weights)
                    for row in code.loop(first_row, stop_row, name="row"):
                        corner = (row * (work.dilation[0] * work.width) + left) * pitch + channel
                        sums.add_row(image + corner, pitch, weights, row)
                    sums.finish(output.at(x, channel), top)

    def _tiles(
        self, code: Code, work: Conv | Pool, cpu: Cpu, thread: Expr
    ) -> Iterator[tuple[tuple[Expr, tuple[_Pixel, ...]], tuple[Expr, int]]]:
        """One line's tiles in this schedule's order: (column, pixels) and (channel, width)."""
        panels = self._panels(work, cpu)
        own = share(panels.count, self.channel_threads, thread % self.channel_threads)

        def parts(loop: Loop) -> Iterator[tuple[Expr, int]]:
            for panel in loop(*own, "panel"):
                channel = code.let(panels.start(panel))
                yield from ((channel, width) for width in panels.sizes(code, panel))

        def runs(loop: Loop) -> Iterator[tuple[Expr, tuple[_Pixel, ...]]]:
            x = 0
            for tile, count in _pixel_runs(code, work, self.pixels):
                yield from ((code.let(i * len(tile) + x), tile) for i in loop(0, count, "tile"))
                x += count * len(tile)

        if self.channels_first or panels.count == 1:
            return ((run, part) for part in parts(code.loop) for run in runs(code.hot_loop))
        return ((run, part) for run in runs(code.loop) for part in parts(code.hot_loop))


@dataclass(frozen=True)
class Depthwise(Window):
    template = "depthwise"

    @classmethod
    def applies(cls, work: Workload) -> bool:
        return isinstance(work, Conv) and work.is_depthwise

    def pack(self, work: Conv, cpu: Cpu, constants: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        """The bias, then the weights as [window row][window column][channel]."""
        weights, bias = constants
        yield from (bias, weights.reshape(work.channels, -1).T)


@dataclass(frozen=True)
class Pooling(Window):
    template = "pooling"

    @classmethod
    def applies(cls, work: Workload) -> bool:
        return isinstance(work, Pool)


class _Tile:
    """The results for a run of pixels and `width` channels, held in registers."""

    def __init__(
        self, code: Code, work: Conv | Pool, pixels: Sequence[_Pixel], width: int, lanes: int
    ) -> None:
        self._code, self._work, self._pixels = code, work, pixels
        self._vectors = [(first, min(lanes, width - first)) for first in range(0, width, lanes)]
        self._sums = {
            (x, channel): code.register(lanes)
            for x in range(len(pixels))
            for channel, lanes in self._vectors
        }

    def start(self, weights: Pointer) -> None:
        empty = -inf if self._work.op == "max_pool2d" else 0
        for x, (channel, lanes) in product(range(len(self._pixels)), self._vectors):
            has_bias = isinstance(self._work, Conv)
            first = weights.load(channel, lanes) if has_bias else self._code.constant(empty, lanes)
            self._sums[x, channel].value = first

    def add_row(self, source: Pointer, pitch: int, weights: Pointer, row: Expr) -> None:
        """Take in one window row, whose first cell is at `source` and may lie outside the image."""
        code, work = self._code, self._work
        weights += (row * work.kernel[1] + 1) * work.channels
        if work.kernel[1] > _MAX_UNROLLED_TAPS:
            (pixel,) = self._pixels
            for tap in code.loop(pixel.taps.start, pixel.taps.stop, name="tap"):
                cell = source + tap * (work.dilation[1] * pitch)
                self._add_cells(cell, pitch, weights + tap * work.channels, [range(1)])
        else:
            self._add_cells(source, pitch, weights, [pixel.taps for pixel in self._pixels])

    def _add_cells(self, source: Pointer, pitch: int, weights: Pointer, taps: list[range]) -> None:
        code, work = self._code, self._work
        users: dict[int, list[tuple[int, int]]] = {}
        for x, pixel_taps in enumerate(taps):
            for tap in pixel_taps:
                users.setdefault(x * work.stride[1] + tap * work.dilation[1], []).append((x, tap))
        for channel, lanes in self._vectors:
            used = sorted(set().union(*taps)) if isinstance(work, Conv) else []
            factors = {t: code.let(weights.load(t * work.channels + channel, lanes)) for t in used}
            for column in sorted(users):  # each cell is loaded once for all windows that hold it
                cell = code.let(source.load(column * pitch + channel, lanes))
                for x, tap in users[column]:
                    total = self._sums[x, channel]
                    if work.op == "conv2d":
                        total.value = cell * factors[tap] + total.value
                    elif work.op == "max_pool2d":
                        total.value = code.max(total.value, cell)
                    else:
                        total.value = total.value + cell

    def finish(self, output: Output, top: Expr) -> None:
        code, work = self._code, self._work
        for (x, pixel), (channel, lanes) in product(enumerate(self._pixels), self._vectors):
            value = self._sums[x, channel].value
            if isinstance(work, Pool) and work.op == "avg_pool2d":
                above, _, below, _ = work.counted_padding
                first, stop = taps_inside(code, work, 0, top + above, above + work.height + below)
                cells = code.to_float((stop - first) * pixel.counted, lanes)
                value = value * (code.constant(1, lanes) / cells)
            output.store(x, channel, value, lanes)


def _pixel_runs(code: Code, work: Conv | Pool, length: int) -> list[tuple[tuple[_Pixel, ...], int]]:
    """A line's tiles, each with how many like it come in a row and can share a loop."""
    _, left, _, right = work.counted_padding if isinstance(work, Pool) else work.padding

    def pixel(x: int) -> _Pixel:
        start = x * work.stride[1] - work.padding[1]
        counted = range(*taps_inside(code, work, 1, start + left, left + work.width + right))
        return _Pixel(range(*taps_inside(code, work, 1, start, work.width)), len(counted))

    pieces = Pieces.of_at_most(work.out_width, length)
    starts = [pieces.start(piece) for piece in range(pieces.count + 1)]
    tiles = (tuple(map(pixel, range(*ends))) for ends in pairwise(starts))
    return [(tile, len(list(alike))) for tile, alike in groupby(tiles)]


def taps_inside(
    code: Code, work: Conv | Pool, axis: int, start: Expr, size: int
) -> tuple[Expr, Expr]:
    """The taps along `axis` that land in `[0, size)`, for a window that begins at `start`."""
    step = work.dilation[axis]
    first = (code.max(0 - start, 0) + (step - 1)) // step
    return first, code.min((code.max(size - start, 0) + (step - 1)) // step, work.kernel[axis])
