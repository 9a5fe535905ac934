"""Restates strided and narrowly grouped convolutions, so that Winograd's method applies.

Each block of stride by stride pixels becomes one pixel with all their channels. A 7x7 window with
a stride of 2 on three channels is then a 4x4 window on twelve. Neighbouring groups become one that
fills whole vectors, with zeros for the weights between them.
"""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from itertools import product
from math import gcd, prod
from typing import TYPE_CHECKING

import numpy as np

from tvmbench.devices.cpu import Cpu
from tvmbench.integers import ceil_div
from tvmbench.kernels.cpu.pieces import LINE, share
from tvmbench.workloads import NO_PADDING, Conv

if TYPE_CHECKING:
    from tvmbench.kernels.cpu.code import Code, Pointer

_LEAST_TAPS = 3  # of the new window; a smaller one saves too few multiplies


@lru_cache(maxsize=1024)
def merged(conv: Conv) -> Conv:
    """The convolution itself, where nothing is to be gained."""
    if conv.groups > 1:
        filters = conv.filters // conv.groups
        together = LINE // gcd(filters, LINE)
        fits = conv.groups % together == 0 and not conv.is_depthwise
        return replace(conv, groups=conv.groups // together) if fits else conv
    down, across = map(ceil_div, conv.kernel, conv.stride)
    if conv.stride == (1, 1) or conv.dilation != (1, 1) or max(down, across) < _LEAST_TAPS:
        return conv
    return replace(
        conv,
        height=conv.out_height + down - 1,
        width=conv.out_width + across - 1,
        channels=prod(conv.stride) * conv.channels,
        kernel=(down, across),
        stride=(1, 1),
        padding=NO_PADDING,
        planar=False,
    )


def merged_weights(conv: Conv, weights: np.ndarray) -> np.ndarray:
    new = merged(conv)
    if new == conv:
        return weights
    if (together := conv.groups // new.groups) > 1:
        apart = weights.reshape(new.groups, together, -1, 1, *weights.shape[1:])
        diagonal = np.eye(together, dtype=bool).reshape(together, 1, together, 1, 1, 1)
        return np.where(diagonal, apart, 0).reshape(new.constant_shapes[0])
    missing = np.multiply(new.kernel, conv.stride) - conv.kernel
    padded = np.pad(weights, [(0, 0), (0, 0), (0, missing[0]), (0, missing[1])])
    split = padded.reshape(*weights.shape[:2], new.kernel[0], conv.stride[0], -1, conv.stride[1])
    return split.transpose(0, 3, 5, 1, 2, 4).reshape(new.constant_shapes[0])


def merged_image(code: Code, conv: Conv, pitch: int, cpu: Cpu) -> tuple[Pointer, int]:
    """The input of `merged(conv)`, and its pitch."""
    new = merged(conv)
    if new.stride == conv.stride:
        return code.inputs[0], pitch
    line_size, plane = new.width * new.channels, conv.height * conv.width
    pixel, channel, lanes = (1, plane, 1) if conv.planar else (pitch, 1, cpu.lanes)
    sample_size = plane * (conv.channels if conv.planar else pitch)
    copy = code.shared_scratch(new.batch * new.height * line_size)
    for thread in code.threads(cpu.threads):
        for line in code.loop(*share(new.batch * new.height, cpu.threads, thread), name="line"):
            sample, block = code.divmod(line, new.height, new.batch)
            target = copy + line * line_size
            for offset, present in code.vectors(line_size, cpu.lanes):
                target.store(offset, code.constant(0, present))
            for phase, (down, across) in enumerate(product(*map(range, conv.stride))):
                y = code.let(block * conv.stride[0] + down - conv.padding[0])
                left, step = across - conv.padding[1], conv.stride[1]
                inside = max(ceil_div(-left, step), 0), ceil_div(conv.width - left, step)
                for _ in code.when(code.all(y >= 0, y < conv.height)):
                    source = code.inputs[0] + (sample * sample_size + y * (conv.width * pixel))
                    for x in code.loop(inside[0], min(inside[1], new.width), name="pixel"):
                        cell, place = (x * step + left) * pixel, x * new.channels
                        for first, present in code.vectors(conv.channels, lanes):
                            value = source.load(cell + first * channel, present)
                            target.store(place + phase * conv.channels + first, value)
    return copy, new.channels
