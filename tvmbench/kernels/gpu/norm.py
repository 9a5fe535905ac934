"""Layer norm, RMS norm and softmax. A team of threads takes each row."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import TYPE_CHECKING, Self

import numpy as np

from tvmbench.devices.gpu import Gpu
from tvmbench.integers import ceil_div, round_up
from tvmbench.kernels.activations import LOG2_E
from tvmbench.kernels.gpu import estimate
from tvmbench.kernels.gpu.rows import GROUP, Output, Rows, pad_groups
from tvmbench.kernels.template import Cost, Template
from tvmbench.workloads import Kernel, Norm, Workload, itemsize

if TYPE_CHECKING:
    from tvmbench.kernels.gpu.code import Launches
    from tvmbench.kernels.writer import Expr

_TEAMS = (1, 4, 8, 16, 32, 64, 128, 256)
_SMALLEST_BLOCK = 64
_RADIX = 8  # partial results that one thread adds up between two barriers

Values = Callable[["Expr"], Sequence["Expr"]]  # a group of a row


@dataclass(frozen=True)
class Normalising(Template):
    template = "gpu_norm"

    team: int  # threads on each row

    @classmethod
    def space(cls, work: Workload, gpu: Gpu) -> Iterator[Self]:
        if isinstance(work, Norm):
            groups = ceil_div(work.channels, GROUP)
            fitting = [team for team in _TEAMS if team < 2 * groups and team <= gpu.max_threads]
            yield from map(cls, fitting[-4:])

    def cost(self, work: Norm, gpu: Gpu) -> Cost:
        threads, turns = max(self.team, _SMALLEST_BLOCK), ceil_div(work.channels, GROUP * self.team)
        return estimate.Grid(
            blocks=ceil_div(work.rows * self.team, threads),
            threads=threads,
            instructions=40 + 60 * turns + 15 * self.team.bit_length(),
            loaded_bytes=2 * threads * turns * GROUP * itemsize(work),
            waits=turns + 1,
        ).cost(gpu)

    def packed_size(self, work: Norm, gpu: Gpu) -> int:
        return len(work.constant_shapes) * round_up(work.channels, GROUP)

    def pack(self, work: Norm, gpu: Gpu, constants: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        return map(pad_groups, reversed(constants))

    def emit(self, launches: Launches, kernel: Kernel, gpu: Gpu) -> None:
        work, source = kernel.work, Rows.of(kernel, 0)
        assert isinstance(work, Norm)
        team = Team(launches, work, self.team)
        code, constants = team.code, Rows.padded(launches.weights, work.dtype, work.channels)

        def values(group: Expr) -> list[Expr]:
            return source.load(code, team.row, group)

        if work.op == "softmax":
            for group, weights in team.softmax(values):
                Output(kernel).prepare(code, team.row, group)(weights)
            return
        for group, normal in team.standardised(values):
            pairs = zip(normal, constants.load(code, 1, group), strict=True)  # after the biases
            Output(kernel, constants).prepare(code, team.row, group)([x * f for x, f in pairs])


class Team:
    """A launch with `size` threads on each row. Later passes find the row in the cache."""

    def __init__(self, launches: Launches, work: Norm, size: int) -> None:
        threads = max(size, _SMALLEST_BLOCK)
        self.code = code = launches.add(work.op, ceil_div(work.rows * size, threads), threads)
        self._work, self._size = work, size
        row, self._member = code.unravel(code.block * threads + code.thread, size)
        # Spare teams repeat the last row and store nothing, since all must reach the barriers.
        self._is_real = work.rows * size % threads == 0 or row < work.rows
        self.row = code.let(code.min(row, work.rows - 1))
        self._shared = code.shared(threads) if size > 1 else None

    def softmax(
        self, values: Values, zeroes_nans: bool = False
    ) -> Iterator[tuple[Expr, list[Expr]]]:
        code = self.code
        largest = self._total(values, code.fmax, code.let(values(0)[0]))  # WGSL has no infinity

        def powers(group: Expr) -> list[Expr]:
            return [code.exp2((x - largest) * code.constant(LOG2_E)) for x in values(group)]

        total = self._total(powers)
        is_number = total > code.constant(0) if zeroes_nans else True
        for group, weights in self._scaled(powers, code.constant(1) / total):
            yield group, [code.select(is_number, weight, code.constant(0)) for weight in weights]

    def standardised(self, values: Values) -> Iterator[tuple[Expr, list[Expr]]]:
        code, work = self.code, self._work
        share, centred = code.constant(1 / work.channels), work.op == "layer_norm"
        mean = code.let(self._total(values) * share) if centred else None

        def deviations(group: Expr) -> list[Expr]:
            return [x if mean is None else code.let(x - mean) for x in values(group)]

        variance = self._total(lambda group: [x * x for x in deviations(group)]) * share
        spread = code.sqrt(variance + code.constant(work.epsilon))
        return self._scaled(deviations, code.constant(1) / spread)

    def _scaled(self, values: Values, factor: Expr) -> Iterator[tuple[Expr, list[Expr]]]:
        factor = self.code.let(factor)
        for _ in self.code.when(self._is_real):
            for group in self._groups():
                yield group, [self.code.let(x * factor) for x in values(group)]

    def _groups(self) -> Iterator[Expr]:
        code, groups = self.code, ceil_div(self._work.channels, GROUP)
        for turn in code.loop(ceil_div(groups, self._size), name="turn"):
            group = code.let(turn * self._size + self._member)
            for _ in code.when(groups % self._size == 0 or group < groups):
                yield group

    def _total(
        self, values: Values, combine: Callable[[Expr, Expr], Expr] = add, neutral: Expr = None
    ) -> Expr:
        code, channels, own = self.code, self._work.channels, self.code.register()
        own.value = neutral = code.constant(0) if neutral is None else neutral
        for group in self._groups():
            for i, x in enumerate(values(group)):
                inside = i < (channels % GROUP or GROUP) or group * GROUP + i < channels
                x = code.let(code.select(inside, x, neutral))
                own.value = combine(own.value, x)

        # Each round combines members a stride apart, so every member ends up with the total.
        total, stride = code.let(own.value), 1
        while self._shared and stride < self._size:
            count = min(_RADIX, self._size // stride)
            self._shared.store(code.thread, code.pack([total] * GROUP))
            code.barrier()
            first = code.let(code.thread - (code.thread & ((count - 1) * stride)))
            parts = [code.unpack(self._shared.load(first + i * stride))[0] for i in range(count)]
            total = reduce(lambda a, b: code.let(combine(a, b)), parts)
            code.barrier()
            stride *= count
        return total
