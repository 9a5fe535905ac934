"""A convolution seen as a matrix product, whose reduction walks the window."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from tvmbench.workloads import Conv, Dense

if TYPE_CHECKING:
    from tvmbench.kernels.cpu.code import Code, Pointer
    from tvmbench.kernels.cpu.padding import Image
    from tvmbench.kernels.writer import Expr


@lru_cache(maxsize=1024)
def as_lines(work: Conv | Dense) -> Conv:
    """The same computation with lines as long as they can be."""
    if isinstance(work, Dense):
        return Conv(batch=1, height=1, width=work.rows, channels=work.depth, filters=work.columns)
    if work.is_pointwise:
        return as_lines(Dense(rows=work.out_pixels, depth=work.channels, columns=work.filters))
    return work


def depth_of(conv: Conv) -> int:
    return conv.channels // conv.groups * conv.kernel[0] * conv.kernel[1]


def window_loops(conv: Conv, image: Image, channels: int) -> list[tuple[int, int]]:
    """The reduction's loops as (extent, stride), outermost first, merged where they can be."""
    spatial = [
        (conv.kernel[0], conv.dilation[0] * image.line),
        (conv.kernel[1], conv.dilation[1] * image.pixel),
    ]
    across = [(channels, image.channel)]
    loops: list[tuple[int, int]] = []
    for extent, stride in across + spatial if conv.planar else spatial + across:
        if loops and loops[-1][1] == extent * stride:
            extent *= loops.pop()[0]
        if extent > 1:
            loops.append((extent, stride))
    return loops


def by_step(conv: Conv, weights: np.ndarray, chunks: int = 1) -> np.ndarray:
    """The weights as [group][chunk of channels][the three axes of `window_loops`][filter]."""
    grouped = weights.reshape(conv.groups, conv.filters // conv.groups, chunks, -1, *conv.kernel)
    return grouped.transpose((0, 2, 3, 4, 5, 1) if conv.planar else (0, 2, 4, 5, 3, 1))


def walk(
    code: Code, loops: Sequence[tuple[int, int]], place: Pointer, step: Expr = 0
) -> Iterator[tuple[Expr, Pointer]]:
    """Yield the number of each step of a loop nest, and where in the image it is."""
    if not loops:
        yield step, place
        return
    (extent, stride), *inner = loops
    for index in code.loop(extent, name="tap"):
        yield from walk(code, inner, place + index * stride, code.let(step * extent + index))
