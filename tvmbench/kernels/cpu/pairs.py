"""A matrix product that also keeps the adders busy, for cores that have them beside multipliers.

Winograd's identity of 1968 takes two steps of a reduction with one multiply and two additions:

    a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1

The last two terms belong to a row or to a column alone, so they are summed once for each. Two
thirds of a tile's rows go this way and the rest in the plain one, which loads both kinds of unit
evenly and takes two thirds of the time.

The sums `a + b` round well only where both are of one size. So each row and each column is
brought to a mean square of 1, and the result is scaled back. Rows never meet each other.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import inf
from operator import add
from typing import TYPE_CHECKING

import numpy as np

from tvmbench.devices.cpu import Cpu
from tvmbench.integers import ceil_div, round_up
from tvmbench.kernels.cpu import estimate, gemm
from tvmbench.kernels.cpu.pieces import LINE, Pieces, odd_lines
from tvmbench.kernels.template import Cost, pad_to
from tvmbench.workloads import Conv, Dense

if TYPE_CHECKING:
    from tvmbench.kernels.cpu.code import Code, Pointer
    from tvmbench.kernels.writer import Expr

ROUNDING = 1  # as exact as plain sums in the norm, but not in each element

_LEAST_ROWS, _LEAST_SIDE = 6, 24  # with less, the scaling costs more than pairs save
_TINY = 1e-30  # a sum of squares is safe from this to its inverse
_SHIFT = 2.0**80  # brings any other row's within reach

# For the estimate, in cycles.
_NARROW_STEP, _WIDE_STEP = 0.37, 0.355  # for each register
_LEAST_NARROW_STEP, _LEAST_WIDE_STEP = 3.0, 4.7
_PREPARE_ROW, _PREPARE_VECTOR = 8.0, 2.5
_PREPARE_MISS = 6.0  # more for each vector, where a block outgrows L2
_SCALE_BACK = 0.6  # each register of a tile
_ASK = 0.05  # for the next weights, in each step
_UNASKED = 0.4  # each weight; a step reads too few of them for the hardware to run ahead


def suit(work: Conv | Dense) -> bool:
    """In pairs, every input of a row adds to the rounding of each of its results."""
    return not work.sparse and getattr(work, "groups", 1) == 1


def is_narrow(cpu: Cpu) -> bool:
    """Whether a register tile is one vector wide, so that each operation loads its own broadcast.

    A separate broadcast would take an adder's turn. But with two adders, the loads cannot keep up.
    """
    return cpu.adders == 1


def paired_rows(rows: int) -> int:
    """How many rows of each tile go in pairs, where the largest has `rows`. They come first."""
    return max(2 * rows // 3, 1)


def multiplies(operations: int, rows: int) -> int:
    """What is left of the plain operations, for tiles of so many rows."""
    return operations - operations * paired_rows(rows) // (2 * rows)


def tile_shapes(rows: int, depth: int, columns: int, cpu: Cpu) -> list[tuple[int, int]]:
    """Some (rows, vectors) that fit the registers; none where pairs cannot pay."""
    if not cpu.adders or rows < _LEAST_ROWS or min(depth, columns) < _LEAST_SIDE:
        return []
    shapes = set()
    for most in (1,) if is_narrow(cpu) else (3, 4):
        vectors = Pieces.of_at_most(columns, most, cpu.lanes).largest // cpu.lanes
        most_rows = max((cpu.registers - 4) // vectors - 2, 3)
        for fraction in (1, 0.8, 0.62, 0.5):
            shapes.add((Pieces.of_at_most(rows, round(fraction * most_rows)).largest, vectors))
    return sorted(shapes)


def cost(multiply: estimate.Product, prepared_rows: float, cpu: Cpu, gains: bool = True) -> Cost:
    """Unless it `gains`, a step counts as much as a plain one."""
    rows, vectors = multiply.rows, multiply.width / cpu.lanes
    step = max(rows * _NARROW_STEP, _LEAST_NARROW_STEP)
    if not is_narrow(cpu):
        step = max(rows * vectors * _WIDE_STEP, _LEAST_WIDE_STEP) + estimate.LOAD * (rows + vectors)
    blocking, steps = multiply.blocking, multiply.steps
    each = _PREPARE_VECTOR + _PREPARE_MISS * estimate.missing(multiply.block, cpu.l2_bytes)
    overhead = prepared_rows * (_PREPARE_ROW + each * steps / cpu.lanes)
    overhead += multiply.tiles * (rows * vectors * _SCALE_BACK + steps * _ASK * multiply.prefetch)
    weights = blocking.thread_panels * multiply.runs * steps * multiply.width
    stalls = 0 if multiply.prefetch else weights * _UNASKED
    return multiply.cost(cpu, step if gains else None) + Cost(0, overhead, stalls=stalls)


@dataclass(frozen=True)
class Depth:
    """The reduction's length, and the layout of both matrices that follows from it.

    A prepared row has its values, its size, and its sum of `-a0 a1`. A packed panel has its
    columns' sums of `-b0 b1`, their sizes, and the values.
    """

    size: int

    @property
    def pairs(self) -> int:
        return ceil_div(self.size, 2)

    @property
    def padded(self) -> int:
        return round_up(self.size, LINE)

    @property
    def pitch(self) -> int:
        """Between prepared rows."""
        return odd_lines(self.padded + 2)

    @property
    def panel_rows(self) -> int:
        return 2 * self.pairs + 2

    def run(self, panel: Pointer, width: int) -> gemm.Run:
        """A step of it is a pair."""
        return gemm.Run(panel, self.pairs + 1, 2 * width)

    def pack(self, matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From `[..., depth, column]`, a factor for each step, and all panels side by side.

        The factors move each input's weight into the input, so that a row's size is that of what
        it adds to the results. Their signs let the terms `a0 a1` cancel where no `a` is negative.
        """
        *batch, _, columns = matrices.shape
        packed = np.zeros((*batch, self.panel_rows, columns), np.float32)
        values = packed[..., 2 : 2 + self.size, :]
        packed[..., 1, :] = sizes = _root_mean_square(matrices, "k")
        np.divide(matrices, np.where(sizes > 0, sizes, inf)[..., None, :], out=values)
        factors = _root_mean_square(values, "n")
        factors[..., ::4] *= -1
        values /= np.where(factors != 0, factors, inf)[..., None]
        even, odd = packed[..., 2::2, :], packed[..., 3::2, :]
        packed[..., 0, :] = -np.einsum("...kn,...kn->...n", even, odd)
        return pad_to(factors, LINE), packed

    def weigh(
        self, code: Code, source: Pointer, factors: Pointer, target: Pointer, cpu: Cpu
    ) -> None:
        """Apply the steps' factors, which is all that a plain row needs."""
        for step, present in code.vectors(self.size, cpu.lanes):
            target.store(step, weighed(code, source.load(step, present), factors + step, cpu.lanes))

    def normalise(self, code: Code, row: Pointer, cpu: Cpu) -> None:
        """Make a weighed row ready for pairs."""
        lanes, vectors = cpu.lanes, ceil_div(self.size, cpu.lanes)
        totals, shift, number = code.register(2), code.register(1), code.constant

        def multiply(factor: Expr) -> None:
            factors = code.let(code.spread(factor, lanes))
            for vector in code.loop(vectors, name="vector"):
                row.store(vector * lanes, row.load(vector * lanes, lanes) * factors)

        totals.value, shift.value = _sums(code, row, vectors, lanes), number(1)
        squares = code.let(code.narrow(totals.value, 1))
        for usual in code.branch(code.all(squares > number(_TINY), squares < number(1 / _TINY))):
            if not usual:
                shift.value = code.select(squares < number(1), number(_SHIFT), number(1 / _SHIFT))
                multiply(shift.value)
                totals.value = _sums(code, row, vectors, lanes)
        size = code.let(code.sqrt(code.narrow(totals.value, 1) * number(1 / self.size)))
        scale = code.let(number(1) / code.max(number(_TINY), size))  # the row may be all zeros
        row.store(self.padded, size / shift.value)
        row.store(self.padded + 1, code.narrow(totals.value, 1, 1) * scale * scale * number(-1))
        multiply(scale)


def weighed(code: Code, value: Expr, factors: Pointer, lanes: int) -> Expr:
    """A whole vector, with zeros past the row's end."""
    return code.widen(value, lanes) * factors.load(0, lanes)


class Tile(gemm.RegisterTile):
    def multiply(
        self,
        left: Pointer,
        depth: Depth,
        right: gemm.Reader,
        paired: int,
        bias: Pointer | None = None,
    ) -> None:
        """Set the sums to prepared rows times a panel. The first `paired` rows are scaled ones."""
        code, lanes, pitch = self._code, self._lanes, depth.pitch
        padded, header = round_up(self._width, lanes), right(0)
        for (row, column), register in self._sums.items():
            register.value = (
                header.load(column, lanes) + left.broadcast(row * pitch + depth.padded + 1, lanes)
                if row < paired
                else code.constant(0, lanes)
            )
        # Both kinds of row take turns, so that neither kind of unit has to wait.
        turns = [(row + 0.5) / paired for row in range(paired)]
        turns += [(row + 0.5) / (self._rows - paired) for row in range(self._rows - paired)]
        for pair in code.loop(depth.pairs, name="pair"):
            weights, values = right(pair + 1), left + 2 * pair
            factors = {
                column: [code.let(weights.load(column + i * padded, lanes)) for i in (0, 1)]
                for column in self._columns
            }
            for row in sorted(range(self._rows), key=turns.__getitem__):
                a0, a1 = (code.let(values.broadcast(row * pitch + i, lanes)) for i in (0, 1))
                for column, (b0, b1) in factors.items():
                    total = self._sums[row, column]
                    if row < paired:
                        total.value = (a0 + b1) * (a1 + b0) + total.value
                    else:
                        total.value = a1 * b1 + (a0 * b0 + total.value)
        for (row, column), register in self._sums.items():
            value = register.value
            if row < paired:
                value = value * left.broadcast(row * pitch + depth.padded, lanes)
            value = value * header.load(padded + column, lanes)
            register.value = value + bias.load(column, lanes) if bias else value


def _sums(code: Code, row: Pointer, vectors: int, lanes: int) -> Expr:
    """Two lanes: of the row's squares, and of its terms `a0 a1`."""
    squares, products = code.register(lanes), code.register(lanes)
    squares.value = products.value = code.constant(0, lanes)
    for vector in code.loop(vectors, name="vector"):
        value = code.let(row.load(vector * lanes, lanes))
        squares.value = value * value + squares.value
        products.value = value * _swapped(code, value) + products.value
    # Even lanes get the squares and odd ones the products, so that one fold serves both.
    sums = code.let(squares.value + _swapped(code, squares.value))
    mixed = code.shuffle([sums, products.value], [i + i % 2 * lanes for i in range(lanes)])
    return code.fold(mixed, add, lanes=2)


def _swapped(code: Code, vector: Expr) -> Expr:
    """Each even lane changes places with the next."""
    return code.shuffle([vector], [lane ^ 1 for lane in range(code.lanes(vector))])


def _root_mean_square(matrices: np.ndarray, axis: str) -> np.ndarray:
    """Along the depth `k` or the columns `n`."""
    other, count = ("n", matrices.shape[-2]) if axis == "k" else ("k", matrices.shape[-1])
    for dtype in (np.float32, np.float64):  # the first is quicker, if the squares are in its range
        squares = np.einsum(f"...kn,...kn->...{other}", matrices, matrices, dtype=dtype)
        if _TINY < squares.min() <= squares.max() < 1 / _TINY:
            break
    return np.asarray(np.sqrt(squares / count), np.float32)
