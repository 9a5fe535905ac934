"""The templates that are one matrix product: convolutions, dense layers and batched products."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Self

import numpy as np

from tvmbench.devices.gpu import Gpu
from tvmbench.integers import round_up
from tvmbench.kernels.gpu.gemm import Gemm
from tvmbench.kernels.gpu.rows import GROUP, Output, Rows, pad_groups
from tvmbench.kernels.gpu.sides import Matrix, Side, Windows
from tvmbench.kernels.gpu.tiling import Product, Tiling, tilings
from tvmbench.kernels.template import Cost, Template, pad_to
from tvmbench.workloads import BatchMatmul, Conv, Dense, Kernel, Workload

if TYPE_CHECKING:
    from tvmbench.kernels.gpu.code import Launches

_DEPTH_MULTIPLE = 8  # of packed weights, so that they always load as vectors


def packed_size(product: Product) -> int:
    return product.batch * product.columns * round_up(product.depth, _DEPTH_MULTIPLE)


def pack(weights: np.ndarray) -> np.ndarray:
    """Of the shape [batch][column][depth], or a part of that."""
    return pad_to(weights, _DEPTH_MULTIPLE)


def packed_side(launches: Launches, product: Product) -> Side:
    depth = round_up(product.depth, _DEPTH_MULTIPLE)
    steps = {"row_step": depth, "batch_step": product.columns * depth}
    return Matrix(number=launches.weights, depth=depth, **steps)


@dataclass(frozen=True)
class _OneProduct(Tiling, Template):
    @classmethod
    @abstractmethod
    def applies(cls, work: Workload) -> bool: ...

    @classmethod
    def space(cls, work: Workload, gpu: Gpu) -> Iterator[Self]:
        if cls.applies(work):
            yield from (cls(**vars(tiling)) for tiling in tilings(_product(work), gpu))

    def cost(self, work: Workload, gpu: Gpu) -> Cost:
        return self.multiply_cost(_product(work), gpu)


@dataclass(frozen=True)
class _Weighted(_OneProduct):
    def packed_size(self, work: Workload, gpu: Gpu) -> int:
        product = _product(work)
        return packed_size(product) + product.batch * round_up(product.columns, GROUP)

    def pack(
        self, work: Workload, gpu: Gpu, constants: Sequence[np.ndarray]
    ) -> Iterator[np.ndarray]:
        weights, bias = constants
        yield pack(np.moveaxis(weights, 1, -1).reshape(len(weights), -1))
        yield pad_groups(bias.reshape(_product(work).batch, -1))

    def emit(self, launches: Launches, kernel: Kernel, gpu: Gpu) -> None:
        work, product = kernel.work, _product(kernel.work)
        pitch, offset = kernel.operand_pitches[0], kernel.operand_offsets[0]
        left: Side = Matrix(number=0, depth=product.depth, row_step=pitch, offset=offset)
        if isinstance(work, Conv) and not work.is_pointwise:
            left = Windows(work, pitch, offset)
        bias = Rows.padded(launches.weights, work.dtype, product.columns, packed_size(product))
        output = Output(kernel, bias, parts=product.batch)
        Gemm(product, self, left, packed_side(launches, product)).emit(
            launches,
            self.template.removeprefix("gpu_"),
            lambda code, batch, row, group: output.prepare(code, row, group, part=batch),
            gpu,
        )


@dataclass(frozen=True)
class ImplicitGemm(_Weighted):
    template = "gpu_implicit_gemm"

    @classmethod
    def applies(cls, work: Workload) -> bool:
        return isinstance(work, Conv) and not (work.is_pointwise or work.is_depthwise)


@dataclass(frozen=True)
class Pointwise(_Weighted):
    template = "gpu_pointwise"

    @classmethod
    def applies(cls, work: Workload) -> bool:
        return isinstance(work, Conv) and work.is_pointwise


@dataclass(frozen=True)
class DenseLayer(_Weighted):
    template = "gpu_dense"

    @classmethod
    def applies(cls, work: Workload) -> bool:
        return isinstance(work, Dense)


@dataclass(frozen=True)
class BatchProduct(_OneProduct):
    template = "gpu_batch_matmul"

    @classmethod
    def applies(cls, work: Workload) -> bool:
        return isinstance(work, BatchMatmul)

    def emit(self, launches: Launches, kernel: Kernel, gpu: Gpu) -> None:
        product, output = _product(kernel.work), Output(kernel)
        rows, depth = product.rows, product.depth
        pitches, offsets = kernel.operand_pitches, kernel.operand_offsets
        left = Matrix(
            number=0,
            depth=depth,
            row_step=pitches[0],
            batch_step=rows * pitches[0],
            offset=offsets[0],
        )
        right = Matrix(
            number=1,
            depth=depth,
            row_step=1,
            depth_step=pitches[1],
            batch_step=depth * pitches[1],
            offset=offsets[1],
        )
        Gemm(product, self, left, right).emit(
            launches,
            "batch_matmul",
            lambda code, batch, row, group: output.prepare(code, batch * rows + row, group),
            gpu,
        )


@lru_cache(maxsize=256)
def _product(work: Workload) -> Product:
    half = work.dtype == "float16"
    width = 8 if half else 4
    if isinstance(work, Conv):
        channels = work.channels // work.groups
        return Product(
            batch=work.groups,
            rows=work.out_pixels,
            depth=work.kernel[0] * work.kernel[1] * channels,
            columns=work.filters // work.groups,
            half=half,
            gathers=work.planar or channels % width > 0,
            windows=not work.is_pointwise,
        )
    assert isinstance(work, Dense | BatchMatmul)
    return Product(
        batch=work.batch if isinstance(work, BatchMatmul) else 1,
        rows=work.rows,
        depth=work.depth,
        columns=work.columns,
        half=half,
        gathers=isinstance(work, BatchMatmul) or work.depth % width > 0,
    )
