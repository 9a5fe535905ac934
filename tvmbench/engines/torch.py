"""PyTorch in eager mode or under CUDA graphs, in whichever memory format is faster."""

import time
import timeit
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from math import inf
from typing import Any

import numpy as np
import torch

from tvmbench.devices.gpu import Gpu
from tvmbench.engines.engine import Engine, Job, UnavailableError
from tvmbench.frontends.torch_sources import named_tensors, open_source

FORMATS = {"channels-first": torch.contiguous_format, "channels-last": torch.channels_last}
_FORMS = {"pt2": "as exported", "torchscript": "TorchScript"}
_RUNS_BEFORE_CAPTURE = 3  # cuDNN picks its algorithms in the first


class Torch(Engine):
    def __init__(self, job: Job) -> None:
        assert job.network.origin is not None
        origin, signature = job.network.origin, job.network.signature
        self._job, self._on_gpu = job, isinstance(job.device, Gpu)
        mode = use_gpu(job, job.device) if isinstance(job.device, Gpu) else "eager"
        self.description = ", ".join(
            filter(None, [torch.__version__, mode, _FORMS.get(origin.kind)])
        )
        opened, device = open_source(origin), "cuda" if self._on_gpu else "cpu"
        self._module, self._call = opened.module.to(device), opened.call
        self._inputs = [torch.from_numpy(x).to(device) for x in job.network.sample_inputs()]
        if job.precision != signature.precision:
            self._module.half()
            self._inputs = [x.half() if x.is_floating_point() else x for x in self._inputs]
        torch.set_num_threads(job.device.threads)
        self._forward: Callable[[], Any] = self._eager
        self._queue: Callable[[], AbstractContextManager[Any]] = nullcontext
        if self._on_gpu and job.streams > 1:  # on the default one, each would wait for the others
            torch.cuda.synchronize()
            self._queue = partial(torch.cuda.stream, torch.cuda.Stream())

    def set_inputs(self, arrays: Sequence[np.ndarray]) -> None:
        with self._queue():
            for tensor, array in zip(self._inputs, arrays, strict=True):
                tensor.copy_(torch.from_numpy(array))

    def run(self) -> None:
        with self._queue():
            self._result = self._forward()
            if self._on_gpu:
                torch.cuda.current_stream().synchronize()

    def outputs(self) -> list[np.ndarray]:
        results = named_tensors(self._result)
        names = (spec.name for spec in self._job.network.signature.outputs)
        named = (results[name if name in results else name.removesuffix("_out")] for name in names)
        return [tensor.to("cpu", copy=True).numpy() for tensor in named]

    def settle(self) -> None:
        fastest = min([*FORMATS] * 2, key=self._time_format)  # in turn, since machines drift
        self._use_format(fastest)
        self.description += f", {fastest}"

    def _eager(self) -> Any:
        with torch.inference_mode():
            return self._call(*self._inputs)

    def _use_format(self, name: str) -> None:
        with self._queue():
            self._module.to(memory_format=FORMATS[name])
            self._inputs = [
                x.contiguous(memory_format=FORMATS[name]) if x.ndim == 4 else x
                for x in self._inputs
            ]
            if self._job.variant.graphs:
                self._forward = _captured(self._eager)

    def _time_format(self, name: str) -> float:
        # On a busy machine the wall clock would pick by luck. This thread works throughout a call.
        clock = time.perf_counter if self._on_gpu else time.thread_time
        try:
            self._use_format(name)
            return min(timeit.repeat(self.run, timer=clock, number=1, repeat=3))
        except RuntimeError:  # a model that views its tensors in one order only
            return inf


def use_gpu(job: Job, gpu: Gpu) -> str:
    """Have cuDNN, or MIOpen, pick its fastest algorithms there. This returns its name."""
    maker = "hip" if gpu.target == "rocm" else "cuda"
    if not (getattr(torch.version, maker) and torch.cuda.is_available()):
        raise UnavailableError(f"PyTorch {torch.__version__} cannot use this {gpu.target} device")
    torch.cuda.set_device(gpu.index)
    torch.backends.cudnn.benchmark = True
    precision = "tf32" if job.variant.tf32 else "ieee"  # convolutions would default to TF32
    for part in (torch.backends.cudnn.conv, torch.backends.cudnn.rnn, torch.backends.cuda.matmul):
        part.fp32_precision = precision
    return f"cuDNN {torch.backends.cudnn.version()}" if maker == "cuda" else "MIOpen"


def _captured(forward: Callable[[], Any]) -> Callable[[], Any]:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(_RUNS_BEFORE_CAPTURE):
            forward()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = forward()

    def replay() -> Any:
        graph.replay()
        return result

    return replay


load = Torch
