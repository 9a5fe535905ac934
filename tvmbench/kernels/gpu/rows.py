"""Operands as rows of small groups of channels, and the tail that finishes a group of results."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import gcd
from typing import TYPE_CHECKING

import numpy as np

from tvmbench.devices.gpu import Gpu
from tvmbench.integers import ceil_div, round_up
from tvmbench.kernels.activations import activate
from tvmbench.kernels.gpu import estimate
from tvmbench.kernels.template import pad_to
from tvmbench.workloads import Kernel

if TYPE_CHECKING:
    from tvmbench.kernels.gpu.code import Code, Launches
    from tvmbench.kernels.writer import Expr

GROUP = 4  # channels that a thread loads and stores at once


@dataclass(frozen=True)
class Rows:
    """A group moves as one vector where the layout aligns it, and else a channel at a time.

    A row may hold several parts of `columns` channels, as it does in a grouped convolution.
    """

    number: int  # of the operand
    dtype: str
    columns: int
    pitch: int
    offset: int = 0
    width: int = GROUP

    @classmethod
    def of(cls, kernel: Kernel, index: int, parts: int = 1, width: int = GROUP) -> Rows:
        """One of `kernel.operand_shapes`. Among the arguments, the weights precede the output."""
        shapes = kernel.operand_shapes
        number = len(shapes) if index == -1 else index % len(shapes)
        layout = kernel.operand_pitches[index], kernel.operand_offsets[index]
        return cls(number, kernel.work.dtype, shapes[index][-1] // parts, *layout, width)

    @classmethod
    def padded(
        cls, number: int, dtype: str, columns: int, offset: int = 0, width: int = GROUP
    ) -> Rows:
        """Rows of whole groups, such as `pad_groups` makes."""
        whole = round_up(columns, GROUP)
        return cls(number, dtype, whole, whole, offset, width)

    @property
    def groups(self) -> int:
        return ceil_div(self.columns, self.width)

    @property
    def _aligned(self) -> bool:
        return gcd(self.columns, self.pitch, self.offset) % self.width == 0

    def load(self, code: Code, row: Expr, group: Expr, part: Expr = 0) -> list[Expr]:
        """As float32. Past the row's end, the last channel repeats."""
        if self._aligned:
            array = code.operand(self.number, self.dtype, self.width)
            return code.unpack(array.load(self._start(row, part, self.width) + group))
        array, start = code.operand(self.number, self.dtype, 1), code.let(self._start(row, part, 1))
        columns = [code.min(group * self.width + i, self.columns - 1) for i in range(self.width)]
        return [value for column in columns for value in code.unpack(array.load(start + column))]

    def store(
        self, code: Code, row: Expr, group: Expr, values: Sequence[Expr], part: Expr = 0
    ) -> None:
        if self._aligned:
            array = code.operand(self.number, self.dtype, self.width)
            array.store(self._start(row, part, self.width) + group, code.pack(values, self.dtype))
            return
        array, start = code.operand(self.number, self.dtype, 1), code.let(self._start(row, part, 1))
        for i, value in enumerate(values):
            column = code.let(group * self.width + i)
            for _ in code.when(
                i < (self.columns % self.width or self.width) or column < self.columns
            ):
                array.store(start + column, code.pack([value], self.dtype))

    def _start(self, row: Expr, part: Expr, unit: int) -> Expr:
        return row * (self.pitch // unit) + part * (self.columns // unit) + self.offset // unit


@dataclass(frozen=True)
class Output:
    """Adds the bias and the residual to results, applies the activation, and stores them."""

    kernel: Kernel
    bias: Rows | None = None  # a row for each part
    parts: int = 1
    width: int = GROUP

    def prepare(
        self, code: Code, row: Expr, group: Expr, part: Expr = 0
    ) -> Callable[[Sequence[Expr]], None]:
        """Load now, and store when called: a thread's loads then all wait together."""
        tail, addends = self.kernel.tail, []
        if self.bias:
            addends.append(self.bias.load(code, part, group))
        if tail.residual:
            addends.append(self._rows(-2).load(code, row, group, part))

        def store(values: Sequence[Expr]) -> None:
            totals = [sum(others, value) for value, *others in zip(values, *addends, strict=True)]
            if tail.activation:
                totals = [activate(code, tail.activation, total) for total in totals]
            self._rows(-1).store(code, row, group, totals, part)

        return store

    def _rows(self, index: int) -> Rows:
        return Rows.of(self.kernel, index, self.parts, self.width)


def pad_groups(rows: np.ndarray) -> np.ndarray:
    return pad_to(rows, GROUP)


def each_item(launches: Launches, stage: str, items: int, gpu: Gpu) -> Iterator[tuple[Code, Expr]]:
    """Add a launch with a thread on each item."""
    threads = estimate.flat_threads(items, gpu)
    code = launches.add(stage, ceil_div(items, threads), threads)
    item = code.let(code.block * threads + code.thread)
    for _ in code.when(items % threads == 0 or item < items):
        yield code, item
