"""How a framework's loss and gradients are judged. Each function gives an error and its limit."""

from collections.abc import Sequence

import numpy as np

from tvmbench import accuracy
from tvmbench.engines.engine import Job

MOST_RESCALINGS = 24  # halvings of the loss's scale, until no gradient overflows in float16


def against_source(outputs: Sequence[np.ndarray], job: Job) -> tuple[float, float]:
    if job.precision == "float16" or job.variant.tf32:
        return by_size(outputs, job.network.reference_outputs())
    return job.network.error(outputs), job.network.limits(job.precision).baseline


def by_size(outputs: Sequence[np.ndarray], references: Sequence[np.ndarray]) -> tuple[float, float]:
    """The loss, and the gradients' norms.

    With ten bits of mantissa so many units land on the other side of a ReLU's kink that a right
    gradient's direction is off by a fifth.
    """
    sizes = (
        [loss, np.array([np.linalg.norm(gradient) for gradient in gradients])]
        for loss, *gradients in (outputs, references)
    )
    return accuracy.relative_error(*sizes), accuracy.limits("float16").baseline
