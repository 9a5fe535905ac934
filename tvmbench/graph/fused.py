"""Names the functions that have no template as workloads, so that they can be tuned and logged."""

import re
from collections import Counter
from collections.abc import Mapping
from math import prod
from typing import Any

from tvmbench.graph.dataflow import Dataflow
from tvmbench.kernels.cpu.generic import is_schedulable
from tvmbench.kernels.generated.definitions import freeze
from tvmbench.workloads import Fused, Kernel

_SMALLEST = 4096  # elements in an operand; a call of a smaller one costs more than its loops


def tunable(flow: Dataflow, functions: Mapping[str, Any]) -> dict[str, Kernel]:
    """By symbol, those that can be checked on random floats and are worth it."""
    kernels: dict[str, Kernel] = {}
    variants: Counter[object] = Counter()
    calls = {each.action: each for each in flow.operations if isinstance(each.action, str)}
    for symbol, each in calls.items():
        tensors, function = each.inputs + each.outputs, functions[symbol]
        if (
            each.inputs
            and len(each.outputs) == 1
            and all(tensor.dtype == "float32" and tensor.nbytes for tensor in tensors)
            and max(prod(tensor.shape) for tensor in tensors) >= _SMALLEST
            and is_schedulable(function)
        ):
            # TVM numbers the functions and operators that would share a name.
            operators = re.sub(r"^generic_(fused_)?|\d+(?=_|$)", "", symbol)
            *inputs, output = (tensor.shape or (1,) for tensor in tensors)
            key = operators, tuple(inputs), output
            work = Fused(
                operators=operators, input_shapes=key[1], output_shape=output, variant=variants[key]
            )
            variants[key] += 1
            kernels[symbol] = Kernel(work, source=freeze(function))
    return kernels
