"""A built-in network's layers and weights, for an engine that does not load PyTorch."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from tvmbench import cache
from tvmbench.frontends.origin import Origin
from tvmbench.frontends.versions import version
from tvmbench.workers.worker import Worker

_LAYERS_FILE, _WEIGHTS_FILE = "layers.json", "weights.npz"


@dataclass(frozen=True)
class Layer:
    name: str  # like layer1.0.conv1
    is_norm: bool
    shape: tuple[int, ...]  # of its weight
    stride: int
    epsilon: float


_LAYERS = TypeAdapter(list[Layer])


def read(origin: Origin) -> tuple[list[Layer], dict[str, np.ndarray]]:
    """Its convolutions, dense layers and batch norms in order, and its state by name."""

    def fill(folder: Path) -> None:
        with Worker("import", __name__, needs_torch=True) as worker:
            worker.call("write", origin, folder)

    key = cache.key(origin, version("torch", sources=("engines/torch_layers.py",)))
    folder = cache.entry("layers", key, fill)
    with np.load(folder / _WEIGHTS_FILE) as archive:
        return _LAYERS.validate_json((folder / _LAYERS_FILE).read_bytes()), dict(archive)


def write(origin: Origin, folder: Path) -> None:
    """This runs in a worker."""
    from torch import nn

    from tvmbench.frontends.torch_sources import open_source

    module = open_source(origin).module
    layers = [
        Layer(
            name,
            isinstance(layer, nn.BatchNorm2d),
            tuple(layer.weight.shape),
            getattr(layer, "stride", (1,))[0],
            getattr(layer, "eps", 0.0),
        )
        for name, layer in module.named_modules()
        if isinstance(layer, nn.Conv2d | nn.Linear | nn.BatchNorm2d)
    ]
    (folder / _LAYERS_FILE).write_bytes(_LAYERS.dump_json(layers))
    np.savez(folder / _WEIGHTS_FILE, **{n: t.numpy() for n, t in module.state_dict().items()})
