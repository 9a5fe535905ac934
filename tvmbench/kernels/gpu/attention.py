"""Attention in three launches: scores, softmax and values. Heads are read and written in place."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from tvmbench.devices.gpu import Gpu
from tvmbench.integers import round_up
from tvmbench.kernels.gpu.gemm import Gemm, into
from tvmbench.kernels.gpu.norm import Normalising, Team
from tvmbench.kernels.gpu.rows import GROUP, Output, Rows
from tvmbench.kernels.gpu.sides import Matrix
from tvmbench.kernels.gpu.tiling import Product, Tiling, tilings
from tvmbench.kernels.template import Cost, Template
from tvmbench.workloads import Attention, Kernel, Norm, Workload

if TYPE_CHECKING:
    from tvmbench.kernels.gpu.code import Code, Launches
    from tvmbench.kernels.writer import Expr


@dataclass(frozen=True)
class StagedAttention(Tiling, Template):
    """One tiling serves both products."""

    template = "gpu_attention"

    @classmethod
    def space(cls, work: Workload, gpu: Gpu) -> Iterator[Self]:
        if isinstance(work, Attention):
            yield from (cls(**vars(tiling)) for tiling in tilings(_products(work)[1], gpu))

    def cost(self, work: Attention, gpu: Gpu) -> Cost:
        first, second = (self.multiply_cost(product, gpu) for product in _products(work))
        softmax, schedule = _softmax(work, gpu)
        return first + schedule.cost(softmax, gpu) + second

    def emit(self, launches: Launches, kernel: Kernel, gpu: Gpu) -> None:
        work = kernel.work
        assert isinstance(work, Attention)
        (first, second), (softmax, schedule) = _products(work), _softmax(work, gpu)
        queries, keys, values = (_side(kernel, work, number) for number in range(3))
        size = softmax.rows * round_up(work.keys, GROUP)
        scores = Rows.padded(launches.scratch(size), "float32", work.keys)
        weights = Rows.padded(launches.scratch(size), work.dtype, work.keys)

        Gemm(first, self, queries, keys).emit(launches, "scores", into(scores, work.queries), gpu)
        _emit_softmax(Team(launches, softmax, schedule.team), kernel, work, scores, weights)

        def sink(code: Code, matrix: Expr, row: Expr, group: Expr) -> Callable[..., None]:
            sample, head = code.unravel(matrix, work.heads)
            output = Output(kernel, parts=work.heads)
            return output.prepare(code, sample * work.queries + row, group, part=head)

        steps = {"row_step": weights.pitch, "batch_step": work.queries * weights.pitch}
        left = Matrix(number=weights.number, depth=weights.pitch, **steps)
        right = replace(values, depth=work.keys, row_step=1, depth_step=values.row_step)
        Gemm(second, self, left, right).emit(launches, "attend", sink, gpu)


def _emit_softmax(team: Team, kernel: Kernel, work: Attention, scores: Rows, weights: Rows) -> None:
    code, bias = team.code, work.bias
    if bias:
        _, picked, _, query = code.unravel(team.row, bias.count, bias.repeat, work.queries)
        bias_row = code.let(picked * bias.rows + (query if bias.rows > 1 else 0))

    def biased(group: Expr) -> Sequence[Expr]:
        scaled = [x * code.constant(work.scale) for x in scores.load(code, team.row, group)]
        if not bias:
            return scaled
        addends = Rows.of(kernel, 3).load(code, bias_row, group)
        return [x + addend for x, addend in zip(scaled, addends, strict=True)]

    for group, values in team.softmax(biased, work.zeroes_nans):
        # The second product reads whole groups, so those past the last key must be finite.
        inside = [
            i < (work.keys % GROUP or GROUP) or group * GROUP + i < work.keys for i in range(GROUP)
        ]
        kept = [code.select(*pair, code.constant(0)) for pair in zip(inside, values, strict=True)]
        weights.store(code, team.row, group, kept)


def _side(kernel: Kernel, work: Attention, number: int) -> Matrix:
    (_, tokens, width), pitch = work.input_shapes[number], kernel.operand_pitches[number]
    return Matrix(
        number=number,
        depth=width // work.heads,
        row_step=pitch,
        batch_step=tokens * pitch,
        offset=kernel.operand_offsets[number],
        heads=work.heads,
        head_step=width // work.heads,
    )


def _products(work: Attention) -> tuple[Product, Product]:
    half = work.dtype == "float16"
    scores = Product(
        batch=work.matrices,
        rows=work.queries,
        depth=work.depth,
        columns=work.keys,
        half=half,
        may_split=False,
    )
    return scores, replace(scores, depth=work.keys, columns=work.value_depth, gathers=True)


def _softmax(work: Attention, gpu: Gpu) -> tuple[Norm, Normalising]:
    norm = Norm(op="softmax", rows=work.matrices * work.queries, channels=work.keys)
    return norm, min(Normalising.space(norm, gpu), key=lambda each: each.cost(norm, gpu).cycles)
