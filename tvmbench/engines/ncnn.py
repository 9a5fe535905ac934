"""ncnn on the CPU or on Vulkan, from the ONNX model by way of pnnx."""

import re
import subprocess
import tempfile
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import ncnn
import numpy as np

from tvmbench import cache
from tvmbench.devices.gpu import Gpu
from tvmbench.engines.engine import WITH_COPIES, Engine, Job, UnavailableError
from tvmbench.errors import WorkerError, install_extra
from tvmbench.frontends.network import MODEL_FILE, Network

_PARAM, _WEIGHTS, _EXAMPLE = _FILES = "model.ncnn.param", "model.ncnn.bin", "model_ncnn.py"


class Ncnn(Engine):
    description = ncnn.__version__

    def __init__(self, job: Job) -> None:
        network, self._net = job.network, ncnn.Net()
        options, half = self._net.opt, job.precision == "float16"
        options.num_threads = job.device.threads
        # Left alone, it takes float16 wherever the device has it.
        options.use_fp16_packed = options.use_fp16_storage = options.use_fp16_arithmetic = half
        if isinstance(job.device, Gpu):
            options.use_vulkan_compute, self.note = True, WITH_COPIES
            self._net.set_vulkan_device(_vulkan_index(job.device))
        folder = _converted(network)
        if self._net.load_param(str(folder / _PARAM)) or self._net.load_model(
            str(folder / _WEIGHTS)
        ):
            raise WorkerError("ncnn lacks a layer of the model that pnnx made.")
        # Only pnnx's example says which axis of each input and output it took for the batch.
        example = (folder / _EXAMPLE).read_text()
        found = re.findall(r"\b((?:in|out)\d+)\.numpy\(.*batch_index=(\d+)", example)
        self._axes = {name: {"batch_index": int(axis)} for name, axis in found}
        self._outputs = {f"out{i}": spec for i, spec in enumerate(network.signature.outputs)}
        self.set_inputs(network.sample_inputs())

    def set_inputs(self, arrays: Sequence[np.ndarray]) -> None:
        self._inputs = {}
        for number, array in enumerate(arrays):
            values = np.ascontiguousarray(
                array, np.float32 if array.dtype.kind == "f" else np.int32
            )
            name = f"in{number}"
            self._inputs[name] = ncnn.Mat(values, **self._axes.get(name, {})).clone()

    def run(self) -> None:
        self._results: list[tuple[int, Any]] = []
        with self._net.create_extractor() as extractor:
            for name, value in self._inputs.items():
                extractor.input(name, value)
            self._results = [extractor.extract(name) for name in self._outputs]

    def outputs(self) -> list[np.ndarray]:
        arrays = []
        for (name, spec), (status, result) in zip(
            self._outputs.items(), self._results, strict=True
        ):
            if status:
                raise WorkerError(f"ncnn cannot compute {spec.name}: error {status}.")
            array = np.array(result.numpy(**self._axes.get(name, {})))
            # It has no scalars, and drops some axes of length 1.
            same = array.squeeze().shape == tuple(axis for axis in spec.shape if axis != 1)
            arrays.append(array.reshape(spec.shape) if same else array)
        return arrays


def _vulkan_index(gpu: Gpu) -> int:
    names = [ncnn.get_gpu_info(index).device_name() for index in range(ncnn.get_gpu_count())]
    if not (alike := [index for index, name in enumerate(names) if name.startswith(gpu.name)]):
        raise UnavailableError(f"it does not find the {gpu.name}")
    return gpu.index if gpu.index in alike else alike[0]


def _converted(network: Network) -> Path:
    try:
        pnnx = metadata.distribution("pnnx")  # importing it would load PyTorch
    except metadata.PackageNotFoundError:
        raise UnavailableError(f"pnnx is not installed: {install_extra('ncnn')}") from None

    def convert(folder: Path) -> None:
        import onnx

        with tempfile.TemporaryDirectory(dir=folder) as scratch:  # it writes beside its input
            # It reads external weights wrongly, and says nothing.
            onnx.save(onnx.load(network.onnx_path), Path(scratch, MODEL_FILE))
            command = [str(pnnx.locate_file("pnnx/pnnx")), MODEL_FILE, "fp16=0"]
            done = subprocess.run(command, cwd=scratch, capture_output=True, errors="replace")
            if done.returncode or not all(Path(scratch, name).exists() for name in _FILES):
                last_words = done.stderr.strip().rpartition("\n")[2][:200]
                raise WorkerError(f"pnnx cannot convert the model: {last_words}")
            for name in _FILES:
                Path(scratch, name).rename(folder / name)

    key = cache.key(network.folder.name, pnnx.version, cache.code_version("engines/ncnn.py"))
    return cache.entry("ncnn", key, convert)


load = Ncnn
