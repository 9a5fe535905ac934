"""Times kernels on the CPU, in the state in which a network leaves the caches."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from math import prod

import numpy as np

from tvmbench.devices.cpu import Cpu
from tvmbench.graph.program import PAGE
from tvmbench.integers import ceil_div, round_up
from tvmbench.kernels.cpu.build import build
from tvmbench.kernels.cpu.pieces import LINE
from tvmbench.kernels.cpu.scale import Scaling
from tvmbench.runtime import memory, native
from tvmbench.tuning.check import Candidate
from tvmbench.workloads import Kernel, Scale, itemsize


class CpuRig:
    """Weights come from a pool as large as the network's own, a new part for each call.

    They are then as far from the core as they will be. Before each call, the threads rewrite the
    operands, input last, as the layers before would.
    """

    def __init__(self, cpu: Cpu, pool_size: int) -> None:
        self._cpu = cpu
        self._pool, self._ring, self._next = _filled(0), round_up(pool_size + 1, LINE), 0
        self._arena = _filled(0)
        self._rewriters: dict[Kernel, Callable[..., None]] = {}

    def laps(self, kernel: Kernel, candidates: Sequence[Candidate]) -> list[Callable[[], float]]:
        """For each candidate, a function that runs it and returns the milliseconds."""
        native.use_threads(self._cpu.threads)
        scratch_size = max(binary.scratch[0] // 4 for _, binary in candidates)
        scratch, *tensors = self._carve([scratch_size, *kernel.operand_sizes])
        *operands, output = tensors
        rewrites = [self._rewriter(kernel, i, tensor) for i, tensor in enumerate(tensors)][::-1]
        module = native.link(binary.code for _, binary in candidates)
        functions = [module[binary.symbol] for _, binary in candidates]
        packed = (schedule.packed_size(kernel.work, self._cpu) for schedule, _ in candidates)
        sizes = [ceil_div(size * itemsize(kernel.work), 4) for size in packed]

        def once(index: int) -> float:
            weights = self._cold_weights(sizes[index])
            for rewrite in rewrites:
                rewrite()
            start = time.perf_counter()
            functions[index](*operands, weights, output, scratch)
            return 1e3 * (time.perf_counter() - start)

        return [partial(once, index) for index in range(len(candidates))]

    def _carve(self, sizes: Sequence[int]) -> list[object]:
        ends = np.cumsum([round_up(size, PAGE // 4) for size in sizes])
        if ends[-1] > self._arena.size:
            self._arena = _filled(ends[-1])
        self._arena[: ends[-1]] = 0.01  # leftovers could be denormal or NaN
        return [native.tensor(part) for part in np.split(self._arena, ends)[:-1]]

    def _rewriter(self, kernel: Kernel, index: int, operand: object) -> Callable[[], None]:
        *pixels, channels = kernel.operand_shapes[index]
        dtype, pitch = kernel.work.dtype, kernel.operand_pitches[index]
        work = Scale(rows=prod(pixels), channels=channels, dtype=dtype)
        rewrite = Kernel(work, pitches=(pitch, pitch))
        if rewrite not in self._rewriters:
            binary = build(rewrite, Scaling(), self._cpu)
            self._rewriters[rewrite] = native.link([binary.code])[binary.symbol]
        identity = native.tensor(np.repeat(np.array([1, 0], dtype), channels))
        return lambda: self._rewriters[rewrite](operand, identity, operand, identity)

    def _cold_weights(self, size: int) -> object:
        """The pool is a ring, so that no part comes round sooner than another."""
        start, size = self._next, round_up(size, LINE)
        self._next = (start + size) % self._ring
        if self._ring + size > self._pool.size:
            self._pool = _filled(self._ring + 2 * size)
        return native.tensor(self._pool[start : start + size])


def _filled(size: int) -> np.ndarray:
    array = memory.floats(size)
    array[:] = 0.01
    return array
