"""What a build worker can be asked to do."""

from tvmbench.graph.lower import lower
from tvmbench.kernels.build import build
from tvmbench.runtime import executor
from tvmbench.runtime.build import Build
from tvmbench.training.lowering.joint import lower_step

__all__ = ["build", "error", "lower", "lower_step"]


def error(network: Build) -> float:
    return executor.load(network).error()
