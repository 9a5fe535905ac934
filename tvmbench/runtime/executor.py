"""A loaded network, on any device."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from tvmbench import accuracy
from tvmbench.devices.cpu import Cpu
from tvmbench.errors import InputError, WrongOutputError
from tvmbench.graph.program import Place
from tvmbench.runtime.plan import Loadable


class Executor(ABC):
    """One network with its own activations. One thread may use it at a time."""

    def __init__(self, source: Loadable) -> None:
        self._network, self._plan = source.network, source.plan()

    @abstractmethod
    def set_inputs(self, arrays: Sequence[np.ndarray]) -> None:
        """Use arrays of the signature's shapes and dtypes."""

    @abstractmethod
    def run(self) -> None:
        """One inference, finished when this returns."""

    @abstractmethod
    def evaluate(self, repeat: int) -> list[float]:
        """Milliseconds from TVM's `time_evaluator`, one run for each sample."""

    @abstractmethod
    def time_steps(self) -> list[float]:
        """Run step by step, and return the milliseconds of each."""

    @abstractmethod
    def _read(self, place: Place) -> np.ndarray: ...

    def outputs(self) -> list[np.ndarray]:
        """Copies of the last run's results."""
        specs, places = self._network.signature.outputs, self._plan.outputs
        for place, message in zip(places[len(specs) :], self._plan.guards, strict=True):
            if self._read(place).any():
                raise InputError(message)
        return [
            np.array(self._read(place).view(np.dtype(spec.dtype)).reshape(spec.shape))
            for place, spec in zip(places, specs, strict=False)
        ]

    def error(self) -> float:
        """Run on the sample inputs, which stay in place, and compare with the source's outputs."""
        self.set_inputs(self._network.sample_inputs())
        self.run()
        return self._network.error(self.outputs())

    def verify(self) -> None:
        require_right(self._network.name, self.error(), self._network.limits(self._plan.precision))


def require_right(name: str, error: float, limits: accuracy.Limits) -> None:
    if error > (limit := limits.network):
        raise WrongOutputError(f"{name}'s {accuracy.explain(error, limit)}.")


def load(source: Loadable) -> Executor:
    """Only the CPU's and CUDA's executors import TVM."""
    if isinstance(source.device, Cpu):
        from tvmbench.runtime.cpu import CpuExecutor

        return CpuExecutor(source)
    from tvmbench.runtime.gpu import GpuExecutor

    return GpuExecutor(source, source.device)
