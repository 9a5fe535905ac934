"""Fetches a model from Hugging Face into its usual cache. This runs in a worker."""

from dataclasses import replace
from pathlib import Path

from huggingface_hub import snapshot_download

from tvmbench.errors import InputError, gist
from tvmbench.frontends.origin import Origin

_WEIGHTS = ["config.json", "model*.safetensors", "model.safetensors.index.json"]
_ONNX = ["onnx/model.onnx", "model.onnx"]


def fetch(origin: Origin) -> Origin:
    """Its safetensors weights for PyTorch, or else its ONNX file."""
    folder = _download(origin.member, _WEIGHTS)
    if any(folder.glob("*.safetensors")) and (folder / "config.json").exists():
        return replace(origin, path=folder)
    folder = _download(origin.member, [f"{name}*" for name in _ONNX])
    for path in (folder / name for name in _ONNX):
        if path.exists():
            return replace(origin, kind="onnx", path=path)
    raise InputError(
        f"{origin.name} has neither safetensors weights with a config, nor model.onnx."
    )


def _download(repository: str, patterns: list[str]) -> Path:
    try:
        return Path(snapshot_download(repository, allow_patterns=patterns))
    except Exception as error:  # the library's errors, and those of its HTTP client
        raise InputError(
            f"Cannot download {repository} from Hugging Face: {gist(error)}\n"
            "Check the name, and the network connection."
        ) from None
