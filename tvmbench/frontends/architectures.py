"""The built-in networks that neither torchvision nor timm has."""

from itertools import pairwise
from typing import Any

import torch
from torch import nn
from torch.nn import functional


class Bert(nn.Module):  # type: ignore[misc]
    """Devlin et al. (2018). Its parameters have the names of the published checkpoint's."""

    trained = "google-bert/bert-base-uncased"

    def __init__(self, layers: int = 12, heads: int = 12, words: int = 30522) -> None:
        super().__init__()
        self._heads, width = heads, 64 * heads

        def dense(inputs: int = width, outputs: int = width, **others: Any) -> Any:
            return _parts(dense=nn.Linear(inputs, outputs), **others)

        def norm() -> Any:
            return nn.LayerNorm(width, eps=1e-12)

        def layer() -> Any:
            projections = {name: nn.Linear(width, width) for name in ("query", "key", "value")}
            return _parts(
                attention=_parts(self=_parts(**projections), output=dense(LayerNorm=norm())),
                intermediate=dense(outputs=4 * width),
                output=dense(inputs=4 * width, LayerNorm=norm()),
            )

        self.embeddings = _parts(
            word_embeddings=nn.Embedding(words, width),
            position_embeddings=nn.Embedding(512, width),
            token_type_embeddings=nn.Embedding(2, width),
            LayerNorm=norm(),
        )
        self.encoder = _parts(layer=nn.ModuleList(layer() for _ in range(layers)))
        self.pooler = dense()

    def forward(self, input_ids: Any, attention_mask: Any, token_type_ids: Any) -> dict[str, Any]:
        tables = self.embeddings
        x = tables.word_embeddings(input_ids) + tables.token_type_embeddings(token_type_ids)
        x = tables.LayerNorm(x + tables.position_embeddings.weight[: x.shape[1]])
        mask = (1 - attention_mask[:, None, None].to(x.dtype)) * torch.finfo(x.dtype).min
        for layer in self.encoder.layer:
            x = _close(layer.attention.output, self._attend(layer.attention.self, x, mask), x)
            x = _close(layer.output, functional.gelu(layer.intermediate.dense(x)), x)
        return {"last_hidden_state": x, "pooler_output": self.pooler.dense(x[:, 0]).tanh()}

    def _attend(self, projections: Any, x: Any, mask: Any) -> Any:
        query, key, value = (
            project(x).unflatten(-1, (self._heads, -1)).transpose(1, 2)
            for project in projections.values()
        )
        attended = functional.scaled_dot_product_attention(query, key, value, mask)
        return attended.transpose(1, 2).flatten(2)

    def load_trained(self) -> None:
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        saved = load_file(hf_hub_download(self.trained, "model.safetensors"))
        renamed = {
            name.replace(".gamma", ".weight").replace(".beta", ".bias"): tensor
            for name, tensor in saved.items()
        }
        self.load_state_dict({name: renamed[f"bert.{name}"] for name in self.state_dict()})


class UNet(nn.Module):  # type: ignore[misc]
    """Ronneberger et al. (2015), in its usual form: padded, and with batch norms."""

    def __init__(self, widths: tuple[int, ...] = (64, 128, 256, 512, 1024)) -> None:
        super().__init__()
        self.down = nn.ModuleList(_two_convolutions(*pair) for pair in pairwise((3, *widths)))
        rising = list(pairwise(reversed(widths)))
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(*pair, 2, stride=2) for pair in rising)
        self.up = nn.ModuleList(_two_convolutions(*pair) for pair in rising)
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: Any) -> Any:
        skips = []
        for block in self.down[:-1]:
            skips.append(block(x))
            x = functional.max_pool2d(skips[-1], 2)
        x = self.down[-1](x)
        for enlarge, block in zip(self.enlarge, self.up, strict=True):
            x = block(torch.cat([skips.pop(), enlarge(x)], dim=1))
        return self.head(x)


class Fcn5(nn.Sequential):  # type: ignore[misc]
    """dlbench's fully connected network for MNIST. Its five layers include the input."""

    def __init__(self) -> None:
        super().__init__()
        for pair in pairwise((784, 2048, 4096, 1024)):
            self.extend([nn.Linear(*pair), nn.Sigmoid()])
        self.append(nn.Linear(1024, 10))


class CifarAlexNet(nn.Sequential):  # type: ignore[misc]
    """Krizhevsky's network for CIFAR-10 as dlbench has it, with no local response norms."""

    def __init__(self) -> None:
        super().__init__()
        pools = nn.MaxPool2d, nn.MaxPool2d, nn.AvgPool2d
        for pair, pool in zip(pairwise((3, 32, 32, 64)), pools, strict=True):
            self.extend([nn.Conv2d(*pair, 5, padding=2), nn.ReLU(), pool(3, stride=2)])
        self.extend([nn.Flatten(), nn.Linear(64 * 3 * 3, 10)])


class CifarResNet(nn.Sequential):  # type: ignore[misc]
    """He et al. (2016), section 4.2, with nine blocks to a stage: 56 layers."""

    def __init__(self) -> None:
        super().__init__(nn.Conv2d(3, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU())
        widths = [16, *(width for width in (16, 32, 64) for _ in range(9))]
        self.extend([_CifarBlock(*pair) for pair in pairwise(widths)])
        self.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)])


class _CifarBlock(nn.Module):  # type: ignore[misc]
    """Its shortcut has no weights: it drops every other pixel, and adds channels of zeros."""

    def __init__(self, channels: int, filters: int) -> None:
        super().__init__()
        self._added = filters - channels
        self.body = _two_convolutions(channels, filters, stride=filters // channels)[:-1]

    def forward(self, x: Any) -> Any:
        shortcut = x
        if self._added:
            shortcut = functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 0, self._added))
        return functional.relu(self.body(x) + shortcut)


class WordLstm(nn.Module):  # type: ignore[misc]
    """dlbench's language model for the Penn Treebank. It gives a row of scores for each token."""

    def __init__(self, words: int = 10000, width: int = 256) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, width)
        self.lstm = nn.LSTM(width, width, num_layers=2, batch_first=True)
        self.head = nn.Linear(width, words)

    def forward(self, input_ids: Any) -> Any:
        states, _ = self.lstm(self.embedding(input_ids))
        return self.head(states.flatten(0, 1))


def _parts(**modules: Any) -> Any:
    return nn.ModuleDict(modules)


def _close(output: Any, x: Any, residual: Any) -> Any:
    return output.LayerNorm(output.dense(x) + residual)


def _two_convolutions(channels: int, filters: int, stride: int = 1) -> Any:
    layers = []
    for inputs, step in ((channels, stride), (filters, 1)):
        convolution = nn.Conv2d(inputs, filters, 3, step, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(filters), nn.ReLU()]
    return nn.Sequential(*layers)
