"""Kernels that only move numbers."""

from collections.abc import Iterator
from typing import NamedTuple

from tvmbench.devices.cpu import Cpu
from tvmbench.integers import ceil_div
from tvmbench.kernels.cpu.code import Code, Pointer
from tvmbench.kernels.cpu.pieces import Pieces
from tvmbench.kernels.writer import Expr
from tvmbench.training.routines.rows import each_row
from tvmbench.workloads import Conv, Pair

_BAND = 8  # vectors of each row that are transposed together


def transpose(
    code: Code,
    cpu: Cpu,
    source: Pointer,
    target: Pointer,
    *,
    picks: tuple[range, range],
    rows: int,
    columns: int,
) -> None:
    """Transpose matrices. The sums of a number from each of `picks` say which, in order."""
    outer, inner = picks
    bands = Pieces.of_at_most(columns, _BAND, cpu.lanes)
    for job in each_row(code, cpu, len(outer) * len(inner) * bands.count):
        matrix, band = code.let(job // bands.count), code.let(job % bands.count)
        picked = matrix // len(inner) * outer.step + matrix % len(inner) * inner.step
        first = code.let(bands.start(band))
        old = source + ((picked + (outer.start + inner.start)) * (rows * columns) + first)
        new = target + (matrix * (rows * columns) + first * rows)
        for width in bands.sizes(code, band):
            for row, height in code.vectors(rows, cpu.lanes):
                for column, lanes in code.vectors(width, cpu.lanes):
                    corner = old + (row * columns + column)
                    cells = [corner.load(i * columns, lanes) for i in range(height)]
                    if rows == 1:
                        new.store(column, *cells)
                        continue
                    cells = [code.widen(cell, cpu.lanes) for cell in cells]
                    cells += [code.constant(0, cpu.lanes)] * (cpu.lanes - height)
                    for i, value in enumerate(code.transposed(cells)[:lanes]):
                        new.store((column + i) * rows + row, code.narrow(value, height))


class Phase(NamedTuple):
    """An image that holds every stride-th pixel of a larger one."""

    first: Pair  # of those pixels
    skip: Pair  # its own pixels ahead of that one
    size: Pair


def interleave(
    code: Code, cpu: Cpu, *pointers: Pointer, conv: Conv, phases: tuple[Phase, ...], add: bool
) -> None:
    """Fill, or add to, an image like the convolution's input. A missing phase counts as zeros."""
    *parts, whole = pointers
    (down, across), channels = conv.stride, conv.channels
    by_first = {phase.first: (phase, part) for phase, part in zip(phases, parts, strict=True)}

    def cases(y: Expr) -> Iterator[tuple[int, int]]:
        for top in range(down):
            for _ in code.when(code.all(y % down >= top, y % down <= top)):
                yield from ((top, left) for left in range(across))

    for line in each_row(code, cpu, conv.batch * conv.height):
        sample, y = code.let(line // conv.height), code.let(line % conv.height)
        for first in cases(y):
            source = None
            if first in by_first:
                (_, skip, (height, width)), part = by_first[first]
                source = (
                    part + ((sample * height + y // down + skip[0]) * width + skip[1]) * channels
                )
            elif add:
                continue
            for x in code.loop(ceil_div(conv.width - first[1], across), name="pixel"):
                target = whole + (line * conv.width + x * across + first[1]) * channels
                for channel, lanes in code.vectors(channels, cpu.lanes):
                    at = x * channels + channel
                    value = source.load(at, lanes) if source else code.constant(0, lanes)
                    target.store(channel, value + target.load(channel, lanes) if add else value)
