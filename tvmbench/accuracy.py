"""How outputs are compared with their reference, and how far they may be off."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_SMALLEST_GRADIENT = 1e-2  # of the average one


@dataclass(frozen=True)
class Limits:
    network: float  # ours
    kernel: float  # ours, for one kernel
    baseline: float  # other engines', which may trade accuracy for speed
    rounding: float = 2e-3  # the most that rounding explains, and so exacter kernels may cure

    @property
    def comfortable(self) -> float:
        """On the sample input, which leaves room for other inputs."""
        return self.network / 2


def limits(precision: str) -> Limits:
    return Limits(2e-2, 1e-3, 5e-2) if precision == "float16" else Limits(1e-4, 3e-5, 1e-2)


@dataclass(frozen=True)
class GradientLimits(Limits):
    @property
    def comfortable(self) -> float:
        """A training step sees no other input than its sample."""
        return self.network


def gradient_limits(own_error: float) -> Limits:
    """For a training step in float32, given the framework's own error against float64."""
    usual = limits("float32")
    ours, theirs = (max(least, 3 * own_error) for least in (1e-3, usual.baseline))
    return GradientLimits(ours, usual.kernel, theirs, rounding=100 * ours)


def gradient_error(outputs: Sequence[np.ndarray], references: Sequence[np.ndarray]) -> float:
    """`relative_error` for a loss and its gradients.

    Some gradients are zero but for rounding, as a bias's is before a batch norm. So none counts as
    smaller than a fraction of the average.
    """
    if len(outputs) != len(references):
        return np.inf
    least = _SMALLEST_GRADIENT * float(np.mean([np.linalg.norm(g) for g in references[1:]]))
    gradients = zip(outputs[1:], references[1:], strict=True)
    return max(_error(outputs[0], references[0]), *(_error(*pair, least) for pair in gradients))


def relative_error(outputs: Sequence[np.ndarray], references: Sequence[np.ndarray]) -> float:
    """The worst output's relative L2 error; infinite where counts, shapes or NaNs disagree."""
    if len(outputs) != len(references):
        return np.inf
    return max(_error(*pair) for pair in zip(outputs, references, strict=True))


def _error(output: np.ndarray, reference: np.ndarray, least: float = 0.0) -> float:
    if output.shape != reference.shape:
        return np.inf
    output, reference = output.astype(np.float64), reference.astype(np.float64)
    finite = np.isfinite(reference)
    if not np.array_equal(output[~finite], reference[~finite], equal_nan=True):
        return np.inf
    difference = np.linalg.norm(output[finite] - reference[finite])
    error = float(difference / (max(float(np.linalg.norm(reference[finite])), least) or 1.0))
    return error if np.isfinite(error) else np.inf


def explain(error: float, limit: float) -> str:
    if np.isfinite(error):
        return f"outputs differ from the source's by {error:.1e}, and the limit is {limit:.0e}"
    return "outputs differ from the source's in shape, or in being finite"
