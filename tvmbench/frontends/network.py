"""What every front end yields: one normalised ONNX model, sample inputs and reference outputs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np
from pydantic import BaseModel

from tvmbench import accuracy
from tvmbench.errors import InputError
from tvmbench.frontends.origin import Origin
from tvmbench.frontends.sizes import check_size

MODEL_FILE = "model.onnx"
SIGNATURE_FILE = "signature.json"
SAMPLE_FILES = _INPUTS, _OUTPUTS = "inputs.npz", "outputs.npz"
DTYPES = (
    *(f"float{bits}" for bits in (16, 32, 64)),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    "bool",
)


@dataclass(frozen=True)
class TensorSpec:
    name: str
    shape: tuple[int, ...]
    dtype: str | None = None
    table_size: int | None = None  # for an input that indexes a table, such as token ids

    @classmethod
    def parse(cls, text: str) -> Self:
        size = r"[1-9][0-9]{0,99}"
        match = re.fullmatch(rf"(.+):({size}(?:[xX]{size})*)(?::([a-z]+\d*))?", text.strip())
        if not (match and match[1].isprintable()):
            raise InputError(f"Cannot read the input {text!r}. Write it like data:1x3x224x224.")
        name, shape, dtype = match[1], tuple(map(int, match[2].lower().split("x"))), match[3]
        if dtype and dtype not in DTYPES:
            raise InputError(f"There is no dtype {dtype!r}. Write it like float32 or int64.")
        check_size(f"The input {name!r}", shape)
        return cls(name, shape, dtype)

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * np.dtype(self.dtype).itemsize

    def check(self, array: np.ndarray) -> None:
        """Kernels trust their operands, so nothing else may reach them."""
        if array.shape != self.shape or array.dtype != self.dtype:
            raise InputError(
                f"The input {self.name!r} must be {self.dtype} of shape {self.shape}, "
                f"not {array.dtype} of shape {array.shape}. A compiled model has one input shape."
            )
        size = self.table_size
        if size and not -size <= array.min() <= array.max() < size:
            raise InputError(
                f"The input {self.name!r} indexes a table of {size} rows, and runs past it."
            )

    def __str__(self) -> str:
        return ":".join(filter(None, [self.name, "x".join(map(str, self.shape)), self.dtype]))


@dataclass(frozen=True)
class Shapes:
    """What the user said about the inputs and outputs."""

    batch: int | None = None
    inputs: tuple[TensorSpec, ...] = ()
    outputs: tuple[str, ...] = ()
    data: Path | None = field(default=None, repr=False)  # real inputs, which caches know by content
    data_is_example: bool = False

    def __post_init__(self) -> None:
        if self.batch is not None and self.batch < 1:
            raise InputError(f"The batch size must be 1 or more, not {self.batch}.")
        if len({spec.name for spec in self.inputs}) < len(self.inputs):
            raise InputError("--input names one input twice. Give each a name of its own.")
        if self.data and not self.data.is_file():
            raise InputError(f"There is no file {self.data}.")


class Training(BaseModel, frozen=True):
    """Marks a training step, whose outputs are the loss and then each parameter's gradient."""

    logits: str  # the source's output that the loss is taken of
    learning_rate: float
    own_error: float  # PyTorch's in float32, against the reference
    obstacle: str | None  # why TVM cannot train it


class Signature(BaseModel, frozen=True):
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    batch: int
    notes: tuple[str, ...] = ()  # choices made for the user, to be shown on every use
    training: Training | None = None

    @property
    def precision(self) -> str:
        """A file may be in another precision than float32, and then runs in that."""
        dtypes = (str(spec.dtype) for spec in (*self.inputs, *self.outputs))
        return next((dtype for dtype in dtypes if dtype.startswith("float")), "float32")

    def precision_under(self, dtype: str) -> str:
        """What it runs in when `--dtype` is this."""
        return dtype if self.precision == "float32" else self.precision


@dataclass(frozen=True)
class Network:
    name: str
    folder: Path  # in the cache
    signature: Signature
    origin: Origin | None = None  # a compiled file has only the sample

    @property
    def onnx_path(self) -> Path:
        return self.folder / MODEL_FILE

    def sample_inputs(self) -> list[np.ndarray]:
        return self._load(_INPUTS)

    def reference_outputs(self) -> list[np.ndarray]:
        """What the source framework makes of the sample inputs."""
        return self._load(_OUTPUTS)

    def error(self, outputs: Sequence[np.ndarray]) -> float:
        """Of outputs for the sample inputs; for a training step, of its first run's."""
        measure = accuracy.gradient_error if self.signature.training else accuracy.relative_error
        return measure(outputs, self.reference_outputs())

    def limits(self, precision: str) -> accuracy.Limits:
        if training := self.signature.training:
            return accuracy.gradient_limits(training.own_error)
        return accuracy.limits(precision)

    def sample_file(self, name: str) -> BinaryIO:
        return (self.folder / name).open("rb")

    def _load(self, name: str) -> list[np.ndarray]:
        with self.sample_file(name) as file, np.load(file) as archive:
            return [archive[member] for member in archive.files]


def save_sample(
    folder: Path, signature: Signature, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]
) -> None:
    (folder / SIGNATURE_FILE).write_text(signature.model_dump_json())
    np.savez(folder / _INPUTS, *inputs)
    np.savez(folder / _OUTPUTS, *outputs)


def random_inputs(specs: Sequence[TensorSpec]) -> list[np.ndarray]:
    rng = np.random.default_rng(0)

    def draw(spec: TensorSpec) -> np.ndarray:
        if np.dtype(spec.dtype).kind == "f":
            return rng.standard_normal(spec.shape)
        if spec.dtype == "uint8" and not spec.table_size:
            return rng.integers(256, size=spec.shape)
        if spec.table_size:
            return rng.integers(spec.table_size, size=spec.shape)
        return np.ones(spec.shape)  # valid as a mask, a count or an index

    return [np.asarray(draw(spec), dtype=spec.dtype) for spec in specs]
