"""Reads ONNX files, and brings every front end's model into one normal form."""

import tempfile
from collections.abc import Mapping, Sequence
from itertools import count
from math import inf
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
from google.protobuf.message import DecodeError
from onnx.external_data_helper import _get_all_tensors
from onnx_ir.passes import common as passes

from tvmbench.errors import InputError, gist
from tvmbench.frontends import inputs, onnx_inputs
from tvmbench.frontends.inputs import Bound
from tvmbench.frontends.network import (
    MODEL_FILE,
    Shapes,
    Signature,
    TensorSpec,
    save_sample,
)
from tvmbench.frontends.origin import Origin, weights_folder
from tvmbench.frontends.sizes import check_size
from tvmbench.frontends.unsupported import refuse

_OLDEST_OPSET = 17  # TVM's importer mistakes the older forms of several operators
_EXACT_POOLS_OPSET = 22  # before it, shape inference counts windows that runtimes leave out
_RUNTIME_DOMAINS = ("com.microsoft",)  # operators that ONNX Runtime adds to the standard's


def data_files(path: Path) -> list[str]:
    """The files beside the model that hold its weights."""
    return sorted({str(entry.value) for entry in _locations(_parse(path))})


class Importer:
    """Imports a user's file. ONNX Runtime, with no optimisation, gives the reference outputs."""

    def __init__(self, origin: Origin, shapes: Shapes) -> None:
        assert origin.path is not None
        self._path, self._shapes = origin.path, shapes

    def convert(self, folder: Path) -> None:
        model = _read(self._path)
        passes.RemoveInitializersFromInputsPass()(model)
        model.ir_version = max(model.ir_version, 7)  # before 4, weights had to be inputs as well
        if self._shapes.outputs:
            _pick_outputs(model, self._shapes)
        _refuse_unknown(model)
        bound = inputs.bind(list(map(onnx_inputs.declared, model.graph.inputs)), self._shapes)
        onnx_inputs.fix_shapes(model.graph, bound.specs)
        _check_sizes(model.graph)
        try:
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                # ONNX's own tools may crash on a model that this refuses. It runs last, once
                # inference and folding have shown the size of all that it will allocate.
                session = _session(_save(model, Path(scratch)), "ORT_DISABLE_ALL")
                _infer_shapes(inferred := model.clone())
                bound = bound.with_tables(onnx_inputs.table_sizes(inferred.graph))
                normalise(model, folder)
                sample, results = _sample(session, bound)
        except (OSError, InputError):
            raise
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise InputError(f"ONNX Runtime cannot run {self._path.name}: {error}") from None
        names = [str(value.name) for value in model.graph.outputs]
        _describe(bound, sample, list(zip(names, results, strict=True)), folder)


def save_network(
    model: ir.Model,
    bound: Bound,
    sample: Sequence[np.ndarray],
    outputs: Mapping[str, np.ndarray],
    folder: Path,
) -> None:
    """Finish another front end's export. The graph takes the names that the user knows."""
    _refuse_unknown(model)
    graph, input_names = model.graph, [spec.name for spec in bound.specs]
    names = [f"{name}_out" if name in input_names else name for name in outputs]
    for value in (*graph.initializers.values(), *(v for node in graph for v in node.outputs)):
        if value.name in (*input_names, *names):
            value.name = f"{value.name}:inner"
    for value, name in zip(graph.inputs, input_names, strict=True):
        value.name = name
    for position, name in enumerate(names):
        old = graph.outputs[position]
        graph.outputs[position] = ir.Value(name=name, type=old.type)
        graph.append(ir.node("Identity", [old], outputs=[graph.outputs[position]]))
    normalise(model, folder)
    _describe(bound, sample, list(zip(names, outputs.values(), strict=True)), folder)


def _describe(
    bound: Bound, sample: Sequence[np.ndarray], outputs: Sequence[tuple[str, Any]], folder: Path
) -> None:
    for name, output in outputs:
        if not isinstance(output, np.ndarray) or output.dtype.kind not in "fiub":
            raise InputError(f"The output {name!r} is not a tensor of numbers.")
    specs = tuple(TensorSpec(name, output.shape, output.dtype.name) for name, output in outputs)
    signature = Signature(inputs=bound.specs, outputs=specs, batch=bound.batch, notes=bound.notes)
    save_sample(folder, signature, sample, [output for _, output in outputs])


def _pick_outputs(model: ir.Model, shapes: Shapes) -> None:
    """Any value of the graph may be one. What only the others needed is dropped, inputs too."""
    graph = model.graph
    inner = {value.name: value for node in graph for value in node.outputs}
    if not inner.keys() >= set(shapes.outputs):
        inputs.select([str(value.name) for value in graph.outputs], shapes)
    known = inner | {value.name: value for value in graph.outputs}
    graph.outputs[:] = [known[name] for name in dict.fromkeys(shapes.outputs)]
    passes.RemoveUnusedNodesPass()(model)
    graph.inputs[:] = [value for value in graph.inputs if value.uses() or value.is_graph_output()]
    passes.ShapeInferencePass(strict_mode=False, check_type=False)(model)  # for their types


def _refuse_unknown(model: ir.Model) -> None:
    refuse(node for node in model.graph.all_nodes() if not _is_known(node))


def normalise(model: ir.Model, folder: Path) -> None:
    """Save the model with a current opset, constants and batch norms folded, and every shape."""
    opset = _EXACT_POOLS_OPSET if any(map(_may_drop_a_window, model.graph)) else _OLDEST_OPSET
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        if model.opset_imports.get("", opset) < opset:
            model = _upgrade(model, opset, Path(scratch))
        # A fold can reveal shapes and constants, which the next can then fold.
        unfolded = inf
        while 0 < (left := _count_foldable(model := _fold(model, Path(scratch)))) < unfolded:
            unfolded = left
        _save(model, folder)


def _fold(model: ir.Model, scratch: Path) -> ir.Model:
    """The result's weights lie in a new folder under `scratch`."""
    folded = Path(tempfile.mkdtemp(dir=scratch), "folded.onnx")
    with tempfile.TemporaryDirectory(dir=scratch) as copy:
        _session(_save(model, Path(copy)), "ORT_ENABLE_BASIC", save_to=folded)
    model = ir.load(folded)
    # ONNX Runtime would coin the same names again when it loads this, and fail.
    taken = set(model.graph.initializers)
    names = (name for number in count() if (name := f"constant:{number}") not in taken)
    for value in list(model.graph.initializers.values()):
        if not value.is_graph_output():
            value.name = next(names)
    passes.RemoveUnusedOpsetsPass()(model)
    _infer_shapes(model)
    return model


def _infer_shapes(model: ir.Model) -> None:
    passes.ShapeInferencePass(strict_mode=False, check_type=False, data_prop=True)(model)
    _check_sizes(model.graph)


def _check_sizes(graph: ir.Graph) -> None:
    for value in (*graph.initializers.values(), *(v for n in graph.all_nodes() for v in n.outputs)):
        known = [axis if isinstance(axis, int) else 1 for axis in value.shape or ()]
        check_size(f"The tensor {value.name!r}", known)


def _count_foldable(model: ir.Model) -> int:
    return sum(
        node.op_type in ("Shape", "Size")
        or all(v is None or v.is_initializer() for v in node.inputs)
        for node in model.graph
    )


def _read(path: Path) -> ir.Model:
    """With its functions inlined."""
    proto = _parse(path)
    locations = _locations(proto)
    folder = weights_folder(path, {str(entry.value) for entry in locations})
    for entry in locations:
        entry.value = str((path.parent / entry.value).resolve().relative_to(folder))
    try:
        model = ir.serde.deserialize_model(proto)
        if model.functions:
            passes.InlinePass()(model)
    except RuntimeError as error:
        raise InputError(f"{path} is damaged: {gist(error.__cause__ or error)}") from None
    ir.external_data.set_base_dir(model.graph, folder)
    return model


def _locations(proto: onnx.ModelProto) -> list[onnx.StringStringEntryProto]:
    """Those of constants in nodes, subgraphs and functions too."""
    external = (t for t in _get_all_tensors(proto) if t.data_location == t.EXTERNAL)
    return [entry for t in external for entry in t.external_data if entry.key == "location"]


def _parse(path: Path) -> onnx.ModelProto:
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        proto = onnx.ModelProto()
    if not (proto.graph.output and proto.opset_import):
        raise InputError(
            f"{path} is not an ONNX model, or is cut short.\n"
            "Export one with torch.onnx.export, or pass a name from `tvmbench networks`."
        )
    return proto


def _sample(session: Any, bound: Bound) -> tuple[list[np.ndarray], list[Any]]:
    """Inputs, and the model's outputs for them."""

    def run(arrays: list[np.ndarray]) -> tuple[list[np.ndarray], list[Any]]:
        feeds = {spec.name: x for spec, x in zip(bound.specs, arrays, strict=True)}
        return arrays, session.run(None, feeds)

    arrays, outputs = run(bound.sample())
    # A logarithm or a root wants positive numbers, and NaNs would leave nothing to check.
    if bound.data is None and any(isinstance(y, np.ndarray) and (y != y).any() for y in outputs):
        return run([np.asarray(abs(x)) for x in arrays])
    return arrays, outputs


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


def _upgrade(model: ir.Model, opset: int, scratch: Path) -> ir.Model:
    """The weights stay in a file, since the converter takes at most 2 GB."""
    proto = onnx.load(_save(model, scratch), load_external_data=False)
    try:
        model = ir.serde.deserialize_model(onnx.version_converter.convert_version(proto, opset))
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        raise InputError(f"Cannot bring the model to opset {opset}: {error}") from None
    ir.external_data.set_base_dir(model.graph, scratch)
    return model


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
