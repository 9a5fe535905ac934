"""Makes the `Network` of a training step. PyTorch gives the reference gradients, in float64."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from tvmbench import accuracy
from tvmbench.errors import InputError, gist
from tvmbench.frontends import torch as inference
from tvmbench.frontends import torch_export
from tvmbench.frontends.network import Signature, TensorSpec, Training, save_sample
from tvmbench.integers import ceil_div
from tvmbench.training import method, tracing
from tvmbench.training.layers import LAYERS_FILE, WEIGHTS_FILE
from tvmbench.training.objective import Objective

_ENOUGH_INPUTS = 1 << 21  # elements, over all the runs that find PyTorch's own error
_MOST_RUNS = 8


class Importer(inference.Importer):
    def convert(self, folder: Path) -> None:
        self._bound = self._bound.with_tables(self._table_sizes())
        logits, inputs = self._outputs[0], self._sample()
        objective = Objective(self._opened, logits)
        obstacle = self._save_layers(inputs, logits, folder)
        exact = _step(objective, inputs, torch.float64)
        loss, *gradients = outputs = [array.astype(np.float32) for array in exact.values()]
        if not all(np.isfinite(array).all() for array in outputs):
            raise InputError("The model's loss or gradients are not finite, so it cannot train.")
        training = Training(
            logits=logits,
            learning_rate=method.learning_rate(float(loss), gradients),
            own_error=_own_error(objective, inputs, outputs),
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


def _own_error(objective: Objective, inputs: list[Any], exact: list[np.ndarray]) -> float:
    """PyTorch's in float32. Most of it comes from units that rounding moves across a kink.

    In a small batch those are few, and one run's error is a matter of luck. So that takes the worst
    of several, which round differently because their inputs differ in the last bit.
    """
    runs = min(ceil_div(_ENOUGH_INPUTS, sum(x.numel() for x in inputs)), _MOST_RUNS)
    generator = torch.Generator().manual_seed(0)

    def nudged(x: Any) -> Any:
        if not x.is_floating_point():
            return x
        return torch.nextafter(x, x * 2 * torch.randint(2, x.shape, generator=generator))

    samples = (list(map(nudged, inputs)) if run else inputs for run in range(runs))
    steps = (_step(objective, sample, torch.float32) for sample in samples)
    return max(accuracy.gradient_error(list(step.values()), exact) for step in steps)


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
