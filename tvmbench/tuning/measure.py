"""Checks and times single kernels. This runs in a worker, since a kernel may crash or hang."""

import random
import time
from collections.abc import Callable, Sequence
from functools import lru_cache
from math import prod

import numpy as np

from tvmbench.accuracy import relative_error
from tvmbench.devices.cpu import Cpu
from tvmbench.graph.program import PAGE
from tvmbench.kernels import reference
from tvmbench.kernels.binary import Binary
from tvmbench.kernels.build import build
from tvmbench.kernels.cpu.pieces import LINE, round_up
from tvmbench.kernels.cpu.scale import Scaling
from tvmbench.kernels.template import Schedule
from tvmbench.runtime import memory, native
from tvmbench.workloads import Kernel, Scale

Candidate = tuple[Schedule, Binary]

_GUARD = 64  # floats on both sides of the output and the scratch, to catch stray writes
_UNTOUCHED = np.float32(-7.25e30)

_MIN_ROUNDS, _MAX_ROUNDS = 3, 40
_SECONDS_EACH = 0.012  # after the minimum of rounds
_HOPELESS = 1.3  # times the fastest; such a candidate gets only the minimum


def check(kernel: Kernel, candidate: Candidate, cpu: Cpu) -> float:
    """The kernel's relative error on random data; infinite if it writes where it must not."""
    schedule, binary = candidate
    inputs, constants, expected = _problem(kernel)
    *operands, output = (_Operand(kernel, i) for i in range(len(kernel.operand_shapes)))
    for operand, values in zip(operands, inputs, strict=True):
        operand.whole[:] = np.nan  # a stray read spoils the result
        operand.values[:] = values.reshape(operand.values.shape)
    weights = memory.floats(schedule.packed_size(kernel.work, cpu))
    schedule.pack_into(weights, kernel.work, cpu, constants)
    scratch = memory.floats(binary.scratch_size + 2 * _GUARD)
    scratch[:] = _UNTOUCHED

    native.use_threads(cpu.threads)
    arrays = [*(operand.flat for operand in operands), weights, scratch[_GUARD:], output.flat]
    native.link([binary.code])[binary.symbol](*map(native.tensor, arrays))

    result = output.values.reshape(expected.shape).copy()
    output.values[:] = scratch[_GUARD:-_GUARD] = _UNTOUCHED
    if (output.whole != _UNTOUCHED).any() or (scratch != _UNTOUCHED).any():
        return np.inf
    return relative_error([result], [expected])


@lru_cache(maxsize=1)
def _problem(kernel: Kernel) -> tuple[list[np.ndarray], list[np.ndarray], np.ndarray]:
    inputs, constants = reference.random_operands(kernel)
    return inputs, constants, reference.compute(kernel, inputs, constants)


class _Operand:
    """One of a kernel's operands, between guards and with the gaps that its pitch leaves."""

    def __init__(self, kernel: Kernel, index: int) -> None:
        *pixels, channels = kernel.operand_shapes[index]
        size = prod(pixels) * kernel.operand_pitches[index]
        self.whole = memory.floats(size + 2 * _GUARD)
        self.whole[:] = _UNTOUCHED
        self.flat = self.whole[_GUARD:-_GUARD]
        self.values = self.flat.reshape(prod(pixels), -1)[:, :channels]


class Stopwatch:
    """Times kernels in the state in which a network leaves the caches.

    Weights come from a pool as large as the network's own, a new part for each call, so they are
    as far from the core as they will be. Before each call, the threads rewrite the operands, input
    last, as the layers before would.
    """

    def __init__(self, cpu: Cpu, pool_size: int) -> None:
        self._cpu = cpu
        self._pool, self._ring, self._next = _filled(0), round_up(pool_size + 1, LINE), 0
        self._random = random.Random(0)
        self._arena = _filled(0)
        self._rewriters: dict[Kernel, Callable[..., None]] = {}

    def check(self, kernel: Kernel, candidate: Candidate) -> float:
        return check(kernel, candidate, self._cpu)

    def time(self, kernel: Kernel, candidates: Sequence[Candidate]) -> list[list[float]]:
        """Milliseconds for each candidate, from shared rounds so that drift hits all alike.

        The last one runs in every round, however slow it is, so it can serve as the yardstick.
        """
        native.use_threads(self._cpu.threads)
        scratch_size = max(binary.scratch_size for _, binary in candidates)
        scratch, *tensors = self._carve([scratch_size, *kernel.operand_sizes])
        *operands, output = tensors
        rewrites = [self._rewriter(kernel, i, tensor) for i, tensor in enumerate(tensors)][::-1]
        module = native.link(binary.code for _, binary in candidates)
        functions = [module[binary.symbol] for _, binary in candidates]
        sizes = [schedule.packed_size(kernel.work, self._cpu) for schedule, _ in candidates]

        def once(index: int) -> float:
            weights = self._cold_weights(sizes[index])
            for rewrite in rewrites:
                rewrite()
            start = time.perf_counter()
            functions[index](*operands, weights, scratch, output)
            return 1e3 * (time.perf_counter() - start)

        running = list(range(len(candidates)))
        for index in running:
            once(index)
        samples: list[list[float]] = [[] for _ in candidates]
        deadline = time.perf_counter() + _SECONDS_EACH * len(candidates)
        for done in range(1, _MAX_ROUNDS + 1):
            self._random.shuffle(running)  # what one leaves in the caches helps or hinders the next
            for index in running:
                samples[index].append(once(index))
            if done >= _MIN_ROUNDS:
                if time.perf_counter() > deadline:
                    break
                limit, last = _HOPELESS * min(map(min, samples)), len(candidates) - 1
                running = [i for i in running if i == last or min(samples[i]) <= limit]
        return samples

    def _carve(self, sizes: Sequence[int]) -> list[object]:
        ends = np.cumsum([round_up(size, PAGE // 4) for size in sizes])
        if ends[-1] > self._arena.size:
            self._arena = _filled(ends[-1])
        self._arena[: ends[-1]] = 0.01  # leftovers could be denormal or NaN
        return [native.tensor(part) for part in np.split(self._arena, ends)[:-1]]

    def _rewriter(self, kernel: Kernel, index: int, operand: object) -> Callable[[], None]:
        *pixels, channels = kernel.operand_shapes[index]
        work, pitch = Scale(rows=prod(pixels), channels=channels), kernel.operand_pitches[index]
        rewrite = Kernel(work, pitches=(pitch, pitch))
        if rewrite not in self._rewriters:
            binary = build(rewrite, Scaling(), self._cpu)
            self._rewriters[rewrite] = native.link([binary.code])[binary.symbol]
        identity = native.tensor(np.repeat(np.array([1, 0], np.float32), channels))
        return lambda: self._rewriters[rewrite](operand, identity, identity, operand)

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
