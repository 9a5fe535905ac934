"""The network in float16, for the engines that take their precision from the ONNX model."""

from pathlib import Path

import onnx

from tvmbench import cache
from tvmbench.engines.engine import Job


def onnx_path(job: Job) -> Path:
    """Its inputs and outputs keep their types, as TVM's do."""
    network = job.network
    if job.precision == network.signature.precision:
        return network.onnx_path

    def convert(folder: Path) -> None:
        from onnxruntime.transformers.float16 import convert_float_to_float16
        from onnxruntime.transformers.onnx_model import OnnxModel

        model = convert_float_to_float16(onnx.load(network.onnx_path), keep_io_types=True)
        OnnxModel.graph_topological_sort(model.graph)  # the casts come last, and TensorRT minds
        onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="weights.bin")

    key = cache.key(network.folder.name, cache.code_version("engines/half.py"))
    return cache.entry("float16", key, convert) / "model.onnx"
