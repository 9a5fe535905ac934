"""The forward pass of a network that TVM can train, as plain data.

Every value is a matrix with a row for each pixel or sample, so images are channels-last.
"""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from tvmbench.workloads import Activation, Conv, Pool

LAYERS_FILE = "layers.json"
WEIGHTS_FILE = "weights.npz"  # the parameters and the running statistics, by name

Kind = Literal[
    "conv",  # of an image, with weights and perhaps a bias; a dense layer is one too
    "batch_norm",  # of an image, with a factor, a bias, a running mean and a running variance
    "activation",
    "pool",
    "add",
    "gate",  # an image times a factor for each sample and channel
    "concat",  # along the channels
    "flatten",  # in PyTorch's order, which is channels-first
    "channels_last",  # of an input
]


@dataclass(frozen=True)
class Layer:
    kind: Kind
    inputs: tuple[str, ...]
    output: str
    shape: tuple[int, int]
    work: Conv | Pool | None = None
    epsilon: float = 0.0
    momentum: float = 0.0
    residual: str | None = None  # added before the activation
    activation: Activation | None = None


class Forward(BaseModel, frozen=True):
    inputs: tuple[str, ...]
    layers: tuple[Layer, ...]
    logits: str
