"""The limit on a tensor's size, which is checked before anything is allocated for it."""

from collections.abc import Sequence
from math import prod

from tvmbench.errors import InputError

MOST_ELEMENTS = 2**31 - 1  # kernels on a GPU, and several engines, index with 32-bit integers
MOST_AXES = 32


def check_size(what: str, shape: Sequence[int]) -> None:
    """`what` starts a sentence, like "The input 'x'"."""
    if len(shape) > MOST_AXES:
        raise InputError(f"{what} has {len(shape)} axes, and the limit is {MOST_AXES}.")
    if prod(shape) > MOST_ELEMENTS:
        raise InputError(
            f"{what} is {'x'.join(map(str, shape))}, and the limit for a tensor is "
            f"{MOST_ELEMENTS:,} elements. Use a smaller batch or input."
        )
