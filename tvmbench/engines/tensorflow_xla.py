"""TensorFlow with the whole function compiled by XLA."""

from dataclasses import replace

from tvmbench.engines.engine import Job
from tvmbench.engines.tensorflow import TensorFlow


def load(job: Job) -> TensorFlow:
    return TensorFlow(replace(job, xla=True))
