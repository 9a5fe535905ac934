"""Depthwise convolution and pooling: a window over each channel.

A thread takes four channels of a few neighbouring outputs, and loads the cells that they share
once. Where there are too few outputs to fill the device, as in a global pool, several threads share
a window's lines and meet in shared memory.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Self

import numpy as np

from tvmbench.devices.gpu import Gpu
from tvmbench.integers import ceil_div, round_up
from tvmbench.kernels.gpu import estimate
from tvmbench.kernels.gpu.rows import GROUP, Output, Rows, pad_groups
from tvmbench.kernels.template import Cost, Template
from tvmbench.workloads import Conv, Kernel, Pool, Workload, itemsize

if TYPE_CHECKING:
    from tvmbench.kernels.gpu.code import Code, Launches
    from tvmbench.kernels.writer import Expr

_LONGEST_RUN = 7  # taps of a line that are unrolled
_MOST_UNROLLED_LOADS = 30  # more would spill, since compilers start them all at once


@dataclass(frozen=True)
class _Window(Template):
    width: int  # outputs of a thread
    slices: int  # threads that share a window
    threads: int

    @classmethod
    def _settings(cls, work: Conv | Pool, gpu: Gpu) -> Iterator[Self]:
        widths = {ceil_div(work.out_width, ceil_div(work.out_width, w)) for w in (1, 2, 4, 7)}
        sizes = [size for size in (32, 64, 128, 256) if size <= gpu.max_threads]
        for threads in sizes:
            tall = [s for s in (2, 4, 8, 16, 32, 64) if s < min(2 * work.kernel[0], threads)]
            yield from (cls(1, slices, threads) for slices in tall if work.kernel[0] > 3)
            wide = (cls(width, 1, threads) for width in sorted(widths))
            yield from (s for s in wide if len(s._columns(work)) <= 2 * _LONGEST_RUN)

    def _items(self, work: Conv | Pool) -> int:
        tiles = work.batch * work.out_height * ceil_div(work.out_width, self.width)
        return tiles * ceil_div(work.channels, GROUP)

    def _columns(self, work: Conv | Pool) -> list[int]:
        """Those that a thread loads for one run of taps, from its first."""
        cells = product(range(self.width), range(_run(work)))
        return sorted({output * work.stride[1] + tap * work.dilation[1] for output, tap in cells})

    def _unrolls(self, work: Conv | Pool) -> bool:
        loads = ceil_div(work.kernel[0], self.slices) * len(self._columns(work))
        return _run(work) == work.kernel[1] and loads <= _MOST_UNROLLED_LOADS

    def cost(self, work: Conv | Pool, gpu: Gpu) -> Cost:
        runs = ceil_div(work.kernel[0], self.slices) * work.kernel[1] // _run(work)
        loads = runs * (len(self._columns(work)) + _run(work) * isinstance(work, Conv))
        products = runs * _run(work) * self.width * GROUP
        # Neighbouring threads find about half of their cells in the unit's cache.
        groups = runs * len(self._columns(work)) / 2 + self.width / self.slices
        return estimate.Grid(
            blocks=ceil_div(self._items(work), self.threads // self.slices),
            threads=self.threads,
            instructions=40 + 9 * loads + products + 15 * self.width + 8 * self.slices,
            loaded_bytes=self.threads * groups * GROUP * itemsize(work),
            shared_cycles=self.threads * loads * GROUP * itemsize(work) / 128,
            registers=32 + GROUP * (self.width + min(loads, _MOST_UNROLLED_LOADS) // 2),
            waits=1 + (0 if self._unrolls(work) else runs // 2),
        ).cost(gpu)

    def emit(self, launches: Launches, kernel: Kernel, gpu: Gpu) -> None:
        work, source = kernel.work, Rows.of(kernel, 0)
        assert isinstance(work, Conv | Pool)
        items, each = self._items(work), self.threads // self.slices
        code = launches.add(self.template.removeprefix("gpu_"), ceil_div(items, each), self.threads)
        part, own = code.unravel(code.thread, each) if self.slices > 1 else (0, code.thread)
        item = code.let(code.block * each + own)
        tiles = ceil_div(work.out_width, self.width)
        sample, y, tile, group = code.unravel(
            code.min(item, items - 1), work.out_height, tiles, source.groups
        )
        top = code.let(y * work.stride[0] - work.padding[0])
        left = code.let(tile * (self.width * work.stride[1]) - work.padding[1])
        weights = None
        if isinstance(work, Conv):
            weights = Rows.padded(launches.weights, work.dtype, work.channels)  # bias, then taps

        cells = _Cells(code, work, source, sample, group)
        results = self._slide(cells, weights, top, left, part)
        if self.slices > 1:
            results = [self._meet(cells, results[0], own)]

        xs = [code.let(tile * self.width + i) for i in range(self.width)]
        line = code.let((sample * work.out_height + y) * work.out_width)
        output = Output(kernel, weights)
        stores = [output.prepare(code, line + code.min(x, work.out_width - 1), group) for x in xs]
        for i, (x, values, store) in enumerate(zip(xs, results, stores, strict=True)):
            if work.op == "avg_pool2d":
                counts = (
                    _counted(code, work, top, 0),
                    _counted(code, work, left + i * work.stride[1], 1),
                )
                share = code.let(code.constant(1) / code.to_float(counts[0] * counts[1]))
                values = [value * share for value in values]
            inside = work.out_width % self.width == 0 or x < work.out_width
            for _ in code.when(code.all(part < 1, item < items, inside)):
                store(values)

    def _slide(
        self, cells: _Cells, weights: Rows | None, top: Expr, left: Expr, part: Expr
    ) -> list[list[Expr]]:
        code, work = cells.code, cells.work
        (height, width), run = work.kernel, _run(work)
        totals = [[code.register() for _ in range(GROUP)] for _ in range(self.width)]
        if cells.is_maximum:
            for i, registers in enumerate(totals):
                corner = cells.load(top, left + i * work.stride[1], True)
                for register, value in zip(registers, corner, strict=True):
                    register.value = value

        for step in code.loop(ceil_div(height, self.slices), unroll=self._unrolls(work)):
            wanted = code.let(step * self.slices + part)
            exists, line = (
                height % self.slices == 0 or wanted < height,
                code.min(wanted, height - 1),
            )
            y = code.let(top + line * work.dilation[0])
            for chunk in code.loop(width // run):
                x = code.let(left + chunk * (run * work.dilation[1]))
                loaded = {c: cells.load(y, x + c, exists) for c in self._columns(work)}
                for tap in range(run):
                    row = 1 + line * width + chunk * run + tap
                    factors = weights and weights.load(code, row, cells.group)
                    for i, lane in product(range(self.width), range(GROUP)):
                        value = loaded[i * work.stride[1] + tap * work.dilation[1]][lane]
                        value = value * factors[lane] if factors else value
                        totals[i][lane].value = cells.combine(totals[i][lane].value, value)
        return [[code.let(register.value) for register in registers] for registers in totals]

    def _meet(self, cells: _Cells, values: Sequence[Expr], own: Expr) -> list[Expr]:
        code, each = cells.code, self.threads // self.slices
        shared = code.shared(self.threads)
        shared.store(code.thread, code.pack(values))
        code.barrier()
        totals = [code.register() for _ in values]
        for total, value in zip(totals, values, strict=True):
            total.value = value
        for _ in code.when(code.thread < each):
            for part in code.loop(1, self.slices):
                theirs = code.unpack(shared.load(own + part * each))
                for total, value in zip(totals, theirs, strict=True):
                    total.value = cells.combine(total.value, value)
        return [code.let(total.value) for total in totals]


@dataclass(frozen=True)
class _Cells:
    """Four channels of one image. Loads have no branches, so that they all overlap."""

    code: Code
    work: Conv | Pool
    source: Rows
    sample: Expr
    group: Expr

    @property
    def is_maximum(self) -> bool:
        return self.work.op == "max_pool2d"

    def combine(self, total: Expr, value: Expr) -> Expr:
        return self.code.max(total, value) if self.is_maximum else total + value

    def load(self, y: Expr, x: Expr, exists: Expr) -> list[Expr]:
        """In the padding: zeros for a sum, and another cell of the window for a maximum."""
        code, work, x = self.code, self.work, self.code.let(x)
        pixel = (self.sample * work.height + self._nearest(y, 0)) * work.width + self._nearest(x, 1)
        values = self.source.load(code, pixel, self.group)
        if self.is_maximum:
            return values
        inside = code.all(exists, *within(work, y, x))
        return [code.let(code.select(inside, value, code.constant(0))) for value in values]

    def _nearest(self, position: Expr, axis: int) -> Expr:
        code, gap = self.code, self.work.dilation[axis]
        size = (self.work.height, self.work.width)[axis]
        if gap > 1 and self.is_maximum:  # it must move by whole steps of the dilation
            before = code.divide(code.max(gap - 1 - position, 0), gap)
            past = code.divide(code.max(position - size + gap, 0), gap)
            position = position + (before - past) * gap
        return code.clamp(position, size)


def within(work: Conv | Pool, y: Expr, x: Expr) -> list[Expr]:
    """The conditions that a cell of some window lies in the image, and not in its padding."""
    top, left, bottom, right = work.padding
    return [
        not top or y >= 0,
        not bottom or y < work.height,
        not left or x >= 0,
        not right or x < work.width,
    ]


def _run(work: Conv | Pool) -> int:
    return max(n for n in range(1, _LONGEST_RUN + 1) if work.kernel[1] % n == 0)


def _counted(code: Code, work: Conv | Pool, start: Expr, axis: int) -> Expr:
    """How many of a window's cells along one axis an average divides by."""
    assert isinstance(work, Pool)
    taps, gap, size = work.kernel[axis], work.dilation[axis], (work.height, work.width)[axis]
    before, after = work.counted_padding[axis::2]
    if (before, after) == work.padding[axis::2]:
        return taps
    first = code.divide(code.max(gap - 1 - before - start, 0), gap)
    return code.min(code.divide(code.max(size + after + gap - 1 - start, 0), gap), taps) - first


@dataclass(frozen=True)
class Depthwise(_Window):
    template = "gpu_depthwise"

    @classmethod
    def space(cls, work: Workload, gpu: Gpu) -> Iterator[Self]:
        if isinstance(work, Conv) and work.is_depthwise:
            yield from cls._settings(work, gpu)

    def packed_size(self, work: Conv, gpu: Gpu) -> int:
        return (1 + work.kernel[0] * work.kernel[1]) * round_up(work.channels, GROUP)

    def pack(self, work: Conv, gpu: Gpu, constants: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        weights, bias = constants
        return map(pad_groups, (bias, weights.reshape(work.channels, -1).T))


@dataclass(frozen=True)
class Pooling(_Window):
    template = "gpu_pooling"

    @classmethod
    def space(cls, work: Workload, gpu: Gpu) -> Iterator[Self]:
        if isinstance(work, Pool):
            yield from cls._settings(work, gpu)
