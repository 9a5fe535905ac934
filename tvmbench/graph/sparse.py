"""Marks the products whose results each depend on only some of their inputs.

A filter bank or a block-diagonal matrix gives a small result exactly, however large the inputs that
it ignores. A random sample would not show a kernel that lets those in, so the weights must.
"""

from dataclasses import replace
from math import prod

import numpy as np
import onnx_ir as ir

from tvmbench.graph import calls
from tvmbench.workloads import Conv, Dense

_NEGLIGIBLE = 1e-4  # of the largest weight of the same result
_MOST_IGNORED = 1 / 8  # of one result's inputs


def mark_sparse(graph: ir.Graph) -> None:
    for node in graph:
        if (call := calls.call_of(node)) and isinstance(work := call.kernel.work, Conv | Dense):
            has_rows = prod(work.output_shape[:-1]) > 1  # one row's weights may be very many
            if has_rows and getattr(work, "groups", 1) == 1 and _is_sparse(call.constants[0]):
                kernel = replace(call.kernel, work=replace(work, sparse=True))
                node.meta[calls.CALL] = replace(call, kernel=kernel)


def _is_sparse(weights: np.ndarray) -> bool:
    """Inputs that no result uses, and results that use none, do not count."""
    sizes = np.abs(weights.reshape(len(weights), -1))
    ignored = sizes <= _NEGLIGIBLE * sizes.max(axis=1, keepdims=True)
    inputs, results = ~ignored.all(axis=0), ~ignored.all(axis=1)
    counts = ignored.sum(axis=1)[results] - np.count_nonzero(~inputs)
    return bool((counts > max(_MOST_IGNORED * np.count_nonzero(inputs), 2)).any())
