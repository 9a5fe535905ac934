"""Passes over the rows of a matrix, shared among the threads."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from operator import add

from tvmbench.devices.cpu import Cpu
from tvmbench.kernels.cpu.code import Code, Pointer
from tvmbench.kernels.cpu.pieces import LINE, share
from tvmbench.kernels.writer import Expr

Shape = tuple[int, int]

_GROUP = 8  # rows that are summed in registers


def each_row(code: Code, cpu: Cpu, rows: int) -> Iterator[Expr]:
    threads = min(cpu.threads, rows)
    for thread in code.threads(threads):
        yield from code.loop(*share(rows, threads, thread), name="row")


def each_vector(code: Code, cpu: Cpu, shape: Shape) -> Iterator[tuple[Expr, Expr, int]]:
    """Yield the offset in the matrix, the channel and the lanes."""
    rows, channels = shape
    for row in each_row(code, cpu, rows):
        for channel, lanes in code.vectors(channels, cpu.lanes):
            yield code.let(row * channels + channel), channel, lanes


def column_sums(
    code: Code,
    cpu: Cpu,
    shape: Shape,
    count: int,
    terms: Callable[[Expr, Expr, int], Sequence[Expr]],
    group: int = _GROUP,
) -> Iterator[tuple[Expr, int, list[Expr]]]:
    """Sum the `count` values of `terms(row, channel, lanes)` over the rows.

    Then yield each vector's channel, lanes and sums. The sums are compensated, as Kahan's are: a
    batch has 100,000 rows, and plain ones would lose two digits.
    """
    rows, channels = shape
    threads, size = min(cpu.threads, rows), 2 * count * channels
    spacing = size + 64 * LINE  # the hardware's prefetching must not reach another thread's part
    partial = code.shared_scratch(threads * spacing)

    def accumulate(own: Pointer, first: Expr, length: int) -> None:
        for channel, lanes in code.vectors(channels, cpu.lanes):
            values = [
                [code.let(t) for t in terms(first + i, channel, lanes)] for i in range(length)
            ]
            for number, column in enumerate(zip(*values, strict=True)):
                total, excess = (own + ((2 * number + i) * channels + channel) for i in (0, 1))
                old = code.let(total.load(0, lanes))
                step = code.let(reduce(add, column) - excess.load(0, lanes))
                total.store(0, new := code.let(old + step))
                excess.store(0, code.let(new - old) - step)

    for thread in code.threads(threads):
        own = partial + thread * spacing
        for offset, lanes in code.vectors(size, cpu.lanes):
            own.store(offset, code.constant(0, lanes))
        start, stop = map(code.let, share(rows, threads, thread))
        groups = code.let((stop - start) // group)
        for number in code.loop(groups, name="group"):
            accumulate(own, code.let(number * group + start), group)
        if group > 1:
            for row in code.loop(groups * group + start, stop, name="row"):
                accumulate(own, row, 1)

    for channel, lanes in code.vectors(channels, cpu.lanes):
        sums = []
        for number in range(count):
            first = partial + (2 * number * channels + channel)
            parts = (first.load(thread * spacing, lanes) for thread in range(threads))
            sums.append(code.let(reduce(add, parts)))
        yield channel, lanes, sums
