"""How a matrix product is cut up among blocks and threads: the knobs, and what they cost."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product as combinations

from tvmbench.devices.gpu import Gpu
from tvmbench.integers import ceil_div
from tvmbench.kernels.gpu import estimate
from tvmbench.kernels.gpu.rows import GROUP
from tvmbench.kernels.template import Cost

VECTOR_BYTES = 16  # what a thread moves at once, to and from shared memory
WARP = 32  # threads that share a tensor-core instruction

_THREAD_TILES = ((1, 4), (2, 4), (4, 4), (8, 4), (4, 8), (8, 8))
_WARP_TILES = ((16, 16), (16, 32), (32, 16), (32, 32), (64, 32), (32, 64))
_SPLITS = (1, 2, 3, 4, 6, 9, 12, 16, 24, 32)
_MOST_SHARED_BYTES = 48 << 10  # more would need CUDA's dynamic shared memory
_MOST_REGISTERS = 200  # by the estimate; the hardware has 255
_MOST_FETCHED = 12  # vectors that a thread has in flight


@dataclass(frozen=True, kw_only=True)
class Product:
    """`batch` products of a rows x depth matrix by a depth x columns one."""

    batch: int = 1
    rows: int
    depth: int
    columns: int
    half: bool = False
    gathers: bool = False  # the left side is loaded an element at a time
    windows: bool = False  # and through a convolution's index arithmetic
    may_split: bool = True


@dataclass(frozen=True)
class Tiling:
    """A block's tile passes through shared memory in steps along the depth.

    Where there are too few tiles to fill the device, the depth is shared out as well: among
    `slices` of a block's threads, and among `splits` blocks, whose sums a second launch adds.
    """

    rows: int
    columns: int
    vectors: int  # of each row, in a step
    tile_rows: int  # of a thread, or of a warp on tensor cores
    tile_columns: int
    slices: int
    splits: int
    tensor_cores: int

    @property
    def width(self) -> int:
        """The elements in a vector. Only tensor cores keep float16 in shared memory."""
        return 8 if self.tensor_cores else 4

    @property
    def chunk(self) -> int:
        """The vectors of a row that a slice multiplies at a time."""
        return 4 if self.tensor_cores else 1

    @property
    def pitch(self) -> int:
        """Between rows in shared memory, so that eight neighbours' vectors fill all the banks."""
        return (self.vectors // self.chunk | 1) * self.chunk

    @property
    def slice_threads(self) -> int:
        tiles = (self.rows // self.tile_rows) * (self.columns // self.tile_columns)
        return tiles * (WARP if self.tensor_cores else 1)

    @property
    def threads(self) -> int:
        return self.slices * self.slice_threads

    @property
    def rounds(self) -> int:
        """The chunks that a slice multiplies in a step."""
        return self.vectors // (self.chunk * self.slices)

    @property
    def sums_pitch(self) -> int:
        return self.columns // GROUP + 1

    @property
    def shared_vectors(self) -> int:
        """Both sides' tiles; the slices' sums reuse their place."""
        sums = self.slices * self.rows * self.sums_pitch if self.slices > 1 else 0
        return max((self.rows + self.columns) * self.pitch, sums)

    def steps(self, product: Product) -> int:
        """Of one block."""
        return ceil_div(product.depth, self.splits * self.vectors * self.width)

    def tiles(self, product: Product) -> tuple[int, int]:
        return ceil_div(product.rows, self.rows), ceil_div(product.columns, self.columns)

    def fetched(self, rows: int) -> int:
        """The vectors that a thread loads in a step, of a side with so many rows."""
        return ceil_div(rows * self.vectors, self.threads)

    def registers(self, product: Product) -> int:
        sums = self.rows * self.columns // self.slice_threads
        fragments = (self.tile_rows + self.tile_columns) // (2 if self.tensor_cores else 1)
        left = self.width * (2 if product.gathers else 1) + (3 if product.windows else 1)
        in_flight = left * self.fetched(self.rows) + 5 * self.fetched(self.columns)
        return 24 + sums + fragments * (1 if self.tensor_cores else 4) + in_flight

    def multiply_cost(self, product: Product, gpu: Gpu) -> Cost:
        steps, (down, across) = self.steps(product), self.tiles(product)
        sums, itemsize = self.rows * self.columns // self.slice_threads, 2 if product.half else 4
        if self.tensor_cores:
            # One instruction multiplies 16 x 8 x 16, and keeps its scheduler's core for 8 cycles.
            reads, arithmetic = (self.tile_rows + self.tile_columns) // 8, sums // 4 * 2 * 8
        else:
            reads, arithmetic = self.tile_rows + self.tile_columns, sums * self.width
        left, right = self.fetched(self.rows), self.fetched(self.columns)
        per_load = (14 if product.windows else 5) * (self.width if product.gathers else 1)
        staging = left * per_load + right * 5 + 25 * product.windows + 12
        finishing = 8 * sums / self.slices + 2 * sums * (self.slices > 1)
        # Plain threads read many of their vectors in common, which shared memory sends once.
        cycles = self.rounds * reads * (4 if self.tensor_cores else 2.5) + 4 * (left + right)
        step_bytes = (self.rows + self.columns) * max(self.vectors * self.width * itemsize, 48)
        cost = estimate.Grid(
            blocks=product.batch * down * across * self.splits,
            threads=self.threads,
            instructions=60 + steps * (self.rounds * (reads + arithmetic) + staging) + finishing,
            loaded_bytes=steps * step_bytes + 4 * self.rows * self.columns,
            memory_bytes=product.batch * product.depth * product.columns * itemsize,
            shared_cycles=(steps * cycles + 2 * sums * (self.slices > 1)) * self.threads / WARP,
            shared_bytes=VECTOR_BYTES * self.shared_vectors,
            registers=self.registers(product),
            waits=2,
            prefetches=steps - 1,
        ).cost(gpu)
        if self.splits > 1:
            groups = product.batch * product.rows * ceil_div(product.columns, GROUP)
            cost += estimate.flat(groups, 40 + 6 * self.splits, 16 * (self.splits + 1), gpu)
        return cost


@lru_cache(maxsize=256)
def tilings(product: Product, gpu: Gpu) -> tuple[Tiling, ...]:
    """Every legal and sensible one. It depends on the device's limits alone."""
    # Where tensor cores apply, plain threads compete only for products that would not fill them.
    tensor_cores = product.half and gpu.tensor_cores
    plain = not tensor_cores or min(product.rows, product.columns) < 16
    kinds = [kind for kind, wanted in enumerate((plain, tensor_cores)) if wanted]
    found = [tiling for kind in kinds for tiling in _blocks(product, gpu, kind)]
    return tuple(split for tiling in found for split in _splits(tiling, product, gpu))


def _blocks(product: Product, gpu: Gpu, tensor_cores: int) -> Iterator[Tiling]:
    shapes = _WARP_TILES if tensor_cores else _THREAD_TILES
    least_rows, least_columns = shapes[0]
    heights = _powers(max(least_rows, min(product.rows, 16)), product.rows, 128)
    widths = _powers(max(least_columns, min(product.columns, 16)), product.columns, 128)
    sizes = [size for size in (64, 128, 256) if size <= gpu.max_threads]
    for rows, columns, (tile_rows, tile_columns), threads in combinations(
        heights, widths, shapes, sizes
    ):
        unsliced = Tiling(rows, columns, 0, tile_rows, tile_columns, 1, 1, tensor_cores)
        # A thread's tile may be thin only where the block's is.
        thin = not tensor_cores and tile_rows < min(rows // 16, 4)
        if rows < tile_rows or columns < tile_columns or thin or threads < unsliced.threads:
            continue
        slices, depth = threads // unsliced.threads, ceil_div(product.depth, unsliced.width)
        least = max(slices * unsliced.chunk, 2)
        for vectors in _powers(least, depth, 8 * least):
            tiling = Tiling(
                rows, columns, vectors, tile_rows, tile_columns, slices, 1, tensor_cores
            )
            if (
                (vectors < 2 * depth or threads == sizes[0])
                and VECTOR_BYTES * tiling.shared_vectors
                <= min(gpu.shared_bytes, _MOST_SHARED_BYTES)
                and tiling.fetched(rows) + tiling.fetched(columns) <= _MOST_FETCHED
                and tiling.registers(product) <= _MOST_REGISTERS
            ):
                yield tiling


def _splits(tiling: Tiling, product: Product, gpu: Gpu) -> Iterator[Tiling]:
    yield tiling
    (down, across), steps = tiling.tiles(product), tiling.steps(product)
    blocks = product.batch * down * across
    sums_bytes = 4 * product.batch * product.rows * (product.columns + GROUP)
    counts = sorted({ceil_div(steps, ceil_div(steps, splits)) for splits in _SPLITS})
    for splits in counts[1:] if product.may_split and blocks < 2 * gpu.units else ():
        fills = blocks * splits >= gpu.units / 2 or splits == counts[-1]
        if fills and blocks * splits <= 4 * gpu.units and splits * sums_bytes <= gpu.buffer_bytes:
            yield replace(tiling, splits=splits)


def _powers(least: int, size: int, most: int) -> list[int]:
    """Powers of two: from the first that reaches `least`, to the first that covers `size`."""
    powers = [1 << (least - 1).bit_length()]
    while powers[-1] < min(size, most):
        powers.append(2 * powers[-1])
    return powers
