"""Gives every activation an address in one arena, so that nothing is allocated at run time."""

from math import inf

from tvmbench.graph.calls import Call
from tvmbench.graph.dataflow import Dataflow, Operation, Tensor
from tvmbench.graph.program import PAGE
from tvmbench.integers import round_up


def plan(flow: Dataflow, in_place: bool) -> tuple[dict[Tensor, int], int]:
    """The address of each root tensor, and the arena's size.

    A tensor takes the lowest free address, which keeps the part in use small and in cache.
    With `in_place` a result may overwrite its residual, which a GPU's read-only loads forbid.
    """
    last_use: dict[Tensor, float] = {}
    for time, operation in enumerate(flow.operations):
        last_use.update((tensor.root, time) for tensor in operation.inputs + operation.outputs)
    last_use.update((tensor.root, inf) for tensor in flow.outputs)

    addresses: dict[Tensor, int] = {}
    live: list[Tensor] = []
    for time, operation in enumerate(flow.operations):
        live = [tensor for tensor in live if last_use[tensor] >= time]
        for root in (output.root for output in operation.outputs):
            if root in addresses or root.changes:
                continue
            residual = _overwritable_residual(operation)
            if in_place and residual in addresses and last_use[residual] == time:
                addresses[root] = addresses[residual]
            else:
                taken = sorted((addresses[t], addresses[t] + t.nbytes) for t in live)
                addresses[root] = _first_gap(taken, max(root.nbytes, 1))
            live.append(root)
    return addresses, max((addresses[t] + t.nbytes for t in addresses), default=0)


def _overwritable_residual(operation: Operation) -> Tensor | None:
    """A tail reads each residual element just before it writes the same element of the output."""
    if not (isinstance(operation.action, Call) and operation.action.kernel.tail.residual):
        return None
    *others, residual = operation.inputs
    output = operation.outputs[0]
    whole = residual.root.nbytes == residual.nbytes and output.root is output
    return residual.root if whole and all(t.root is not residual.root for t in others) else None


def _first_gap(taken: list[tuple[int, int]], size: int) -> int:
    address = 0
    for start, stop in taken:
        if address + size <= start:
            break
        address = max(address, round_up(stop, PAGE))
    return address
