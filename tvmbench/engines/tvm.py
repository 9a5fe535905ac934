"""Our compiled network."""

from collections.abc import Sequence
from importlib import metadata

import numpy as np
import tvm  # noqa: F401 (now, since no engine's loading time includes its import)

from tvmbench.engines.engine import Engine, Job
from tvmbench.runtime import executor


class Tvm(Engine):
    description = metadata.version("apache-tvm")

    def __init__(self, job: Job) -> None:
        assert job.compiled is not None
        self._loaded = executor.load(job.compiled)
        self.set_inputs(job.network.sample_inputs())

    def set_inputs(self, arrays: Sequence[np.ndarray]) -> None:
        self._loaded.set_inputs(arrays)

    def run(self) -> None:
        self._loaded.run()

    def outputs(self) -> list[np.ndarray]:
        return self._loaded.outputs()

    def evaluate(self, repeat: int) -> list[float]:
        return self._loaded.evaluate(repeat)


load = Tvm
