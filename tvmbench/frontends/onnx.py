"""Reads ONNX files, and brings every front end's model into one normal form."""

import tempfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
from google.protobuf.message import DecodeError
from onnx_ir.passes import common as passes

from tvmbench.errors import InputError
from tvmbench.frontends.network import (
    MODEL_FILE,
    Shapes,
    Signature,
    TensorSpec,
    random_inputs,
    save_sample,
)
from tvmbench.frontends.onnx_inputs import bind_inputs
from tvmbench.frontends.unsupported import refuse

_OLDEST_OPSET = 17  # TVM's importer mistakes the older forms of several operators
_EXACT_POOLS_OPSET = 22  # before it, shape inference counts windows that runtimes leave out
_RUNTIME_DOMAINS = ("com.microsoft",)  # operators that ONNX Runtime adds to the standard's


def data_files(path: Path) -> list[str]:
    """The files beside the model that hold its weights."""
    tensors = (value.const_value for value in _read(path).graph.initializers.values())
    names = sorted({str(t.location) for t in tensors if isinstance(t, ir.ExternalTensor)})
    for name in map(PurePosixPath, names):
        if name.is_absolute() or ".." in name.parts:
            raise InputError(f"{path.name} keeps its weights outside its own folder, in {name}.")
    return names


def convert(path: Path, shapes: Shapes, folder: Path) -> None:
    """Import a user's file. ONNX Runtime, with no optimisation, gives the reference outputs."""
    model = _read(path)
    passes.RemoveInitializersFromInputsPass()(model)
    model.ir_version = max(model.ir_version, 7)  # before 4, weights had to be inputs as well
    if model.functions:
        passes.InlinePass()(model)
    refuse(node for node in model.graph.all_nodes() if not _is_known(node))
    specs, batch, notes = bind_inputs(model.graph, shapes)
    try:
        inputs, outputs = _sample(model, specs, folder)
    except OSError:
        raise
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise InputError(f"ONNX Runtime cannot run {path.name}: {error}") from None

    results = []
    for value, output in zip(model.graph.outputs, outputs, strict=True):
        if not isinstance(output, np.ndarray) or output.dtype.kind not in "fiub":
            raise InputError(f"The output {value.name!r} is not a tensor of numbers.")
        results.append(TensorSpec(str(value.name), output.shape, output.dtype.name))
    normalise(model, folder)
    signature = Signature(inputs=specs, outputs=tuple(results), batch=batch, notes=notes)
    save_sample(folder, signature, inputs, outputs)


def normalise(model: ir.Model, folder: Path) -> None:
    """Save the model with a current opset, constants and batch norms folded, and every shape."""
    opset = _EXACT_POOLS_OPSET if any(map(_may_drop_a_window, model.graph)) else _OLDEST_OPSET
    if model.opset_imports.get("", opset) < opset:
        model = _upgrade(model, opset)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        folded = Path(scratch, "folded.onnx")
        _session(_save(model, Path(scratch)), "ORT_ENABLE_BASIC", save_to=folded)
        model = ir.load(folded)
        passes.RemoveUnusedOpsetsPass()(model)
        passes.ShapeInferencePass(strict_mode=False, check_type=False)(model)
        _save(model, folder)


def _read(path: Path) -> ir.Model:
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        proto = onnx.ModelProto()
    if not (proto.graph.output and proto.opset_import):
        raise InputError(
            f"{path} is not an ONNX model, or is cut short.\n"
            "Export one with torch.onnx.export, or pass a name from `tvmbench networks`."
        )
    model = ir.serde.deserialize_model(proto)
    ir.external_data.set_base_dir(model.graph, path.parent)
    return model


def _sample(
    model: ir.Model, specs: Sequence[TensorSpec], folder: Path
) -> tuple[list[np.ndarray], list[Any]]:
    """Random inputs, and the model's outputs for them."""

    def run(inputs: list[np.ndarray]) -> tuple[list[np.ndarray], list[Any]]:
        return inputs, session.run(None, {s.name: x for s, x in zip(specs, inputs, strict=True)})

    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        session = _session(_save(model, Path(scratch)), "ORT_DISABLE_ALL")
        inputs, outputs = run(random_inputs(specs))
        # A logarithm or a root wants positive numbers, and NaNs would leave nothing to check.
        if any(isinstance(y, np.ndarray) and (y != y).any() for y in outputs):
            return run([np.asarray(abs(x)) for x in inputs])
    return inputs, outputs


def _is_known(node: ir.Node) -> bool:
    return node.domain in _RUNTIME_DOMAINS or onnx.defs.has(node.op_type, node.domain)


def _may_drop_a_window(node: ir.Node) -> bool:
    """Whether this is a pool whose last window could start in the padding, and so be left out."""
    if not node.attributes.get_int("ceil_mode"):
        return False
    kernel, strides, pads = (
        node.attributes.get_ints(n, ()) for n in ("kernel_shape", "strides", "pads")
    )
    return max(pads, default=0) + max(strides, default=1) > min(kernel)


def _upgrade(model: ir.Model, opset: int) -> ir.Model:
    ir.external_data.load_to_model(model)
    try:
        proto = onnx.version_converter.convert_version(ir.to_proto(model), opset)
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        raise InputError(f"Cannot bring the model to opset {opset}: {error}") from None
    return ir.serde.deserialize_model(proto)


def _save(model: ir.Model, folder: Path) -> Path:
    ir.save(model, folder / MODEL_FILE, external_data="weights.bin", size_threshold_bytes=1024)
    return folder / MODEL_FILE


def _session(path: Path, level: str, save_to: Path | None = None) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.add_session_config_entry("session.disable_prepacking", "1")
    if save_to:
        options.optimized_model_filepath = str(save_to)
        setting = "session.optimized_model_external_initializers_file_name"
        options.add_session_config_entry(setting, "folded.bin")
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
