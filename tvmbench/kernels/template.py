"""What every template provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from math import prod
from operator import add
from typing import Any, ClassVar, Self

import numpy as np

from tvmbench.workloads import Kernel, operations

# How much a schedule adds to the rounding error of plain sums: several times, a little, nothing.
ROUNDING_LEVELS = (2, 1, 0)


def backward_rounding(level: int) -> int:
    """Rounding counts for less in a backward pass, where it cannot move a unit across a kink."""
    return max(level - 1, 0)


def pad_to(array: np.ndarray, multiple: int) -> np.ndarray:
    """With zeros at the end of the last axis."""
    missing = -array.shape[-1] % multiple
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, missing)]) if missing else array


@dataclass(frozen=True)
class Cost:
    """Estimated cycles of the busiest core or multiprocessor, by what they are spent on."""

    arithmetic: float  # inner loops that keep the vector units busy
    overhead: float = 0.0  # entering and leaving those loops, transforms, copies
    near: float = 0.0  # moving data from its own memory: a core's L2, or shared memory
    far: float = 0.0  # moving data from the shared cache, from other cores or from memory
    stalls: float = 0.0  # waiting for data that nothing asked for in time

    def __add__(self, other: Cost) -> Cost:
        return Cost(*map(add, vars(self).values(), vars(other).values()))

    @property
    def cycles(self) -> float:
        """Arithmetic and traffic overlap, but never completely."""
        overlapping = self.arithmetic**3 + self.near**3 + self.far**3
        return float(overlapping ** (1 / 3) + self.overhead + self.stalls)


@dataclass(frozen=True)
class Schedule:
    """One way to run a workload, as logs and linking know it.

    Raise `version` when a change makes old measurements of the same knobs misleading.
    """

    template: ClassVar[str]
    version: ClassVar[int] = 1
    wide_weights: ClassVar[bool] = False  # they are float32, whatever the workload's dtype

    def operations(self, work: Any) -> int:
        """The arithmetic that it really does, with a multiply-add as two."""
        return operations(work)

    def rounding(self, work: Any) -> int:
        """One of `ROUNDING_LEVELS`."""
        return 0

    def pack(
        self, work: Any, device: Any, constants: Sequence[np.ndarray], /
    ) -> Iterator[np.ndarray]:
        """The workload's constants in the order that `emit` reads them, a piece at a time."""
        return iter(constants)

    def pack_into(
        self, target: np.ndarray, work: Any, device: Any, constants: Sequence[np.ndarray], /
    ) -> None:
        """Fill a flat array of `packed_size` elements."""
        filled = 0
        for piece in self.pack(work, device, constants):
            target[filled : filled + piece.size].reshape(piece.shape)[...] = piece
            filled += piece.size
        assert filled == target.size

    def packed_size(self, work: Any, device: Any, /) -> int:
        """The elements in all that `pack` yields."""
        return sum(map(prod, work.constant_shapes))

    @property
    def knobs(self) -> dict[str, int]:
        return asdict(self)

    def __str__(self) -> str:
        return " ".join([self.template, *(f"{k}={v}" for k, v in self.knobs.items())])


@dataclass(frozen=True)
class Template(Schedule, ABC):
    """A subclass writes its kernel itself, and its fields are the knobs."""

    @classmethod
    @abstractmethod
    def space(cls, work: Any, device: Any, /) -> Iterator[Self]:
        """Every legal setting of the knobs; none where the template does not apply."""

    @abstractmethod
    def cost(self, work: Any, device: Any, /) -> Cost:
        """An analytic estimate. It picks the default, and the tuner learns its errors."""

    @abstractmethod
    def emit(self, code: Any, kernel: Kernel, device: Any, /) -> None:
        """Write the kernel."""
