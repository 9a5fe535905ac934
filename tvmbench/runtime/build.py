"""A compiled network that is not loaded yet, and so can be sent to another process."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tvmbench.devices.cpu import Cpu
from tvmbench.frontends.network import Network
from tvmbench.kernels.binary import Binary
from tvmbench.kernels.template import Schedule
from tvmbench.workloads import Kernel


@dataclass(frozen=True)
class Build:
    network: Network
    folder: Path  # the lowered program's
    cpu: Cpu
    kernels: Mapping[Kernel, tuple[Schedule, Binary]]
