"""A kernel of nothing but independent multiply-adds, which shows a device's arithmetic limit."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

from tvmbench.devices.cpu import Cpu
from tvmbench.devices.device import Device
from tvmbench.devices.gpu import MOST_THREADS
from tvmbench.kernels.template import Cost, Template
from tvmbench.workloads import Kernel, Scale

_CHAINS = 12  # enough to hide the latency, and few enough for 16 registers
_BLOCKS_EACH = 8  # of a GPU's unit


@dataclass(frozen=True)
class Peak(Template):
    """It is in no catalogue, and its results mean nothing."""

    template = "peak"

    steps: int = 20_000

    @classmethod
    def space(cls, work: Any, device: Device) -> Iterator[Self]:
        return iter(())

    def cost(self, work: Any, device: Device) -> Cost:
        return Cost(self.steps * _CHAINS)

    def kernel(self, device: Device) -> Kernel:
        """One whose operands have a value for each lane."""
        if isinstance(device, Cpu):
            return Kernel(Scale(rows=device.threads, channels=device.lanes))
        threads = min(device.max_threads, MOST_THREADS)
        return Kernel(Scale(rows=_BLOCKS_EACH * device.units, channels=threads))

    def total(self, device: Device) -> int:
        return 2 * self.steps * _CHAINS * self.kernel(device).operand_sizes[0]

    def emit(self, code: Any, kernel: Kernel, device: Device) -> None:
        rows, lanes = kernel.work.output_shape
        if isinstance(device, Cpu):
            for thread in code.threads(rows):
                factor = code.let(code.inputs[0].load(thread * lanes, lanes))
                sums = [code.register(lanes) for _ in range(_CHAINS)]
                code.output.store(thread * lanes, self._multiply(code, factor, sums))
            return
        launches, code = code, code.add("peak", rows, lanes)
        index, sums = code.block * lanes + code.thread, [code.register() for _ in range(_CHAINS)]
        total = self._multiply(code, code.operand(0, "float32", 1).load(index), sums)
        code.operand(launches.output, "float32", 1).store(index, total)

    def _multiply(self, code: Any, factor: Any, sums: list[Any]) -> Any:
        for start, register in enumerate(sums):
            register.value = code.constant(start, code.lanes(factor))
        for _ in code.loop(self.steps):
            for register in sums:
                register.value = register.value * factor + factor
        return sum((register.value for register in sums), factor)
