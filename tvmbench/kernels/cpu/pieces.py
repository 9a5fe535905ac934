"""Cutting an axis into tiles and shares."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tvmbench.kernels.cpu.code import Code, Expr

LINE = 16  # floats in a cache line


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, b: int) -> int:
    return ceil_div(a, b) * b


def share(total: int, parts: int, part: Expr) -> tuple[Expr, Expr]:
    """The start and stop of one of `parts` nearly equal ranges."""
    if parts == 1:
        return 0, total
    return part * total // parts, (part + 1) * total // parts


@dataclass(frozen=True)
class Pieces:
    """`total` elements cut into `count` pieces that differ by at most one `unit`.

    49 rows become four pieces of 6 and five of 5, where tiles of 6 would leave a last one of 1
    that takes nearly as long as a full one. Only the last piece may end inside a unit.
    """

    total: int
    count: int
    unit: int = 1

    @classmethod
    def of_at_most(cls, total: int, units: int, unit: int = 1, multiple: int = 1) -> Pieces:
        """Pieces of at most `units` units, and a `multiple` of pieces if there are enough units."""
        available = ceil_div(total, unit)
        return cls(total, min(round_up(ceil_div(available, units), multiple), available), unit)

    @property
    def largest(self) -> int:
        """The elements in the first piece, padded to whole units."""
        return ceil_div(ceil_div(self.total, self.unit), self.count) * self.unit

    def start(self, piece: Expr, code: Code | None = None) -> Expr:
        small, larger = divmod(ceil_div(self.total, self.unit), self.count)
        extra = (code.min if code else min)(piece, larger) if larger else 0
        return (piece * small + extra) * self.unit

    def size(self, piece: int) -> int:
        return int(min(self.start(piece + 1), self.total) - self.start(piece))

    def sizes(self, code: Code, piece: Expr) -> Iterator[int]:
        """Yield each size that occurs, inside a branch taken where `piece` has that size."""
        larger = ceil_div(self.total, self.unit) % self.count
        stops = sorted({larger, self.count - 1, self.count} - {0})
        last_stop = {self.size(stop - 1): stop for stop in stops}
        return code.switch(piece, [(stop, size) for size, stop in last_stop.items()])
