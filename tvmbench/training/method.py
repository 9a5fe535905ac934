"""What every engine's training step has in common, whatever its framework."""

from collections.abc import Sequence

import numpy as np

from tvmbench.devices.cpu import Cpu
from tvmbench.devices.device import Device
from tvmbench.errors import InputError
from tvmbench.frontends.network import Training

_HIGHEST_RATE = 0.01
_FIRST_GAIN = 0.01  # of the loss


class UntrainableError(InputError):
    """A network or a device on which TVM cannot train. The frameworks still can."""


def require_trainable(training: Training, device: Device, dtype: str) -> None:
    if not isinstance(device, Cpu):
        raise UntrainableError("TVM's gradient kernels are for the CPU alone: use --target cpu")
    if dtype != "float32":
        raise UntrainableError("TVM trains in float32 alone")
    if training.obstacle:
        raise UntrainableError(training.obstacle)


def labels(rows: int, classes: int) -> np.ndarray:
    return np.random.default_rng(0).integers(classes, size=rows)


def learning_rate(loss: float, gradients: Sequence[np.ndarray]) -> float:
    """One that takes about 1% off the loss in the first step.

    A fixed rate would drive some networks to infinity, and let others learn their one batch so
    well that the gradients become denormal, and slow.
    """
    slope = sum(float(np.linalg.norm(gradient)) ** 2 for gradient in gradients)
    return float(f"{min(_HIGHEST_RATE, _FIRST_GAIN * loss / (slope or 1.0)):.1e}")


def filters_last(array: np.ndarray) -> np.ndarray:
    """A PyTorch parameter or its gradient as a step holds it: [*window][channel][filter]."""
    return np.moveaxis(array, (1, 0), (-2, -1)) if array.ndim > 1 else array
