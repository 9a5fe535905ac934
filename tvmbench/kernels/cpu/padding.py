"""Gives a convolution an image that it can read without checking for the edges."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from tvmbench.devices.cpu import Cpu
from tvmbench.kernels.cpu.pieces import share
from tvmbench.workloads import NO_PADDING, Conv

if TYPE_CHECKING:
    from tvmbench.kernels.cpu.code import Code, Pointer


@dataclass(frozen=True)
class Image:
    """Where an image starts, and the distance between neighbours along each axis."""

    start: Pointer
    sample: int
    line: int
    pixel: int
    channel: int


def padded_image(code: Code, conv: Conv, pitch: int, cpu: Cpu) -> Image:
    """The kernel's input; if the convolution pads it, a copy with a border of zeros."""
    # A planar image is a stack of images with one channel each.
    planes, channels, pitch = (conv.channels, 1, 1) if conv.planar else (1, conv.channels, pitch)
    start = code.inputs[0]
    if conv.padding != NO_PADDING:
        start, pitch = _copy_with_border(code, conv, planes, channels, pitch, cpu), channels
    line = conv.padded_width * pitch
    plane = conv.padded_height * line
    return Image(start, planes * plane, line, pitch, plane if conv.planar else 1)


def _copy_with_border(
    code: Code, conv: Conv, planes: int, channels: int, pitch: int, cpu: Cpu
) -> Pointer:
    top, left, _, right = conv.padding
    line_size = conv.padded_width * channels
    copy = code.shared_scratch(conv.batch * planes * conv.padded_height * line_size)
    runs, run_size = (1, conv.width * channels) if pitch == channels else (conv.width, channels)

    def zero(target: Pointer, pixels: int) -> None:
        for offset, lanes in code.vectors(pixels * channels, cpu.lanes):
            target.store(offset, code.constant(0, lanes))

    # Each thread copies the lines that it is most likely to read afterwards.
    for thread in code.threads(cpu.threads):
        lines = share(conv.batch * conv.padded_height, cpu.threads, thread)
        for plane in code.loop(planes, name="plane"):
            for line in code.loop(*lines, name="line"):
                image = code.let(line // conv.padded_height * planes + plane)
                y = code.let(line % conv.padded_height - top)
                target = copy + (image * conv.padded_height + y + top) * line_size
                for inside in code.branch(code.all(y >= 0, y < conv.height)):
                    if not inside:
                        zero(target, conv.padded_width)
                        continue
                    source = code.inputs[0] + (image * conv.height + y) * (conv.width * pitch)
                    zero(target, left)
                    for run in code.loop(runs, name="pixel"):
                        for offset, lanes in code.vectors(run_size, cpu.lanes):
                            value = source.load(run * pitch + offset, lanes)
                            target.store((left + run) * channels + offset, value)
                    zero(target + (left + conv.width) * channels, right)
    return copy
