"""Makes the `Network` of a training step. PyTorch gives the reference gradients, in float64."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tvmbench import accuracy
from tvmbench.errors import InputError, gist
from tvmbench.frontends import torch as inference
from tvmbench.frontends import torch_export
from tvmbench.frontends.network import Signature, TensorSpec, Training, save_sample
from tvmbench.training import method, tracing
from tvmbench.training.layers import LAYERS_FILE, WEIGHTS_FILE
from tvmbench.training.objective import Objective

_FEW_KINKS = 1 << 20  # elements in the inputs


class Importer(inference.Importer):
    def convert(self, folder: Path) -> None:
        self._bound = self._bound.with_tables(self._table_sizes())
        logits, inputs = self._outputs[0], self._sample()
        objective = Objective(self._opened, logits)
        obstacle = self._save_layers(inputs, logits, folder)
        own = list(_float32_steps(objective, inputs))
        exact = _step(objective, inputs, torch.float64)
        loss, *gradients = outputs = [array.astype(np.float32) for array in exact.values()]
        if not all(np.isfinite(array).all() for array in outputs):
            raise InputError("The model's loss or gradients are not finite, so it cannot train.")
        training = Training(
            logits=logits,
            learning_rate=method.learning_rate(float(loss), gradients),
            own_error=max(accuracy.gradient_error(each, outputs) for each in own),
            obstacle=obstacle,
        )
        signature = Signature(
            inputs=self._bound.specs,
            outputs=tuple(TensorSpec(name, y.shape, "float32") for name, y in exact.items()),
            batch=self._bound.batch,
            notes=self._bound.notes,
            training=training,
        )
        save_sample(folder, signature, [tensor.numpy() for tensor in inputs], outputs)

    def _save_layers(self, inputs: list[Any], logits: str, folder: Path) -> str | None:
        """What TVM trains from, or else why it cannot."""
        try:
            program = torch_export.trace(self._opened, inputs, [logits])
            forward, weights = tracing.read(program, self._opened.module)
        except InputError as error:
            return str(error)
        (folder / LAYERS_FILE).write_text(forward.model_dump_json())
        np.savez(folder / WEIGHTS_FILE, allow_pickle=False, **weights)
        return None

    def _table_sizes(self) -> list[int | None]:
        """For each input, the rows of the embedding that looks it up."""
        sizes: dict[int, int] = {}

        def note(table: Any, arguments: Any) -> None:
            sizes[arguments[0].data_ptr()] = table.num_embeddings

        tables = [m for m in self._opened.module.modules() if isinstance(m, torch.nn.Embedding)]
        hooks = [table.register_forward_pre_hook(note) for table in tables]
        if hooks:
            with torch.no_grad():
                self._opened.call(*self._tensors)
        for hook in hooks:
            hook.remove()
        return [sizes.get(tensor.data_ptr()) for tensor in self._tensors]


def _float32_steps(objective: Objective, inputs: list[Any]) -> Iterator[list[np.ndarray]]:
    """Most of their error comes from units that rounding moves across a kink.

    In a small batch those are few, and the error is a matter of luck. So that gets each of
    PyTorch's ways to sum.
    """
    yield list(_step(objective, inputs, torch.float32).values())
    if sum(x.numel() for x in inputs) < _FEW_KINKS:
        with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
            plain = _step(objective, inputs, torch.float32)
        yield list(plain.values())
        with suppress(InputError):  # a model that views its tensors in one order only
            turned = [x.to(memory_format=torch.channels_last) if x.ndim == 4 else x for x in inputs]
            yield list(_step(objective, turned, torch.float32).values())


def _step(objective: Objective, inputs: list[Any], dtype: Any) -> dict[str, np.ndarray]:
    """The loss, and then each parameter's gradient."""
    objective.module.zero_grad()
    objective.module.to(dtype)
    try:
        loss = objective.loss(
            [x.to(dtype if x.is_floating_point() else None, copy=True) for x in inputs]
        )
        loss.backward()
    except InputError:
        raise
    except Exception as error:  # the user's own code
        raise InputError(f"PyTorch cannot train the model in {dtype}: {gist(error)}") from error
    return {"the loss": loss.detach().numpy(), **objective.gradients()}
