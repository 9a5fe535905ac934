"""The schedules that come from no template: MetaSchedule's, and the generic one."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tvmbench.kernels.template import Schedule
from tvmbench.workloads import BatchMatmul, Conv, Dense, Fused, Workload

_KNOB = re.compile(r"(\d{1,3})\.(\d)")
_LARGEST_DECISION = 1 << 31


@dataclass(frozen=True)
class Generic(Schedule):
    """What a kernel with no template gets until it is tuned."""

    template = "generic"


@dataclass(frozen=True)
class Trace(Schedule):
    """A point in a search space that MetaSchedule generates.

    Only the decisions are kept, and a checksum of the instructions that they belong to. Those are
    generated again for each replay, because they can carry code, and logs must not.
    """

    template = "ansor"

    sketch: int
    decisions: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, work: Workload, knobs: Mapping[str, int]) -> Self | None:
        """Whether the decisions are legal shows only in a replay."""
        decisions: dict[int, list[int]] = defaultdict(list)
        for name, value in sorted(knobs.items()):
            if (match := _KNOB.fullmatch(name)) and abs(value) < _LARGEST_DECISION:
                decisions[int(match[1])].append(value)
        found = cls(knobs.get("sketch", 0), tuple(tuple(decisions[n]) for n in sorted(decisions)))
        return found if has_definition(work) and found.knobs == knobs else None

    @property
    def knobs(self) -> dict[str, int]:
        numbered = enumerate(self.decisions)
        values = {f"{n}.{i}": value for n, each in numbered for i, value in enumerate(each)}
        return {"sketch": self.sketch, **values}

    def pack(
        self, work: Any, device: Any, constants: Sequence[np.ndarray], /
    ) -> Iterator[np.ndarray]:
        if constants:
            conv, (weights, bias) = as_conv(work), constants
            panels = weights.reshape(-1, panel(conv), *conv.constant_shapes[0][1:])
            yield from (panels.transpose(0, 3, 4, 2, 1), bias)

    def __str__(self) -> str:
        return " ".join([self.template, *("x".join(map(str, each)) for each in self.decisions)])


def has_definition(work: Workload) -> bool:
    return isinstance(work, Conv | Dense | BatchMatmul | Fused)


def as_conv(work: Conv | Dense) -> Conv:
    if isinstance(work, Conv):
        return work
    sizes = {"height": work.rows, "channels": work.depth, "filters": work.columns}
    return Conv(batch=1, width=1, dtype=work.dtype, **sizes)  # type: ignore[arg-type]


def panel(conv: Conv) -> int:
    """How many filters lie side by side in the packed weights."""
    filters = conv.filters if conv.is_depthwise else conv.filters // conv.groups
    return next((size for size in (64, 32, 16, 8) if filters % size == 0), filters)
