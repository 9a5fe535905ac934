"""Memory for weights and activations."""

import mmap
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate

import numpy as np

from tvmbench.kernels.cpu.pieces import LINE, ceil_div, round_up

_HUGE_PAGE = 2 << 20


def allocate(size: int) -> np.ndarray:
    """`size` zeroed bytes on huge pages, which spare kernels TLB misses and cache conflicts."""
    pages = ceil_div(size, _HUGE_PAGE) + 1  # one more, to align the start
    memory = mmap.mmap(-1, pages * _HUGE_PAGE, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    with suppress(OSError):  # a kernel without transparent huge pages
        memory.madvise(mmap.MADV_HUGEPAGE)
    whole = np.frombuffer(memory, np.uint8)
    start = -whole.ctypes.data % _HUGE_PAGE
    return whole[start : start + size]


def floats(count: int) -> np.ndarray:
    return allocate(4 * count).view(np.float32)


def carve(counts: Sequence[int]) -> list[np.ndarray]:
    """Float arrays of these lengths, one after another, each starting on a cache line."""
    starts = list(accumulate((round_up(count, LINE) for count in counts), initial=0))
    whole = floats(starts[-1])
    return [whole[start : start + count] for start, count in zip(starts, counts, strict=False)]
