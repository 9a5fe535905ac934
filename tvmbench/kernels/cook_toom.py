"""The matrices of Winograd's minimal filtering F(m, r), and cheap code that applies them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.polynomial import polynomial

if TYPE_CHECKING:
    from tvmbench.kernels.writer import Expr, Writer

# With infinity these allow eight points. More would cost too much accuracy in float32.
_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)
MAX_POINTS = len(_POINTS) + 1


@dataclass(frozen=True)
class Transforms:
    """m outputs of an r-tap filter are `output @ ((weights @ taps) * (input @ samples))`."""

    input: np.ndarray
    weights: np.ndarray
    output: np.ndarray


@cache
def transforms(outputs: int, taps: int) -> Transforms:
    points = np.array(_POINTS[: outputs + taps - 2], dtype=np.float64)
    if not points.size:
        return Transforms(*np.ones((3, 1, 1)))

    def powers(count: int) -> np.ndarray:
        at_infinity = np.eye(count)[-1:]
        return np.vstack([np.vander(points, count, increasing=True), at_infinity])

    others = [np.delete(points, i) for i in range(points.size)]
    basis = [np.append(polynomial.polyfromroots(roots), 0) for roots in others]
    scales = [np.prod(point - roots) for point, roots in zip(points, others, strict=True)]
    return Transforms(
        input=np.array([*basis, polynomial.polyfromroots(points)]),
        weights=powers(taps) / np.array([*scales, 1])[:, None],
        output=powers(outputs).T,
    )


def apply(code: Writer, matrix: np.ndarray, values: Sequence[Expr]) -> list[Expr]:
    """`matrix @ values`, sharing the work between the points p and -p.

    Their columns in an output transform differ only in the sign of every other entry, so one sum
    and one difference serve all rows. Their rows in an input transform do likewise, so both are
    made from one even and one odd part.
    """
    matrix, values = matrix.copy(), [code.let(value) for value in values]
    for j in _mirrored(matrix.T):
        plus, minus = values[j : j + 2]
        values[j : j + 2] = code.let(plus + minus), code.let(plus - minus)
        matrix[:, j : j + 2] = matrix[:, j : j + 2] @ [[0.5, 0.5], [0.5, -0.5]]
    pairs = _mirrored(matrix)
    for i in pairs:
        matrix[i : i + 2] = [[0.5, 0.5], [0.5, -0.5]] @ matrix[i : i + 2]
    results = [code.let(_weighted_sum(code, row, values)) for row in matrix]
    for i in pairs:
        even, odd = results[i : i + 2]
        results[i : i + 2] = even + odd, even - odd
    return results


def apply_2d(
    code: Writer, down: np.ndarray, across: np.ndarray, cells: Sequence[Expr]
) -> list[Expr]:
    """`down @ cells @ across.T`. The cells come and go row by row."""
    width = across.shape[1]
    rows = [apply(code, across, cells[i : i + width]) for i in range(0, len(cells), width)]
    columns = [apply(code, down, column) for column in zip(*rows, strict=True)]
    return [cell for row in zip(*columns, strict=True) for cell in row]


def _mirrored(rows: np.ndarray) -> list[int]:
    """The rows that equal the next one but for signs, and have both kinds of entry."""
    return [
        i
        for i in range(1, len(rows) - 1, 2)
        if np.array_equal(abs(rows[i]), abs(rows[i + 1]))
        and (rows[i] + rows[i + 1]).any()
        and (rows[i] - rows[i + 1]).any()
    ]


def _weighted_sum(code: Writer, factors: np.ndarray, values: Sequence[Expr]) -> Expr:
    terms = [
        (float(factor), value) for factor, value in zip(factors, values, strict=True) if factor
    ]
    (factor, total), *rest = sorted(
        terms, key=lambda term: term[0] != 1
    )  # start without a multiply
    lanes = code.lanes(total)
    if factor != 1:
        total = total * code.constant(factor, lanes)
    for factor, value in rest:
        if abs(factor) == 1:
            total = total + value if factor > 0 else total - value
        else:
            total = value * code.constant(factor, lanes) + total
    return total
