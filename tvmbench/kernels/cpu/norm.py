"""Layer norm, RMS norm and softmax. A row stays in L1 for its passes, and nothing is tuned."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from math import inf
from operator import add
from typing import TYPE_CHECKING, Self

from tvmbench.devices.cpu import Cpu
from tvmbench.kernels.activations import LOG2_E
from tvmbench.kernels.cpu import estimate
from tvmbench.kernels.cpu.pieces import share
from tvmbench.kernels.cpu.tail import Output
from tvmbench.kernels.template import Cost, Template
from tvmbench.workloads import Kernel, Norm, Workload

if TYPE_CHECKING:
    from tvmbench.kernels.cpu.code import Code, Pointer
    from tvmbench.kernels.writer import Expr

_CHAINS = 4  # partial results in a long row, so that each step need not wait for the last
_WORTH_THREADS = 4096  # elements


@dataclass(frozen=True)
class Normalising(Template):
    template = "norm"

    @classmethod
    def space(cls, work: Workload, cpu: Cpu) -> Iterator[Self]:
        if isinstance(work, Norm):
            yield cls()

    def cost(self, work: Norm, cpu: Cpu) -> Cost:
        floats = work.rows * work.channels / cpu.threads
        return Cost(arithmetic=6 * floats / cpu.lanes, far=2 * floats * estimate.FAR)

    def emit(self, code: Code, kernel: Kernel, cpu: Cpu) -> None:
        work = kernel.work
        assert isinstance(work, Norm)
        row = Row(code, work.channels, cpu.lanes)
        threads = min(cpu.threads, work.rows, 1 + work.rows * work.channels // _WORTH_THREADS)
        for thread in code.threads(threads):
            powers = code.own_scratch(work.channels, thread)
            for index in code.hot_loop(*share(work.rows, threads, thread), name="row"):
                source = code.inputs[0] + index * kernel.operand_pitches[0]
                output = Output.of(code, kernel).at(index, 0)
                if work.op == "softmax":
                    factor = code.constant(1) / row.exponentiate(source.load, powers)
                    results = row.scaled(powers.load, factor)
                else:
                    results = _standardised(row, source, work)
                for channel, value in results:
                    output.store(0, channel, value, code.lanes(value))


@dataclass(frozen=True)
class Row:
    """Passes over `size` floats, which a function gives for an offset and a number of lanes."""

    code: Code
    size: int
    lanes: int

    def total(
        self,
        part: Callable[[Expr, int], Expr],
        combine: Callable[[Expr, Expr], Expr] = add,
        neutral: float = 0.0,
    ) -> Expr:
        code, lanes = self.code, self.lanes
        chains = [code.register(lanes) for _ in range(min(self.size // (4 * lanes) + 1, _CHAINS))]
        stride = len(chains) * lanes
        for chain in chains:
            chain.value = code.constant(neutral, lanes)
        for step in code.loop(self.size // stride, name="step"):
            for i, chain in enumerate(chains):
                chain.value = combine(chain.value, part(step * stride + i * lanes, lanes))
        rest = range(self.size - self.size % stride, self.size, lanes)
        for chain, offset in zip(chains, rest, strict=False):
            last = code.widen(part(offset, min(lanes, self.size - offset)), lanes, neutral)
            chain.value = combine(chain.value, last)
        return code.fold(reduce(combine, (chain.value for chain in chains)), combine)

    def exponentiate(self, part: Callable[[Expr, int], Expr], target: Pointer) -> Expr:
        """Store a softmax's numerators, and return their sum."""
        code = self.code
        largest = self.total(part, code.max, -inf)

        def power(offset: Expr, lanes: int) -> Expr:
            below = part(offset, lanes) - code.spread(largest, lanes)
            value = code.let(code.exp2(below * code.constant(LOG2_E, lanes)))
            target.store(offset, value)
            return value

        return self.total(power)

    def scaled(
        self, part: Callable[[Expr, int], Expr], factor: Expr
    ) -> Iterator[tuple[Expr, Expr]]:
        factor = self.code.let(factor)
        for offset, lanes in self.code.vectors(self.size, self.lanes):
            yield offset, part(offset, lanes) * self.code.spread(factor, lanes)


def _standardised(row: Row, source: Pointer, work: Norm) -> Iterator[tuple[Expr, Expr]]:
    code, share_of_one = row.code, row.code.constant(1 / work.channels)
    mean = code.let(row.total(source.load) * share_of_one) if work.op == "layer_norm" else None

    def deviation(offset: Expr, lanes: int) -> Expr:
        value = source.load(offset, lanes)
        return value if mean is None else value - code.spread(mean, lanes)

    def square(offset: Expr, lanes: int) -> Expr:
        value = code.let(deviation(offset, lanes))
        return value * value

    spread = code.sqrt(row.total(square) * share_of_one + code.constant(work.epsilon))
    for channel, value in row.scaled(deviation, code.constant(1) / spread):
        factor, bias = (code.weights.load(channel + i, code.lanes(value)) for i in (0, row.size))
        yield channel, value * factor + bias
