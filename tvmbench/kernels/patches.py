"""The patches of a Winograd convolution."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from tvmbench.integers import ceil_div
from tvmbench.kernels import cook_toom
from tvmbench.workloads import Conv, Workload

if TYPE_CHECKING:
    from tvmbench.kernels.writer import Expr, Writer

_MIN_CHANNELS = 8  # with fewer, the transforms cost more than they save


def suits_winograd(work: Workload) -> bool:
    return (
        isinstance(work, Conv)
        and work.stride == work.dilation == (1, 1)
        and 1 < max(work.kernel) < cook_toom.MAX_POINTS
        and min(work.channels, work.filters) >= _MIN_CHANNELS
        and work.groups == 1
        and not work.planar
    )


@dataclass(frozen=True)
class Patches:
    """How a convolution's output is cut into patches, and the transforms of one patch."""

    conv: Conv
    height: int
    width: int

    @property
    def down(self) -> cook_toom.Transforms:
        return cook_toom.transforms(self.height, self.conv.kernel[0])

    @property
    def across(self) -> cook_toom.Transforms:
        return cook_toom.transforms(self.width, self.conv.kernel[1])

    @property
    def in_height(self) -> int:
        return self.height + self.conv.kernel[0] - 1

    @property
    def in_width(self) -> int:
        return self.width + self.conv.kernel[1] - 1

    @cached_property
    def points(self) -> int:
        return self.in_height * self.in_width

    @property
    def grid(self) -> tuple[int, int]:
        return ceil_div(self.conv.out_height, self.height), ceil_div(
            self.conv.out_width, self.width
        )

    @cached_property
    def count(self) -> int:
        return self.conv.batch * self.grid[0] * self.grid[1]

    @property
    def operations(self) -> int:
        """Of the products, which are most of the work."""
        depth = self.conv.channels // self.conv.groups
        return 2 * self.count * self.points * depth * self.conv.filters

    @property
    def rounding(self) -> int:
        """One of `ROUNDING_LEVELS`."""
        points = max(self.in_height, self.in_width)
        return (points > 4) + (points > 6)  # those past 0, ±1 and infinity, and past ±2

    @property
    def weight_transform(self) -> np.ndarray:
        """From a window's taps to a patch's points, along both axes at once."""
        return np.kron(self.down.weights, self.across.weights)

    def locate(self, code: Writer, patch: Expr) -> tuple[Expr, Expr, Expr]:
        """The sample, line and column of a patch's first output."""
        down, across = self.grid
        y, x = patch // across % down * self.height, patch % across * self.width
        return code.let(patch // (down * across)), code.let(y), code.let(x)
