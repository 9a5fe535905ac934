"""A PyTorch source with a loss to minimise."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from tvmbench.errors import InputError
from tvmbench.frontends.torch_sources import Opened, named_tensors
from tvmbench.training import method

_NORM_IS_TRAINING = 5  # among the arguments of ATen's batch_norm


class Objective:
    """Softmax cross-entropy of one output, with batch norms in training mode and no dropout."""

    def __init__(self, opened: Opened, logits: str) -> None:
        self.module, self._call, self._logits = opened.module, opened.call, logits
        self._labels: Any = None
        for layer in self.module.modules():
            _prepare(layer)
        for parameter in self.module.parameters():
            parameter.requires_grad_(parameter.is_floating_point())

    def loss(self, inputs: Sequence[Any]) -> Any:
        """The classes are an image's channels, or else the last axis."""
        logits = named_tensors(self._call(*inputs))[self._logits]
        if logits.ndim == 4:
            logits = logits.movedim(1, -1)
        if logits.ndim == 0 or logits.shape[-1] < 2 or not logits.is_floating_point():
            raise InputError(
                f"Training needs scores for two classes or more, and {self._logits!r} is not that."
            )
        logits = logits.reshape(-1, logits.shape[-1])
        if self._labels is None:
            self._labels = torch.from_numpy(method.labels(*logits.shape)).to(logits.device)
        return functional.cross_entropy(logits, self._labels)

    def gradients(self) -> dict[str, np.ndarray]:
        """Of the parameters that the last backward pass reached."""
        return {
            name: method.filters_last(parameter.grad.cpu().numpy())
            for name, parameter in self.module.named_parameters()
            if parameter.grad is not None
        }


def _prepare(layer: Any) -> None:
    """The rest stays in evaluation mode, which is what switches every kind of dropout off."""
    if isinstance(layer, nn.modules.batchnorm._BatchNorm):
        layer.training = True
    elif isinstance(layer, nn.RNNBase):  # cuDNN has no backward pass otherwise
        layer.training, layer.dropout = True, 0.0
    elif isinstance(layer, torch.fx.GraphModule):  # an export has its mode written into it
        for node in layer.graph.nodes:
            if node.target == torch.ops.aten.batch_norm.default:
                node.update_arg(_NORM_IS_TRAINING, True)
            elif "batch_norm_legit_no_training" in str(node.target):
                raise InputError(
                    "The model's batch norms are decomposed for inference, and cannot train. "
                    "Save it without run_decompositions."
                )
        layer.recompile()
