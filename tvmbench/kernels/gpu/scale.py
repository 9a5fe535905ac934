"""A factor and a bias per channel. It streams through memory, so there is nothing to tune."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from tvmbench.devices.gpu import Gpu
from tvmbench.integers import ceil_div, round_up
from tvmbench.kernels.gpu import estimate
from tvmbench.kernels.gpu.rows import GROUP, Output, Rows, each_item, pad_groups
from tvmbench.kernels.template import Cost, Template
from tvmbench.workloads import Kernel, Scale, Workload, itemsize

if TYPE_CHECKING:
    from tvmbench.kernels.gpu.code import Launches


@dataclass(frozen=True)
class Scaling(Template):
    template = "gpu_scale"

    @classmethod
    def space(cls, work: Workload, gpu: Gpu) -> Iterator[Self]:
        if isinstance(work, Scale):
            yield cls()

    def cost(self, work: Scale, gpu: Gpu) -> Cost:
        items = work.rows * ceil_div(work.channels, GROUP)
        return estimate.flat(items, 30, 2 * GROUP * itemsize(work), gpu)

    def packed_size(self, work: Scale, gpu: Gpu) -> int:
        return 2 * round_up(work.channels, GROUP)

    def pack(self, work: Scale, gpu: Gpu, constants: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        return map(pad_groups, reversed(constants))

    def emit(self, launches: Launches, kernel: Kernel, gpu: Gpu) -> None:
        work, source = kernel.work, Rows.of(kernel, 0)
        assert isinstance(work, Scale)
        constants = Rows.padded(launches.weights, work.dtype, work.channels)  # biases, factors
        for code, item in each_item(launches, "scale", work.rows * source.groups, gpu):
            row, group = code.unravel(item, source.groups)
            pairs = zip(source.load(code, row, group), constants.load(code, 1, group), strict=True)
            Output(kernel, constants).prepare(code, row, group)([x * factor for x, factor in pairs])
