"""Makes the `Network` of a training step. PyTorch gives the reference gradients, in float64."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from tvmbench import accuracy
from tvmbench.errors import InputError, gist
from tvmbench.frontends import torch as inference
from tvmbench.frontends.network import Signature, TensorSpec, Training, save_sample
from tvmbench.training import method
from tvmbench.training.objective import Objective


class Importer(inference.Importer):
    def convert(self, folder: Path) -> None:
        self._bound = self._bound.with_tables(self._table_sizes())
        logits, inputs = self._outputs[0], self._sample()
        objective = Objective(self._opened, logits)
        own = _step(objective, inputs, torch.float32)
        exact = _step(objective, inputs, torch.float64)
        loss, *gradients = outputs = [array.astype(np.float32) for array in exact.values()]
        if not all(np.isfinite(array).all() for array in outputs):
            raise InputError("The model's loss or gradients are not finite, so it cannot train.")
        training = Training(
            logits=logits,
            learning_rate=method.learning_rate(float(loss), gradients),
            own_error=accuracy.gradient_error(list(own.values()), outputs),
        )
        signature = Signature(
            inputs=self._bound.specs,
            outputs=tuple(TensorSpec(name, y.shape, "float32") for name, y in exact.items()),
            batch=self._bound.batch,
            notes=self._bound.notes,
            training=training,
        )
        save_sample(folder, signature, [tensor.numpy() for tensor in inputs], outputs)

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
