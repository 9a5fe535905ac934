"""Winograd convolution in three launches: transform the input, multiply, and transform back.

There is one matrix product for each point of a transformed patch, which fills a device that the
direct product of a small image would not.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product as combinations
from typing import TYPE_CHECKING, Self

import numpy as np

from tvmbench.devices.gpu import Gpu
from tvmbench.integers import round_up
from tvmbench.kernels import cook_toom
from tvmbench.kernels.gpu import estimate, gemm, products
from tvmbench.kernels.gpu.rows import GROUP, Output, Rows, each_item, pad_groups
from tvmbench.kernels.gpu.sides import Matrix
from tvmbench.kernels.gpu.tiling import Product, Tiling, tilings
from tvmbench.kernels.patches import Patches, suits_winograd
from tvmbench.kernels.template import Cost, Template
from tvmbench.workloads import Conv, Kernel, Workload

if TYPE_CHECKING:
    from tvmbench.kernels.gpu.code import Code, Launches
    from tvmbench.kernels.writer import Expr

_MOST_POINTS = 36  # a thread holds a whole patch in its registers


@dataclass(frozen=True)
class Winograd(Tiling, Template):
    template = "gpu_winograd"

    patch: int  # outputs along each axis on which the window has several taps

    @classmethod
    def space(cls, work: Workload, gpu: Gpu) -> Iterator[Self]:
        if not (isinstance(work, Conv) and suits_winograd(work) and work.dtype == "float32"):
            return
        for size in (2, 4):
            patches = _patches(work, size)
            product = _product(patches)
            transformed = (
                patches.points * patches.count * (max(work.channels, work.filters) + GROUP)
            )
            if (
                patches.points <= _MOST_POINTS
                and max(patches.in_height, patches.in_width) <= cook_toom.MAX_POINTS
                and 4 * max(transformed, _packed_size(patches)) <= gpu.buffer_bytes
            ):
                yield from (cls(**vars(tiling), patch=size) for tiling in tilings(product, gpu))

    def operations(self, work: Conv) -> int:
        return _patches(work, self.patch).operations

    def rounding(self, work: Conv) -> int:
        return _patches(work, self.patch).rounding

    def cost(self, work: Conv, gpu: Gpu) -> Cost:
        patches = _patches(work, self.patch)
        cost = self.multiply_cost(_product(patches), gpu)
        moved = 4 * (patches.points + patches.height * patches.width)
        for channels in (work.channels, work.filters):
            cost += estimate.flat(patches.count * channels, 40 + 14 * patches.points, moved, gpu)
        return cost

    def packed_size(self, work: Conv, gpu: Gpu) -> int:
        return _packed_size(_patches(work, self.patch))

    def pack(self, work: Conv, gpu: Gpu, constants: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        """Weights transformed in float64, [point][filter][channel], then the bias."""
        weights, bias = constants
        taps = weights.reshape(work.filters * work.channels, -1).astype(np.float64)
        for point in _patches(work, self.patch).weight_transform:
            yield products.pack((taps @ point).reshape(work.filters, work.channels))
        yield pad_groups(bias)

    def emit(self, launches: Launches, kernel: Kernel, gpu: Gpu) -> None:
        conv = kernel.work
        assert isinstance(conv, Conv)
        patches = _patches(conv, self.patch)
        product, rows = _product(patches), patches.points * patches.count
        # Both are [point][patch][channel].
        transformed = launches.scratch(rows * conv.channels)
        inputs = Rows(transformed, "float32", conv.channels, conv.channels, width=1)
        scratch = launches.scratch(rows * round_up(conv.filters, GROUP))

        for code, item in each_item(launches, "winograd_in", patches.count * conv.channels, gpu):
            patch, channel = code.unravel(item, conv.channels)
            _transform_input(code, kernel, patches, patch, channel, inputs)

        steps = {"row_step": conv.channels, "batch_step": patches.count * conv.channels}
        left = Matrix(number=inputs.number, depth=conv.channels, **steps)
        sink = gemm.into(Rows.padded(scratch, "float32", conv.filters), patches.count)
        right = products.packed_side(launches, product)
        gemm.Gemm(product, self, left, right).emit(launches, "winograd", sink, gpu)

        sums = Rows.padded(scratch, "float32", conv.filters, width=1)
        first_bias = products.packed_size(product)
        bias = Rows.padded(launches.weights, "float32", conv.filters, first_bias, width=1)
        for code, item in each_item(launches, "winograd_out", patches.count * conv.filters, gpu):
            patch, channel = code.unravel(item, conv.filters)
            _transform_output(code, Output(kernel, bias, width=1), patches, patch, channel, sums)


def _transform_input(
    code: Code, kernel: Kernel, patches: Patches, patch: Expr, channel: Expr, target: Rows
) -> None:
    conv, source = patches.conv, Rows.of(kernel, 0, width=1)
    sample, top, left = _locate(code, patches, patch)

    def cell(y: Expr, x: Expr) -> Expr:
        y, x = code.let(y - conv.padding[0]), code.let(x - conv.padding[1])
        line = sample * conv.height + code.clamp(y, conv.height)
        (value,) = source.load(code, line * conv.width + code.clamp(x, conv.width), channel)
        inside = code.all(y >= 0, y < conv.height, x >= 0, x < conv.width)
        return code.let(code.select(inside, value, code.constant(0)))

    cells = [
        [cell(top + y, left + x) for x in range(patches.in_width)] for y in range(patches.in_height)
    ]
    for point, value in enumerate(
        _both_axes(code, patches.down.input, patches.across.input, cells)
    ):
        target.store(code, point * patches.count + patch, channel, [value])


def _transform_output(
    code: Code, output: Output, patches: Patches, patch: Expr, channel: Expr, source: Rows
) -> None:
    conv, (sample, top, left) = patches.conv, _locate(code, patches, patch)
    points = [
        source.load(code, i * patches.count + patch, channel)[0] for i in range(patches.points)
    ]
    lines = [points[i : i + patches.in_width] for i in range(0, len(points), patches.in_width)]
    pending = []
    for down, across in combinations(range(patches.height), range(patches.width)):
        y, x = code.let(top + down), code.let(left + across)
        line = sample * conv.out_height + code.min(y, conv.out_height - 1)
        pixel = code.let(line * conv.out_width + code.min(x, conv.out_width - 1))
        inside = code.all(
            conv.out_height % patches.height == 0 or y < conv.out_height,
            conv.out_width % patches.width == 0 or x < conv.out_width,
        )
        pending.append((inside, output.prepare(code, pixel, channel)))
    values = _both_axes(code, patches.down.output, patches.across.output, lines)
    for (inside, store), value in zip(pending, values, strict=True):
        for _ in code.when(inside):
            store([value])


def _both_axes(
    code: Code, down: np.ndarray, across: np.ndarray, lines: Sequence[Sequence[Expr]]
) -> list[Expr]:
    """`down @ lines @ across.T`, flattened."""
    columns = [cook_toom.apply(code, down, column) for column in zip(*lines, strict=True)]
    halfway = zip(*columns, strict=True)
    return [value for line in halfway for value in cook_toom.apply(code, across, line)]


def _locate(code: Code, patches: Patches, patch: Expr) -> tuple[Expr, Expr, Expr]:
    sample, y, x = code.unravel(patch, *patches.grid)
    return sample, code.let(y * patches.height), code.let(x * patches.width)


def _patches(conv: Conv, size: int) -> Patches:
    height, width = (size if taps > 1 else 1 for taps in conv.kernel)
    return Patches(conv, height, width)


def _product(patches: Patches) -> Product:
    conv = patches.conv
    return Product(
        batch=patches.points,
        rows=patches.count,
        depth=conv.channels,
        columns=conv.filters,
        gathers=conv.channels % GROUP > 0,
        may_split=False,
    )


def _packed_size(patches: Patches) -> int:
    return products.packed_size(_product(patches)) + round_up(patches.conv.filters, GROUP)
