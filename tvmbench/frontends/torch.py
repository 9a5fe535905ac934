"""The built-in networks as PyTorch modules with seeded weights, and their export."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from tvmbench.errors import InputError
from tvmbench.frontends import onnx
from tvmbench.frontends.builtin import Manifest
from tvmbench.frontends.network import Shapes, Signature, TensorSpec, random_inputs, save_sample

_CALIBRATION_BATCH = 2


def build(manifest: Manifest) -> Any:
    """The network in evaluation mode, with the same weights every time."""
    torch.manual_seed(0)
    if manifest.library == "timm":
        import timm

        module = timm.create_model(manifest.model, pretrained=False, **manifest.options)
    else:
        import torchvision

        module = torchvision.models.get_model(manifest.model, weights=None, **manifest.options)
    with torch.no_grad():
        _randomise(module)
        _calibrate(module, manifest)
    return module.eval().requires_grad_(False)


def _randomise(module: Any) -> None:
    """Replace the libraries' initial weights, whose zeros would hide wrong layers."""
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
            if layer.bias is not None:
                layer.bias.uniform_(-0.1, 0.1)
        elif isinstance(layer, nn.BatchNorm2d):
            # With biases around zero, a deep random network amplifies rounding errors until no
            # two engines agree. Trained ones do not, and nor do these.
            layer.weight.uniform_(0.5, 1.0)
            layer.bias.uniform_(0.25, 1.25)


def _calibrate(module: Any, manifest: Manifest) -> None:
    """Set the batch norms' statistics to those that they really see."""
    norms = [layer for layer in module.eval().modules() if isinstance(layer, nn.BatchNorm2d)]
    for norm in norms:
        norm.train().momentum = 1.0
    if norms:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # the order of the sums must not depend on who asks
        module(torch.randn(_CALIBRATION_BATCH, *manifest.input))
        torch.set_num_threads(threads)


def convert(manifest: Manifest, shapes: Shapes, folder: Path) -> None:
    module = build(manifest)
    (spec,) = shapes.inputs
    inputs = random_inputs([spec])
    example = torch.from_numpy(inputs[0])
    try:
        with torch.inference_mode():
            output = module(example).numpy()
    except RuntimeError as error:
        raise InputError(f"{manifest.name} cannot take the shape {spec.shape}: {error}") from None
    program = torch.onnx.export(
        module, (example,), input_names=[spec.name], output_names=["output"], dynamo=True
    )
    onnx.normalise(program.model, folder)
    outputs = (TensorSpec("output", output.shape, "float32"),)
    signature = Signature(inputs=(spec,), outputs=outputs, batch=spec.shape[0])
    save_sample(folder, signature, inputs, [output])
