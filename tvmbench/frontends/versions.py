"""What the cached forms of a model depend on, besides the model."""

from importlib import metadata

from tvmbench import cache

# Several libraries come under one of a few names.
_ONNX = ("numpy", "onnx", "onnx-ir", "onnxruntime", "onnxruntime-gpu")
_FRAMEWORKS = {  # by front end, and by kind of source
    "torch": ("torch", "torchvision", "timm", "onnxscript"),
    "hf": ("transformers",),
    "factory": ("transformers",),
    "tensorflow": ("tensorflow", "tensorflow-cpu", "tensorflow-rocm", "keras", "tf2onnx"),
}


def version(*frameworks: str, sources: tuple[str, ...] = ()) -> str:
    """A key that changes with the front ends' code and `sources`, and with their libraries."""
    names = (*_ONNX, *(name for each in frameworks for name in _FRAMEWORKS.get(each, ())))
    installed = tuple(name for name in names if any(metadata.distributions(name=name)))
    return cache.code_version("frontends/*.py", *sources, libraries=installed)
