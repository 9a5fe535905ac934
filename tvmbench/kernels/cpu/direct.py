"""Direct, grouped and pointwise convolution and dense layers, as one implicit matrix product.

The left matrix is the image itself: a tile is a run of pixels in one output line, and the
reduction walks the window. Pointwise and dense layers are the case of a single long line.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from math import prod
from typing import TYPE_CHECKING, Self

import numpy as np

from tvmbench.devices.cpu import Cpu
from tvmbench.kernels.cpu import gemm
from tvmbench.kernels.cpu.padding import padded_image
from tvmbench.kernels.cpu.pieces import LINE, Pieces, ceil_div, round_up
from tvmbench.kernels.cpu.tail import Output
from tvmbench.kernels.template import Cost, Schedule
from tvmbench.workloads import NO_PADDING, Conv, Dense, Kernel, Workload

if TYPE_CHECKING:
    from tvmbench.kernels.cpu.code import Code, Expr, Pointer

PREFETCH_WEIGHTS, PREFETCH_OUTPUT = 1, 2


@lru_cache(maxsize=1024)
def _as_lines(work: Conv | Dense) -> Conv:
    """The same computation with lines as long as they can be."""
    if isinstance(work, Dense):
        return Conv(batch=1, height=1, width=work.rows, channels=work.depth, filters=work.columns)
    if work.is_pointwise:
        return _as_lines(Dense(rows=work.out_pixels, depth=work.channels, columns=work.filters))
    return work


@dataclass(frozen=True)
class Direct(Schedule):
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
        conv = _as_lines(work)
        channels, depth = conv.channels // conv.groups, _depth(conv)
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
        conv = _as_lines(work)
        blocking, depth = self._blocking(conv, cpu), _depth(conv)
        rows = conv.out_pixels / blocking.tiles
        width = _padded_filters(conv, cpu) * conv.groups / blocking.panels
        vectors = width / cpu.lanes
        products = blocking.thread_tiles * blocking.thread_panels
        l1, l2 = cpu.l1_bytes / 4, cpu.l2_bytes / 4

        pixel_input = conv.channels * min(prod(conv.stride), prod(conv.kernel))
        inputs = blocking.thread_tiles * rows * pixel_input
        outputs = products * rows * width
        weights = blocking.thread_panels * depth * width
        block_input, run = inputs / blocking.blocks, depth * width / self.chunks
        input_passes = blocking.thread_panels / conv.groups
        reloaded_weights = weights * (blocking.blocks - 1) * _missing(weights + block_input, l2)
        reloaded_inputs = inputs * max(input_passes - 1, 0) * _missing(block_input + 2 * run, l2)
        cold = weights / gemm.MEMORY_FLOATS_PER_CYCLE
        cold += reloaded_weights / gemm.FAR_FLOATS_PER_CYCLE
        streamed = (inputs + reloaded_inputs + outputs) / gemm.FAR_FLOATS_PER_CYCLE
        near = products * depth * (width * _missing(run, l1) + rows * _missing(block_input, l1))

        # A panel's pieces of the output lie a pixel apart, which the hardware does not foresee.
        scattered = outputs * _missing(outputs / blocking.blocks, l1) * (blocking.panels > 1)
        hidden_cold = 0.9 if self.prefetch & PREFETCH_WEIGHTS else 0.4
        hidden_output = 0.9 if self.prefetch & PREFETCH_OUTPUT else 0.7
        window_loops = conv.kernel[0] * (conv.channels if conv.planar else 1)
        per_product = self.chunks * (1.2 * rows * vectors + 10 + 2 * window_loops)
        per_product += rows * ceil_div(int(width), LINE) * 0.3 * (self.prefetch >= PREFETCH_OUTPUT)
        per_product += depth * 0.1 * (self.prefetch & PREFETCH_WEIGHTS)
        padding = inputs / gemm.FAR_FLOATS_PER_CYCLE * (conv.padding != NO_PADDING)
        return Cost(
            arithmetic=products * depth * gemm.step_cycles(rows, vectors),
            overhead=products * per_product + padding,
            near=near / gemm.NEAR_FLOATS_PER_CYCLE,
            far=cold + streamed,
            stalls=cold * (1 - hidden_cold)
            + scattered / gemm.FAR_FLOATS_PER_CYCLE * (1 - hidden_output),
        )

    def packed_size(self, work: Conv | Dense, cpu: Cpu) -> int:
        conv = _as_lines(work)
        filters = conv.groups * _padded_filters(conv, cpu)
        return round_up(filters, LINE) + filters * _depth(conv)

    def pack(self, work: Conv | Dense, cpu: Cpu, constants: Sequence[np.ndarray]) -> np.ndarray:
        """Weights become [group][panel][chunk][window row][window column][channel][filter]."""
        conv = _as_lines(work)
        weights, bias = constants
        grouped = weights.reshape(
            conv.groups, conv.filters // conv.groups, self.chunks, -1, *conv.kernel
        )
        order = (0, 2, 3, 4, 5, 1) if conv.planar else (0, 2, 4, 5, 3, 1)  # as in `_window`
        panels = self._panels(conv, cpu)
        return gemm.with_bias(
            gemm.pad_to(bias.reshape(conv.groups, -1), cpu.lanes),
            [run for group in grouped.transpose(order) for run in gemm.pack_panels(group, panels)],
        )

    def emit(self, code: Code, kernel: Kernel, cpu: Cpu) -> None:
        assert isinstance(kernel.work, Conv | Dense)
        conv = _as_lines(kernel.work)
        image = padded_image(code, conv, kernel.operand_pitches[0], cpu)
        output = Output.of(code, kernel)
        pixels, panels = self._pixels(conv), self._panels(conv, cpu)
        blocking = self._blocking(conv, cpu)
        group_filters, depth = _padded_filters(conv, cpu), _depth(conv)
        first_panel = code.weights + round_up(conv.groups * group_filters, LINE)
        steps, chunk_channels = depth // self.chunks, conv.channels // conv.groups // self.chunks
        window = _window(conv, chunk_channels, image.line, image.pixel, image.channel)
        pixel_step = conv.stride[1] * image.pixel
        tile_floats = pixels.largest * panels.largest

        for thread in code.threads(cpu.threads):
            unfinished = blocking.block_tiles * tile_floats * (self.chunks > 1)
            partial_sums = code.scratch(unfinished, thread, cpu.threads)
            for first_tile, stop_tile in blocking.each_block(code, thread):
                for any_panel in blocking.each_panel(code, thread):
                    group, panel = _divmod(code, any_panel, panels.count, conv.groups)
                    column = code.let(panels.start(panel, code))
                    packed_column = code.let(group * group_filters + column)
                    filter_ = code.let(group * (conv.filters // conv.groups) + column)
                    for width, chunk, tile in (
                        (width, chunk, tile)
                        for width in panels.sizes(code, panel)
                        for chunk in code.loop(self.chunks, name="chunk")
                        for tile in code.loop(first_tile, stop_tile, name="tile")
                    ):
                        padded = round_up(width, cpu.lanes)
                        run = first_panel + (packed_column * depth + chunk * (steps * padded))
                        line, piece = _divmod(
                            code, tile, pixels.count, blocking.tiles // pixels.count
                        )
                        sample, y = _divmod(code, line, conv.out_height, conv.batch)
                        x = code.let(pixels.start(piece, code))
                        corner = image.start + (
                            sample * image.sample
                            + y * (conv.stride[0] * image.line)
                            + x * pixel_step
                            + (group * self.chunks + chunk) * (chunk_channels * image.channel)
                        )
                        target = output.at(line * conv.out_width + x, filter_)
                        saved = partial_sums + (tile - first_tile) * tile_floats
                        ahead = None
                        if self.prefetch & PREFETCH_WEIGHTS:
                            ahead = gemm.Lookahead.after(
                                run, steps, padded, tile - first_tile, blocking.block_tiles
                            )
                        for rows in pixels.sizes(code, piece):
                            sums = gemm.RegisterTile(code, rows, width, cpu.lanes)
                            for first in code.branch(chunk < 1):
                                if first:
                                    sums.load(code.weights + packed_column, pitch=0)
                                else:
                                    sums.load(saved, padded)
                            if self.prefetch & PREFETCH_OUTPUT:
                                for last in code.branch(chunk >= self.chunks - 1):
                                    if last:
                                        sums.prefetch(target)
                            for step, place in _walk(code, window, corner):
                                if ahead:
                                    ahead.step(step)
                                sums.add_product(place, pixel_step, run + step * padded)
                            for last in code.branch(chunk >= self.chunks - 1):
                                if last:
                                    sums.finish(target)
                                else:
                                    sums.spill(saved, padded)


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


def _depth(conv: Conv) -> int:
    return conv.channels // conv.groups * conv.kernel[0] * conv.kernel[1]


def _padded_filters(conv: Conv, cpu: Cpu) -> int:
    """One group's."""
    return round_up(conv.filters // conv.groups, cpu.lanes)


def _missing(working_set: float, cache: float) -> float:
    return min(max(working_set / cache - 0.5, 0.0), 1.0)


def _divmod(code: Code, index: Expr, inner: int, outer: int) -> tuple[Expr, Expr]:
    """Split an index that runs over `outer` times `inner`."""
    if outer == 1:
        return 0, index
    return (index, 0) if inner == 1 else (code.let(index // inner), code.let(index % inner))


def _window(
    conv: Conv, channels: int, line: int, pixel: int, channel: int
) -> list[tuple[int, int]]:
    """The reduction's loops as (extent, stride), outermost first, merged where memory runs on."""
    spatial = [
        (conv.kernel[0], conv.dilation[0] * line),
        (conv.kernel[1], conv.dilation[1] * pixel),
    ]
    across = [(channels, channel)]
    loops: list[tuple[int, int]] = []
    for extent, stride in across + spatial if conv.planar else spatial + across:
        if loops and loops[-1][1] == extent * stride:
            extent *= loops.pop()[0]
        loops.append((extent, stride))
    return loops


def _walk(
    code: Code, loops: Sequence[tuple[int, int]], place: Pointer, step: Expr = 0
) -> Iterator[tuple[Expr, Pointer]]:
    """Yield the number of each step of a loop nest, and where in the image it is."""
    if not loops:
        yield step, place
        return
    (extent, stride), *inner = loops
    for index in code.loop(extent, name="tap"):
        yield from _walk(code, inner, place + index * stride, code.let(step * extent + index))
