"""Trains in eager PyTorch, in whichever memory format is faster."""

import time
from math import inf
from typing import Any

import torch

from tvmbench.devices.gpu import Gpu
from tvmbench.engines.engine import Job
from tvmbench.engines.torch import FORMATS, use_gpu
from tvmbench.frontends.torch_sources import open_source
from tvmbench.training.engines import checks
from tvmbench.training.objective import Objective


class Torch:
    def __init__(self, job: Job) -> None:
        network, on_gpu = job.network, isinstance(job.device, Gpu)
        assert network.origin and network.signature.training
        mode = use_gpu(job, job.device) if isinstance(job.device, Gpu) else "eager"
        torch.set_num_threads(job.device.threads)
        self._job, self._training = job, network.signature.training
        self._device, self._mixed = "cuda" if on_gpu else "cpu", job.precision == "float16"
        self._objective = Objective(open_source(network.origin), self._training.logits)
        self._module = self._objective.module.to(self._device)
        self._inputs = [torch.from_numpy(x).to(self._device) for x in network.sample_inputs()]
        self._scaler = torch.amp.GradScaler(self._device, enabled=self._mixed)

        has_images = any(parameter.ndim == 4 for parameter in self._module.parameters())
        fastest = min(FORMATS, key=self._time_format) if has_images else None
        if fastest:
            self._use_format(fastest)
        self._optimiser = torch.optim.SGD(self._module.parameters(), self._training.learning_rate)
        parts = torch.__version__, mode, "autocast" * self._mixed, fastest
        self.description = ", ".join(filter(None, parts))

    def check(self) -> tuple[float, float]:
        """In float16, the first steps overflow and are skipped until the loss's scale suits."""
        for _ in range(checks.MOST_RESCALINGS):
            scale, loss = self._scaler.get_scale(), self._forward()
            self._backward(loss)
            self._update()
            if self._scaler.get_scale() >= scale:
                break
        outputs = [loss.detach().cpu().numpy(), *self._objective.gradients().values()]
        return checks.against_source(outputs, self._job)

    def run(self) -> None:
        self._backward(self._forward())
        self._update()
        self._clock()

    def phases(self) -> tuple[float, float]:
        times = self._passes()
        self._update()
        return times

    def _passes(self) -> tuple[float, float]:
        start = self._clock()
        loss = self._forward()
        middle = self._clock()
        self._backward(loss)
        return middle - start, self._clock() - middle

    def _forward(self) -> Any:
        self._module.zero_grad()
        with torch.autocast(self._device, torch.float16, enabled=self._mixed):
            return self._objective.loss(self._inputs)

    def _backward(self, loss: Any) -> None:
        self._scaler.scale(loss).backward()

    def _update(self) -> None:
        self._scaler.step(self._optimiser)
        self._scaler.update()

    def _clock(self) -> float:
        """Milliseconds, once the device has finished."""
        if self._device == "cuda":
            torch.cuda.synchronize()
        return 1e3 * time.perf_counter()

    def _use_format(self, name: str) -> None:
        self._module.zero_grad()
        self._module.to(memory_format=FORMATS[name])
        self._inputs = [
            x.contiguous(memory_format=FORMATS[name]) if x.ndim == 4 else x for x in self._inputs
        ]

    def _time_format(self, name: str) -> float:
        """This leaves the weights as they are, for the check."""
        try:
            self._use_format(name)
            return min(sum(self._passes()) for _ in range(3))
        except RuntimeError:  # a model that views its tensors in one order only
            return inf


load = Torch
