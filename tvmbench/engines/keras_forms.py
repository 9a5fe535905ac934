"""Which built-in networks have a native Keras model. This loads no framework."""

from tvmbench.frontends.builtin import Manifest
from tvmbench.frontends.origin import Origin

# Besides those that a manifest names for `--frontend tensorflow`.
_APPLICATIONS = {
    "convnext-tiny": "ConvNeXtTiny",
    "efficientnet-b0": "EfficientNetB0",
    "mobilenet_v3": "MobileNetV3Large",
}


def is_resnet(manifest: Manifest) -> bool:
    return "resnet" in manifest.model.lower()


def application(manifest: Manifest) -> str | None:
    return manifest.keras or _APPLICATIONS.get(manifest.name)


def lacking(origin: Origin) -> str | None:
    """Why a source of another framework has none."""
    if origin.manifest is None:
        return "it needs a TensorFlow model or a built-in network"
    if is_resnet(origin.manifest) or application(origin.manifest):
        return None
    return f"Keras has no {origin.manifest.name}"
