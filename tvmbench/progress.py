"""What long-running work reports to whoever is waiting."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Stage:
    """What is being done now."""

    text: str


@dataclass(frozen=True)
class Note:
    """Something worth knowing after the work is over."""

    text: str


@dataclass(frozen=True)
class KernelStatus:
    name: str
    uses: int
    trials: int
    first_ms: float | None
    best_ms: float | None
    template: str


@dataclass(frozen=True)
class TuningStatus:
    network: str
    kernels: tuple[KernelStatus, ...]  # the costliest first
    trials: int
    before_ms: float
    estimate_ms: float  # `before_ms`, scaled by what the kernels have gained
    seconds_left: float | None


Event = Stage | Note | TuningStatus
Progress = Callable[[Event], None]


def silent(event: Event) -> None:
    """Report nothing."""
