"""Attention in one kernel. A few queries' scores stay in cache from one product to the other.

A thread packs a head's keys and values as strips one vector wide, so that both are right sides of
the usual register tile.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from tvmbench.devices.cpu import Cpu
from tvmbench.integers import ceil_div, round_up
from tvmbench.kernels.cpu import estimate, gemm
from tvmbench.kernels.cpu.norm import Row
from tvmbench.kernels.cpu.pieces import LINE, Pieces, odd_lines, share
from tvmbench.kernels.cpu.tail import Output
from tvmbench.kernels.template import Cost, Template
from tvmbench.workloads import Attention, Kernel, Workload

if TYPE_CHECKING:
    from tvmbench.kernels.cpu.code import Code, Pointer
    from tvmbench.kernels.writer import Expr

_MOST_TILES = 16  # in a block
_SOFTMAX_CYCLES = 9  # for each vector of scores


@dataclass(frozen=True)
class FusedAttention(Template):
    template = "attention"

    rows: int  # queries in a register tile
    vectors: int  # its width
    block: int  # tiles that go through the three stages together

    @classmethod
    def space(cls, work: Workload, cpu: Cpu) -> Iterator[Self]:
        if isinstance(work, Attention):
            widest = max(work.keys, work.value_depth)
            for rows, vectors in gemm.tile_shapes(work.queries, widest, cpu):
                for block in gemm.block_sizes(ceil_div(work.queries, rows), _MOST_TILES):
                    yield cls(rows, vectors, block)

    def cost(self, work: Attention, cpu: Cpu) -> Cost:
        tiles = Pieces.of_at_most(work.queries, self.rows)
        rows, own = work.queries / tiles.count, ceil_div(work.matrices * tiles.count, cpu.threads)
        scores = own * rows * round_up(work.keys, cpu.lanes)
        spilled = estimate.missing(self.block * rows * work.keys, cpu.l1_bytes)
        total = Cost(
            0, scores / cpu.lanes * _SOFTMAX_CYCLES, near=3 * scores * spilled * estimate.NEAR
        )
        for depth, columns in ((work.depth, work.keys), (work.keys, work.value_depth)):
            panels = Pieces.of_at_most(columns, self.vectors, cpu.lanes).count
            blocking = gemm.Blocking(own, panels, 1, 1, self.block)
            width = round_up(columns, cpu.lanes) / panels
            cost = estimate.Product(blocking, rows, width, 1, depth, LINE, depth, False).cost(cpu)
            total += Cost(cost.arithmetic, cost.overhead, cost.near)  # nothing comes from afar
        return total

    def emit(self, code: Code, kernel: Kernel, cpu: Cpu) -> None:
        for thread in code.threads(cpu.threads):
            _Thread(self, code, kernel, cpu, thread).emit()


class _Thread:
    def __init__(
        self, knobs: FusedAttention, code: Code, kernel: Kernel, cpu: Cpu, thread: Expr
    ) -> None:
        assert isinstance(kernel.work, Attention)
        self.knobs, self.code, self.kernel, self.lanes = knobs, code, kernel, cpu.lanes
        self.work = work = kernel.work
        self.tiles = Pieces.of_at_most(work.queries, knobs.rows)
        self.own = share(work.matrices * self.tiles.count, cpu.threads, thread)
        self.pitch = odd_lines(work.keys)  # so that the rows fill all of the cache's sets
        self.keys = code.own_scratch(round_up(work.keys, cpu.lanes) * work.depth, thread)
        self.values = code.own_scratch(round_up(work.value_depth, cpu.lanes) * work.keys, thread)
        self.scores = code.own_scratch(knobs.block * self.tiles.largest * self.pitch, thread)

    def emit(self) -> None:
        code, work, count, size = self.code, self.work, self.tiles.count, self.knobs.block
        first, stop = map(code.let, self.own)
        for matrix in code.loop(first // count, (stop + (count - 1)) // count, name="matrix"):
            sample, head = code.let(matrix // work.heads), code.let(matrix % work.heads)
            queries, keys, values = (self._side(i, sample, head) for i in range(3))
            output = Output.of(code, self.kernel).at(sample * work.queries, head * work.value_depth)
            self._pack_keys(keys)
            self._pack_values(values)
            low = code.let(code.max(first - matrix * count, 0))
            high = code.let(code.min(stop - matrix * count, count))
            for step in code.loop((high - low + (size - 1)) // size, name="block"):
                start = code.let(low + step * size)
                block = gemm.Block(start, code.let(code.min(start + size, high)))
                top, bottom = (code.let(self.tiles.start(tile)) for tile in block)
                scores = self.scores + (0 - top) * self.pitch  # by a query's own number
                left = queries, self.kernel.operand_pitches[0]
                target = Output(code, scores, self.pitch)
                self._multiply(block, left, self.keys, work.depth, work.keys, target)
                for query in code.hot_loop(top, bottom, name="query"):
                    self._softmax(scores + query * self.pitch, matrix, query)
                left = scores, self.pitch
                self._multiply(block, left, self.values, work.keys, work.value_depth, output)

    def _side(self, number: int, sample: Expr, head: Expr) -> Pointer:
        _, tokens, width = self.work.input_shapes[number]
        start = sample * (tokens * self.kernel.operand_pitches[number])
        return self.code.inputs[number].at(start + head * (width // self.work.heads))

    def _pack_keys(self, source: Pointer) -> None:
        """Scaled, as [strip][depth][key]. The last strip repeats the last key."""
        code, work, lanes, pitch = self.code, self.work, self.lanes, self.kernel.operand_pitches[1]
        for strip in code.hot_loop(0, ceil_div(work.keys, lanes), name="strip"):
            keys = [
                source + code.min(strip * lanes + i, work.keys - 1) * pitch for i in range(lanes)
            ]
            for step, width in code.vectors(work.depth, lanes):
                square = [code.widen(key.load(step, width), lanes) for key in keys]
                for i, vector in enumerate(code.transposed(square)[:width]):
                    scaled = vector * code.constant(work.scale, lanes)
                    self.keys.store((strip * work.depth + step + i) * lanes, scaled)

    def _pack_values(self, source: Pointer) -> None:
        """As [strip][key][depth]."""
        code, work, lanes, pitch = self.code, self.work, self.lanes, self.kernel.operand_pitches[2]
        for key in code.hot_loop(0, work.keys, name="key"):
            for column, width in code.vectors(work.value_depth, lanes):
                value = code.widen(source.load(key * pitch + column, width), lanes)
                self.values.store(column * work.keys + key * lanes, value)

    def _multiply(
        self,
        block: gemm.Block,
        left: tuple[Pointer, int],
        strips: Pointer,
        depth: int,
        columns: int,
        output: Output,
    ) -> None:
        code, lanes, (matrix, pitch) = self.code, self.lanes, left
        panels = Pieces.of_at_most(columns, self.knobs.vectors, lanes)
        for panel in code.loop(panels.count, name="panel"):
            column = code.let(panels.start(panel))
            right = strips + column * depth
            for width in panels.sizes(code, panel):
                for tile in code.hot_loop(*block, name="tile"):
                    row = code.let(self.tiles.start(tile))
                    start = matrix + row * pitch
                    for rows in self.tiles.sizes(code, tile):
                        sums = gemm.RegisterTile(code, rows, width, lanes)
                        sums.clear()
                        for step in code.loop(depth, name="step"):
                            sums.add_product(start + step, pitch, right + step * lanes, depth)
                        sums.finish(output.at(row, column))

    def _softmax(self, scores: Pointer, matrix: Expr, query: Expr) -> None:
        code, work, row = self.code, self.work, Row(self.code, self.work.keys, self.lanes)
        if work.bias:
            picked = matrix // work.bias.repeat % work.bias.count
            number = picked * work.bias.rows + (query if work.bias.rows > 1 else 0)
            bias = code.inputs[3] + number * self.kernel.operand_pitches[3]

        def score(offset: Expr, lanes: int) -> Expr:
            value = scores.load(offset, lanes)
            return value + bias.load(offset, lanes) if work.bias else value

        total = row.exponentiate(score, scores)
        for is_number in code.branch(total > code.constant(0) if work.zeroes_nans else True):
            if is_number:
                for offset, weights in row.scaled(scores.load, code.constant(1) / total):
                    scores.store(offset, weights)
            else:
                for offset, lanes in code.vectors(work.keys, self.lanes):
                    scores.store(offset, code.constant(0, lanes))
