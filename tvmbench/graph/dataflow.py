"""A network between Relax and the memory plan: operations in order, on tensors with no address."""

from __future__ import annotations

from dataclasses import dataclass, field
from math import prod

import numpy as np

from tvmbench.graph.calls import Call


@dataclass(eq=False)
class Tensor:
    shape: tuple[int, ...]
    dtype: str
    constant: np.ndarray | None = None
    changes: bool = False  # a constant that the program writes to, as training does to weights
    parent: Tensor | None = None  # the tensor whose memory this one shares
    offset: int = 0  # into the parent, in elements
    is_slice: bool = False  # of the parent's last axis, as opposed to all of the parent

    def make_slice(self, whole: Tensor | None, offset: int) -> Tensor:
        self.parent, self.offset, self.is_slice = whole, offset, True
        return self

    @property
    def root(self) -> Tensor:
        return self.parent.root if self.parent else self

    @property
    def start(self) -> int:
        """The byte in the root at which this tensor starts."""
        return self.parent.start + self.offset * self.itemsize if self.parent else 0

    @property
    def pitch(self) -> int | None:
        """The distance between rows, if there are gaps between them."""
        if self.parent and self.is_slice and prod(self.shape[:-1]) > 1:
            return self.parent.pitch or self.parent.shape[-1]
        return None

    @property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.itemsize


@dataclass(eq=False)
class Operation:
    """A template's call, a generic function by its symbol, or (with None) a concatenation."""

    action: Call | str | None
    inputs: list[Tensor]
    outputs: list[Tensor]


@dataclass
class Dataflow:
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)
    reshaped: set[Tensor] = field(default_factory=set)  # also read under another shape
