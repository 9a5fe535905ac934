"""What a toolchain's module provides. It imports TVM late, so that `require` answers quickly."""

from collections.abc import Mapping
from typing import Any, Protocol

from tvmbench.devices.gpu import Gpu


class Toolchain(Protocol):
    def require(self) -> None:
        """Raise an `InputError` that names what is missing, and the command that installs it."""

    def target(self, gpu: Gpu, limits: Mapping[str, int]) -> dict[str, object]:
        """Teach TVM what it needs to build for the device, and return TVM's description of it."""

    def finish(self, module: Any, gpu: Gpu) -> tuple[bytes, int | None]:
        """From TVM's module of one function: what the driver loads, and the bytes that spill."""
