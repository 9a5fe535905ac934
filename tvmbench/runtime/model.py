"""A compiled network, as users call it."""

import threading
from typing import Any

import numpy as np

from tvmbench.errors import InputError
from tvmbench.frontends.network import Signature, TensorSpec
from tvmbench.runtime.executor import Executor


class Model:
    """Takes NumPy arrays or DLPack tensors, and returns an array, or a tuple for several outputs.

    Calls from several threads take turns. `schedules` counts the tunable kernels by where their
    schedule came from.
    """

    def __init__(self, executor: Executor, signature: Signature, schedules: dict[str, int]) -> None:
        self.inputs, self.outputs, self.schedules = signature.inputs, signature.outputs, schedules
        self._executor = executor
        self._lock = threading.Lock()

    def __call__(self, *values: Any, **named: Any) -> np.ndarray | tuple[np.ndarray, ...]:
        names = [spec.name for spec in self.inputs]
        if len(values) > len(names) or named.keys() != set(names[len(values) :]):
            raise InputError(f"The model takes these inputs, each once: {', '.join(names)}.")
        ordered = [*values, *(named[name] for name in names[len(values) :])]
        arrays = [_checked(*pair) for pair in zip(self.inputs, ordered, strict=True)]
        with self._lock:
            self._executor.set_inputs(arrays)
            self._executor.run()
            outputs = self._executor.outputs()
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _checked(spec: TensorSpec, value: Any) -> np.ndarray:
    """Kernels trust their operands, so nothing else may reach them."""
    foreign = hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)
    array = np.from_dlpack(value) if foreign else np.asarray(value)
    if array.shape != spec.shape or array.dtype != spec.dtype:
        raise InputError(
            f"The input {spec.name!r} must be {spec.dtype} of shape {spec.shape}, "
            f"not {array.dtype} of shape {array.shape}. A compiled model has one input shape."
        )
    size = spec.table_size
    if size and not -size <= array.min() <= array.max() < size:
        raise InputError(
            f"The input {spec.name!r} indexes a table of {size} rows, and runs past it."
        )
    return array
