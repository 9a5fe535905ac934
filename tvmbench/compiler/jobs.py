"""What a build worker can be asked to do."""

from tvmbench.graph.lower import lower
from tvmbench.kernels.build import build

__all__ = ["build", "lower"]
