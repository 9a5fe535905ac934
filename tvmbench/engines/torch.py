"""PyTorch in eager mode, in whichever memory format is faster for the network."""

import timeit
from typing import Any

import numpy as np
import torch

from tvmbench.engines.engine import Job
from tvmbench.frontends.torch import build

_FORMATS = {"channels-first": torch.contiguous_format, "channels-last": torch.channels_last}


class Torch:
    def __init__(self, job: Job) -> None:
        assert job.network.manifest is not None
        self._module = build(job.network.manifest)
        self._inputs = [torch.from_numpy(array) for array in job.network.sample_inputs()]
        torch.set_num_threads(job.threads)
        fastest = min(_FORMATS, key=self._time_format)
        self._use_format(fastest)
        self.description = f"{torch.__version__}, eager, {fastest}"

    def run(self) -> Any:
        with torch.inference_mode():
            return self._module(*self._inputs)

    def outputs(self) -> list[np.ndarray]:
        return [self.run().numpy()]

    def _use_format(self, name: str) -> None:
        self._module.to(memory_format=_FORMATS[name])
        self._inputs = [x.contiguous(memory_format=_FORMATS[name]) for x in self._inputs]

    def _time_format(self, name: str) -> float:
        self._use_format(name)
        return min(timeit.repeat(self.run, number=1, repeat=5))


load = Torch
