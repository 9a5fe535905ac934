"""Our compiled training step."""

from importlib import metadata

from tvmbench.engines.engine import Job
from tvmbench.runtime import executor
from tvmbench.training.routines.loss import cross_entropy


class Tvm:
    description = metadata.version("apache-tvm")

    def __init__(self, job: Job) -> None:
        assert job.compiled is not None
        self._loaded = executor.load(job.compiled)
        self._limit = job.network.limits(job.precision).network
        self.run, self.evaluate = self._loaded.run, self._loaded.evaluate
        # The loss ends the forward pass, and each parameter's update is one of the last steps.
        symbols = [step.symbol for step in job.compiled.plan().steps]
        self._forward = symbols.index(f"generic_{cross_entropy.__name__}") + 1
        self._updates = len(job.network.signature.outputs) - 1

    def check(self) -> tuple[float, float]:
        return self._loaded.error(), self._limit

    def phases(self) -> tuple[float, float]:
        times = self._loaded.time_steps()
        return sum(times[: self._forward]), sum(times[self._forward : -self._updates])


load = Tvm
