"""Cutting an axis into tiles and shares."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

from tvmbench.integers import ceil_div, round_up

if TYPE_CHECKING:
    from tvmbench.kernels.cpu.code import Code
    from tvmbench.kernels.writer import Expr

LINE = 16  # floats in a cache line


def odd_lines(floats: int) -> int:
    """Room for so many, in an odd number of cache lines."""
    return (ceil_div(floats, LINE) | 1) * LINE


def share(total: int, parts: int, part: Expr) -> tuple[Expr, Expr]:
    """The start and stop of one of `parts` nearly equal ranges."""
    if parts == 1:
        return 0, total
    return part * total // parts, (part + 1) * total // parts


@dataclass(frozen=True)
class Pieces:
    """`total` elements cut into `count` pieces that differ by at most one `unit`.

    49 rows become four pieces of 6 and five of 5, where tiles of 6 would leave a last one of 1
    that takes nearly as long as a full one. The larger pieces are spread out, so that threads
    with equally many pieces have equally much work. Only the last piece may end inside a unit.
    """

    total: int
    count: int
    unit: int = 1

    @classmethod
    @lru_cache(maxsize=4096)
    def of_at_most(cls, total: int, units: int, unit: int = 1, multiple: int = 1) -> Pieces:
        """Pieces of at most `units` units, and a `multiple` of pieces if there are enough units."""
        available = ceil_div(total, unit)
        return cls(total, min(round_up(ceil_div(available, units), multiple), available), unit)

    @property
    def largest(self) -> int:
        """The elements in the largest piece, padded to whole units."""
        return ceil_div(ceil_div(self.total, self.unit), self.count) * self.unit

    def start(self, piece: Expr) -> Expr:
        units = ceil_div(self.total, self.unit)
        if units % self.count == 0:
            return piece * (units // self.count * self.unit)
        return piece * units // self.count * self.unit

    def size(self, piece: int) -> int:
        return int(min(self.start(piece + 1), self.total) - self.start(piece))

    def sizes(self, code: Code, piece: Expr) -> Iterator[int]:
        """Yield each size that occurs, inside a branch taken where `piece` has that size."""
        ragged = self.total % self.unit > 0
        whole = {self.size(other) for other in range(self.count - ragged)}
        is_ragged = piece >= self.count - 1 if ragged and whole else ragged
        for last in code.branch(is_ragged):
            if last:
                yield self.size(self.count - 1)
            elif len(whole) == 1:
                yield from whole
            else:
                is_larger = self.start(piece + 1) - self.start(piece) > min(whole)
                yield from (
                    max(whole) if larger else min(whole) for larger in code.branch(is_larger)
                )
