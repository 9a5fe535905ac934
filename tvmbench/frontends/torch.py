"""Exports a PyTorch source to ONNX. PyTorch itself gives the reference outputs."""

import sys
import tempfile
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from tvmbench import cache
from tvmbench.errors import InputError
from tvmbench.frontends import inputs, onnx, onnx_inputs, torch_export
from tvmbench.frontends.network import Shapes
from tvmbench.frontends.origin import Origin
from tvmbench.frontends.torch_sources import open_source


class Importer:
    def __init__(self, origin: Origin, shapes: Shapes) -> None:
        self._opened, self._scripted = open_source(origin), origin.kind == "torchscript"
        self._bound = inputs.bind(self._opened.declared, shapes, any_name=True)
        if self._opened.examples and not self._bound.examples:
            examples = [tensor.detach().numpy() for tensor in self._opened.examples]
            self._bound = replace(self._bound, examples=examples)
        self._tensors = self._sample()
        available = list(torch_export.run(self._opened, self._tensors))
        self._picked = inputs.select(available, shapes)
        self._outputs = [available[i] for i in self._picked]

    def fingerprint(self) -> str:
        """The trace does not show what the inputs are called."""
        return cache.key(torch_export.fingerprint(self._program), self._bound.specs)

    def imported_code(self) -> list[str]:
        """Digests of the modules that this process has loaded, but for the installed ones."""
        files = {getattr(each, "__dict__", {}).get("__file__") for each in [*sys.modules.values()]}
        installed = tuple(str(Path(prefix, "lib")) for prefix in (sys.prefix, sys.base_prefix))
        own = (Path(file) for file in files if file and not file.startswith(installed))
        return sorted(cache.file_digest(file) for file in own if file.is_file())

    def convert(self, folder: Path) -> None:
        with tempfile.TemporaryDirectory(dir=folder) as scratch, torch_export.exporting():
            model = self._script_to_onnx(Path(scratch)) if self._scripted else self._to_onnx()
        # Only the graph shows which inputs are token ids, and how large they may be.
        self._bound = self._bound.with_tables(onnx_inputs.table_sizes(model.graph))
        tensors = self._sample()
        first, second = (torch_export.run(self._opened, tensors) for _ in range(2))
        outputs = {name: first[name].numpy() for name in self._outputs}
        if not all(np.array_equal(y, second[name], equal_nan=True) for name, y in outputs.items()):
            raise InputError(
                "The model gives other outputs each time, so it cannot be checked. "
                "Was it saved in training mode, with dropout on?"
            )
        onnx.save_network(model, self._bound, [t.numpy() for t in tensors], outputs, folder)

    def _sample(self) -> list[Any]:
        return [torch.from_numpy(array) for array in self._bound.sample()]

    @cached_property
    def _program(self) -> Any:
        return torch_export.trace(self._opened, self._tensors, self._outputs)

    def _to_onnx(self) -> ir.Model:
        _copy_after_attention(self._program.graph_module)
        exported = torch.onnx.export(self._program, dynamo=True, verbose=False)
        return exported.model  # type: ignore[no-any-return]

    def _script_to_onnx(self, scratch: Path) -> ir.Model:
        """Only PyTorch's older exporter takes TorchScript."""
        path = scratch / "script.onnx"
        arguments = tuple(tensor.clone() for tensor in self._tensors)
        torch.onnx.export(self._opened.module, arguments, path, dynamo=False, opset_version=17)
        model = ir.external_data.load_to_model(ir.load(path))
        if len(model.graph.inputs) != len(arguments):
            raise InputError("The model does not use all of its inputs.")
        model.graph.outputs[:] = [model.graph.outputs[i] for i in self._picked]
        return model


def _copy_after_attention(module: Any) -> None:
    """Views rely on the strides of the fused kernel, and the exporter's attention has others."""
    aten, graph = torch.ops.aten, module.graph
    for node in graph.find_nodes(
        op="call_function", target=aten.scaled_dot_product_attention.default
    ):
        with graph.inserting_after(node):
            layout = {"memory_format": torch.contiguous_format}
            copy = graph.call_function(aten.clone.default, (node,), layout)
        copy.meta.update(node.meta)
        node.replace_all_uses_with(copy)
        copy.args = (node,)
    for node in graph.find_nodes(op="call_function", target=aten.view.default):
        node.target = aten.reshape.default
    module.recompile()
