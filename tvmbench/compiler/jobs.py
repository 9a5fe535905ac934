"""What a build worker can be asked to do. Most only `build`, so the rest is imported late."""

from pathlib import Path

from tvmbench.devices.device import Device
from tvmbench.frontends.network import Network
from tvmbench.kernels.build import build
from tvmbench.runtime import executor
from tvmbench.runtime.build import Build
from tvmbench.workers import importing

__all__ = ["build", "error", "lower"]


def lower(network: Network, device: Device, dtype: str, folder: Path) -> None:
    with importing.quickly():
        from tvmbench.graph.lower import lower as lower_inference
        from tvmbench.training.lowering.joint import lower_step
    (lower_step if network.signature.training else lower_inference)(network, device, dtype, folder)


def error(network: Build) -> float:
    return executor.load(network).error()
