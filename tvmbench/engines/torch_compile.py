"""`torch.compile` with Inductor, set up as PyTorch recommends for inference."""

import os
import shutil

import torch

from tvmbench import cache
from tvmbench.engines.engine import Job, UnavailableError
from tvmbench.engines.torch import Torch


class TorchCompile(Torch):
    def __init__(self, job: Job) -> None:
        if job.network.origin and job.network.origin.kind == "torchscript":
            raise UnavailableError("it cannot compile TorchScript")
        if not shutil.which(os.environ.get("CXX", "g++")):
            raise UnavailableError("it needs a C++ compiler: apt install g++")
        os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(cache.cache_folder() / "inductor"))
        super().__init__(job)
        self.description = self.description.replace(", eager", "") + ", Inductor, frozen"
        # Freezing makes the weights constants, which it then folds, packs and lays out itself.
        torch._inductor.config.freezing = True
        self._call = torch.compile(
            self._call, dynamic=False, mode="reduce-overhead" if self._on_gpu else None
        )
        self._forward = self._compiled

    def settle(self) -> None:
        """Inductor has picked its own memory formats."""

    def _compiled(self) -> object:
        with torch.no_grad():
            return self._call(*self._inputs)


load = TorchCompile
