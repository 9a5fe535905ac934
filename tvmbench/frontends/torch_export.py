"""Traces an opened PyTorch source. The caller of the API runs this too, for a live module."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from tvmbench.errors import InputError, gist
from tvmbench.frontends.torch_sources import Opened, named_tensors


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """Takes tensors in order, and returns the picked ones by name."""

    def __init__(self, opened: Opened, outputs: Sequence[str]) -> None:
        super().__init__()
        self.inner, self._call, self._outputs = opened.module, [opened.call], outputs
        self.training = False

    def forward(self, *tensors: Any) -> dict[str, Any]:
        with _FourAxes():
            results = named_tensors(self._call[0](*tensors))
        return {name: results[name] for name in self._outputs}


class _FourAxes(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """PyTorch's attention takes any number of axes, and its exporter only four."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        attend = function is torch.nn.functional.scaled_dot_product_attention
        return (_attention if attend else function)(*args, **kwargs or {})


def _attention(
    query: Any, key: Any, value: Any, attn_mask: Any = None, *others: Any, **options: Any
) -> Any:
    attend, stack = torch.nn.functional.scaled_dot_product_attention, query.shape[:-3]
    if query.dim() == 4:
        return attend(query, key, value, attn_mask, *others, **options)

    def with_four(x: Any) -> Any:
        last = (1, 1, 1, *x.shape)[-3:]
        return x.expand(*stack, *last).reshape(-1, *last)

    mask = attn_mask if attn_mask is None or attn_mask.dim() < 4 else with_four(attn_mask)
    result = attend(*map(with_four, (query, key, value)), mask, *others, **options)
    return result.reshape(*query.shape[:-1], -1)


def run(opened: Opened, tensors: Sequence[Any]) -> dict[str, Any]:
    """The module's own outputs. It gets copies, since it may change its inputs in place."""
    try:
        with torch.no_grad():
            results = named_tensors(opened.call(*(tensor.clone() for tensor in tensors)))
    except Exception as error:  # the user's own code
        shapes = ", ".join("x".join(map(str, tensor.shape)) for tensor in tensors)
        raise InputError(
            f"The model cannot take inputs of shape {shapes}: {gist(error)}"
        ) from error
    if not results:
        raise InputError("The model returns no tensor.")
    return results


def trace(opened: Opened, tensors: Sequence[Any], outputs: Sequence[str]) -> Any:
    with exporting(), torch.no_grad():
        return torch.export.export(_Flat(opened, outputs), tuple(t.clone() for t in tensors))


@contextmanager
def exporting() -> Iterator[None]:
    try:
        yield
    except OSError:
        raise
    except Exception as error:  # the exporters' errors share no base class
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise InputError(f"PyTorch cannot export the model: {gist(cause)}") from error


def fingerprint(program: Any) -> str:
    """Changes with the traced operators, the weights and the example inputs."""
    # The graphs' code would name files and lines in comments, so take their text.
    graphs = [str(m.graph) for m in program.graph_module.modules() if hasattr(m, "graph")]
    digest = hashlib.sha256(repr((graphs, program.call_spec.out_spec)).encode())
    for tensor in (
        *program.state_dict.values(),
        *program.constants.values(),
        *program.example_inputs[0],
    ):
        digest.update(f"{tensor.dtype}{tensor.shape}".encode())
        digest.update(tensor.detach().contiguous().reshape(-1).view(torch.uint8).numpy())
    return digest.hexdigest()[:32]
