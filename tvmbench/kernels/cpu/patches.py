"""The transforms of a Winograd convolution's patches."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tvmbench.kernels import cook_toom
from tvmbench.kernels.cpu.tail import Output
from tvmbench.kernels.patches import Patches

if TYPE_CHECKING:
    from tvmbench.kernels.cpu.code import Code, Pointer
    from tvmbench.kernels.writer import Expr


@dataclass(frozen=True)
class Transformer:
    """Each transform goes along one axis into `halfway`, and from there along the other."""

    code: Code
    patches: Patches
    image: Pointer
    pitch: int
    output: Output
    halfway: Pointer
    lanes: int
    looks_ahead: bool = False  # fetch the next patch's pixels, for images that are not in cache

    def transform_input(
        self,
        patch: Expr,
        target: Pointer,
        point_step: int,
        finish: Callable[[Expr, Expr, Expr], Expr] | None = None,
    ) -> None:
        """`finish` takes a value, its point and its first channel, and gives what is stored."""
        code, patches, conv = self.code, self.patches, self.patches.conv
        sample, y, x = patches.locate(code, patch)
        top, left = code.let(y - conv.padding[0]), code.let(x - conv.padding[1])
        height, pitch = patches.in_height, self.pitch
        corner = self.image + ((sample * conv.height + top) * conv.width + left) * pitch

        for channel, lanes in code.vectors(conv.channels, self.lanes):
            for row in code.loop(height, name="row"):
                line = corner + (row * (conv.width * pitch) + channel)
                for i in range(conv.kernel[1] - 1, patches.in_width) if self.looks_ahead else ():
                    line.prefetch((patches.width + i) * pitch, level=2)
                cells = self._load_row(line, top + row, left, lanes)
                for i, value in enumerate(cook_toom.apply(code, patches.across.input, cells)):
                    self.halfway.store((i * height + row) * self.lanes, value)
            for i in code.loop(patches.in_width, name="column"):
                column = self.halfway + i * (height * self.lanes)
                cells = [column.load(row * self.lanes, lanes) for row in range(height)]
                points = target + (i * point_step + channel)
                for row, value in enumerate(cook_toom.apply(code, patches.down.input, cells)):
                    above = row * patches.in_width
                    stored = finish(value, above + i, channel) if finish else value
                    points.store(above * point_step, stored)

    def _load_row(self, line: Pointer, y: Expr, left: Expr, lanes: int) -> list[Expr]:
        """One row of a patch, with zeros outside the image. Most rows need only one test."""
        code, conv, pitch = self.code, self.patches.conv, self.pitch
        cells = [code.register(lanes) for _ in range(self.patches.in_width)]

        def inside(first: int, last: int) -> Expr:
            return code.all(y >= 0, y < conv.height, left + first >= 0, left + last < conv.width)

        for whole in code.branch(inside(0, len(cells) - 1)):
            for i, cell in enumerate(cells):
                for present in code.branch(whole or inside(i, i)):
                    cell.value = line.load(i * pitch, lanes) if present else code.constant(0, lanes)
        return [cell.value for cell in cells]

    def transform_output(
        self, patch: Expr, source: Pointer, point_step: int, filters: tuple[Expr, Expr]
    ) -> None:
        """Finish a patch for a range of `filters`."""
        code, patches, conv, lanes = self.code, self.patches, self.patches.conv, self.lanes
        sample, y, x = patches.locate(code, patch)
        corner = code.let((sample * conv.out_height + y) * conv.out_width + x)
        rows = code.let(code.min(conv.out_height - y, patches.height))
        width, (first, stop) = patches.in_width, filters

        for vector in code.loop((stop - first + (lanes - 1)) // lanes, name="vector"):
            for i in code.loop(width, name="column"):
                points, step = source + (i * point_step + vector * lanes), width * point_step
                cells = [points.load(row * step, lanes) for row in range(patches.in_height)]
                for row, value in enumerate(cook_toom.apply(code, patches.down.output, cells)):
                    self.halfway.store((row * width + i) * lanes, value)
            filter_ = code.let(first + vector * lanes)
            bias = code.let(code.weights.load(filter_, lanes))
            for row in code.loop(rows, name="row"):
                line = self.halfway + row * (width * lanes)
                cells = [line.load(i * lanes, lanes) for i in range(width)]
                results = [
                    sum_ + bias for sum_ in cook_toom.apply(code, patches.across.output, cells)
                ]
                self._store_row(results, corner + row * conv.out_width, x, filter_)

    def _store_row(self, results: list[Expr], pixel: Expr, x: Expr, filter_: Expr) -> None:
        """Store what lies inside the output: its last patch and last vector may be partial."""
        code, conv = self.code, self.patches.conv
        target = self.output.at(pixel, filter_)
        for i in range(self.patches.width) if self.looks_ahead else ():
            target.prefetch(self.patches.width + i, 0)
        always_inside = (conv.out_width - 1) % self.patches.width + 1
        rest = conv.filters % self.lanes
        for full in code.branch(filter_ < conv.filters - rest if rest else True):
            for i, value in enumerate(results):
                for _ in code.when(i < always_inside or x + i < conv.out_width):
                    target.store(i, 0, value, self.lanes if full else rest)
