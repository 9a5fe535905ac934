"""Reads the `config.json` that MNN's benchmark scripts keep in their model folder."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from tvmbench.errors import InputError
from tvmbench.escaping import printable
from tvmbench.frontends.network import TensorSpec
from tvmbench.suites import sources
from tvmbench.suites.document import Document, complaints
from tvmbench.suites.matrix import Cell, Count, Matrix, Several, cells
from tvmbench.suites.sources import Allowed, Source

_DEFAULTS = Matrix(engines=["tvm", "mnn", "torch", "tensorflow"], targets=["cpu"], threads=[1])
# By the framework that can run it. Any other engine takes the first that exists.
_FILES = {"onnx": "onnx/{}.onnx", "tensorflow": "pb/{}.pb", "torch": "torch/{}.pt"}
_LONGEST_NAME = 250


def _split(shape: Any) -> Any:
    return shape.split(",") if isinstance(shape, str) else shape


def _file_name(model: str) -> str:
    if len(model.encode()) > _LONGEST_NAME:
        raise ValueError(f"It names a file, so it takes at most {_LONGEST_NAME} bytes.")
    return model


_Dtype = Annotated[Literal["float", "int"], BeforeValidator(lambda name: str(name).strip().lower())]


class _Model(BaseModel, extra="forbid", str_min_length=1):  # which also refuses what is no Unicode
    model: Annotated[str, AfterValidator(_file_name)]
    input_layers: Several[str]
    input_shapes: list[Annotated[list[Count], BeforeValidator(_split)]]
    input_dtypes: list[_Dtype] = []  # the model itself says how wide
    output_layers: list[str] = []

    @field_validator("input_shapes", "input_dtypes")
    @classmethod
    def _one_for_each_input(cls, values: list[Any], info: ValidationInfo) -> list[Any]:
        if len(names := info.data.get("input_layers", values)) != len(values):
            raise ValueError(f"It has {len(values)} entries, and input_layers has {len(names)}.")
        return values

    def matrix(self, kind: str) -> Matrix:
        """TorchScript does not declare its inputs' types, and only graphs keep layers' names."""
        scripted = kind == "torchscript"
        dtypes = self.input_dtypes or ["float"] * len(self.input_layers)
        specs = [
            TensorSpec(name, tuple(shape), "int64" if scripted and dtype == "int" else None)
            for name, shape, dtype in zip(self.input_layers, self.input_shapes, dtypes, strict=True)
        ]
        inputs = [str(spec) for spec in specs if spec.shape]
        outputs = self.output_layers if kind in ("onnx", "graph_def") else []
        return _DEFAULTS.model_copy(update={"inputs": inputs, "outputs": outputs})


def read(document: Document, overrides: Matrix, allowed: Allowed) -> Iterator[Cell]:
    folder = document.path.absolute().parent
    for model in _models(document):
        engines = _DEFAULTS.under(overrides).engines
        found = {name: _source(model.model, name, folder, allowed) for name in engines}
        # Engines that share a file take turns, so they must be neighbours.
        ordered = sorted(found, key=lambda name: list(found.values()).index(found[name]))
        for (source, reason), group in groupby(ordered, key=found.__getitem__):
            names = tuple(group)
            for cell in cells(model.matrix(source.kind).under(overrides), source):
                skipped = dict.fromkeys(names, reason) if reason else {}
                yield replace(cell, engines=names, skipped=skipped)


def _source(model: str, engine: str, folder: Path, allowed: Allowed) -> tuple[Source, str | None]:
    """The file that an engine runs, and why it cannot if it cannot."""
    own = _FILES.get(engine.partition("-")[0])
    files = [pattern.format(model) for pattern in ([own] if own else _FILES.values())]
    file = next((file for file in files if (folder / file).exists()), None)
    absent = Source(printable(model), model, "absent")
    if file is None:
        reason = f"the model folder has no {' or '.join(files)}"
        if not own and (folder / "mnn" / f"{model}.mnn").exists():
            reason += ", and a .mnn file's outputs cannot be checked without its source"
        return absent, reason
    try:
        source = sources.find(file, folder)
    except InputError as error:
        return absent, str(error)
    return replace(source, name=absent.name), allowed.refusal(source)


def _models(document: Document) -> list[_Model]:
    with document.parsing():
        try:
            entries = json.loads(document.text)
        except json.JSONDecodeError as error:
            document.complain(error.lineno, "syntax", f"This is not valid JSON. {error.msg}.")
            raise document.error() from None
    if not (isinstance(entries, list) and entries and all(isinstance(e, dict) for e in entries)):
        raise InputError(f"{document.path} is not MNN's config.json, which is a list of models.")
    models, text, end = [], document.text, 0
    for entry in entries:
        start = text.index("{", end)
        _, end = json.JSONDecoder().raw_decode(text, start)
        try:
            models.append(_Model.model_validate(entry))
        except ValidationError as error:
            for location, message in complaints(error, _Model.model_fields):
                key = str(location[0]) if location else "model"
                named = re.compile(rf'"{re.escape(key)}"\s*:').search(text, start, end)
                document.complain(document.line_at(named.start() if named else start), key, message)
    document.refuse_mistakes()
    return models
