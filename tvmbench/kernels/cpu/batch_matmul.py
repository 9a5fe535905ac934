"""Batched matrix products. The right matrix is not constant, so it is packed on the way."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from tvmbench.devices.cpu import Cpu
from tvmbench.integers import round_up
from tvmbench.kernels.cpu import estimate, gemm
from tvmbench.kernels.cpu.pieces import Pieces, share
from tvmbench.kernels.cpu.tail import Output
from tvmbench.kernels.template import Cost, Template
from tvmbench.workloads import BatchMatmul, Kernel, Workload

if TYPE_CHECKING:
    from tvmbench.kernels.cpu.code import Code


@dataclass(frozen=True)
class BatchProduct(Template):
    template = "batch_matmul"

    rows: int  # in a register tile
    vectors: int  # its width
    panel_threads: int  # threads that take the same rows, and different matrices or panels

    @classmethod
    def space(cls, work: Workload, cpu: Cpu) -> Iterator[Self]:
        if isinstance(work, BatchMatmul):
            for rows, vectors in gemm.tile_shapes(work.rows, work.columns, cpu):
                _, _, whole = cls(rows, vectors, 1)._cut(work, cpu)
                for split in gemm.thread_splits(whole.tiles, whole.panels, cpu.threads):
                    yield cls(rows, vectors, split)

    def _cut(self, work: BatchMatmul, cpu: Cpu) -> tuple[Pieces, Pieces, gemm.Blocking]:
        tiles = Pieces.of_at_most(work.rows, self.rows)
        panels = Pieces.of_at_most(work.columns, self.vectors, cpu.lanes)
        all_panels = work.batch * panels.count
        blocking = gemm.Blocking(
            tiles.count, all_panels, cpu.threads, self.panel_threads, tiles.count
        )
        return tiles, panels, blocking

    def cost(self, work: BatchMatmul, cpu: Cpu) -> Cost:
        tiles, panels, blocking = self._cut(work, cpu)
        width = round_up(work.columns, cpu.lanes) / panels.count
        rows, depth = work.rows / tiles.count, work.depth
        return estimate.Product(blocking, rows, width, 1, depth, depth, depth, False).cost(cpu)

    def emit(self, code: Code, kernel: Kernel, cpu: Cpu) -> None:
        work = kernel.work
        assert isinstance(work, BatchMatmul)
        tiles, panels, blocking = self._cut(work, cpu)
        left_pitch, right_pitch, *_ = kernel.operand_pitches
        output = Output.of(code, kernel)

        for thread in code.threads(cpu.threads):
            packed = code.own_scratch(work.depth * panels.largest, thread)
            own_tiles = share(tiles.count, blocking.tile_threads, thread // self.panel_threads)
            for any_panel in blocking.each_panel(code, thread):
                matrix, panel = any_panel // panels.count, any_panel % panels.count
                column = code.let(panels.start(panel))
                right = code.inputs[1] + (matrix * (work.depth * right_pitch) + column)
                for width in panels.sizes(code, panel):
                    padded = round_up(width, cpu.lanes)
                    for step in code.loop(work.depth, name="step"):
                        if width < padded:  # stale denormals in the unused lanes would be slow
                            packed.store(
                                (step + 1) * padded - cpu.lanes, code.constant(0, cpu.lanes)
                            )
                        for i in range(0, width, cpu.lanes):
                            value = right.load(step * right_pitch + i, min(cpu.lanes, width - i))
                            packed.store(step * padded + i, value)
                    for tile in code.hot_loop(*own_tiles, name="tile"):
                        row = code.let(matrix * work.rows + tiles.start(tile))
                        left = code.inputs[0] + row * left_pitch
                        for rows in tiles.sizes(code, tile):
                            sums = gemm.RegisterTile(code, rows, width, cpu.lanes)
                            sums.clear()
                            for step in code.loop(work.depth, name="step"):
                                sums.add_product(left + step, left_pitch, packed + step * padded)
                            sums.finish(output.at(row, column))
