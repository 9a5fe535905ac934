"""Runs each network untuned beside ONNX Runtime on the CPU, and prints a line for it."""

import argparse
import time
from pathlib import Path

from homes import fresh_home

import tvmbench
from tvmbench.report.table import milliseconds

NETWORKS = """
    timm:resnet18.a1_in1k timm:efficientnet_b0 timm:mobilenetv3_large_100 timm:convnext_tiny
    timm:regnety_008 timm:resnext50_32x4d timm:seresnet18 timm:ghostnet_100 timm:repvgg_a0
    timm:dla34 timm:hrnet_w18_small timm:mobilevit_xs timm:deit_tiny_patch16_224
    timm:swin_tiny_patch4_window7_224 timm:mixer_s32_224 timm:levit_128s timm:poolformer_s12
    timm:efficientformer_l1 keras:MobileNetV3Small keras:EfficientNetB0 keras:Xception
    keras:ResNet50V2 keras:ConvNeXtTiny hf:Xenova/all-MiniLM-L6-v2 hf:distilbert/distilgpt2
    hf:distilbert/distilbert-base-uncased hf:google/vit-base-patch16-224 hf:facebook/dinov2-small
    hf:google-t5/t5-small hf:openai/whisper-tiny hf:facebook/wav2vec2-base-960h
    torchvision:shufflenet_v2_x1_0 torchvision:mnasnet1_0 torchvision:swin_v2_t
    torchvision:deeplabv3_mobilenet_v3_large torchvision:r2plus1d_18
"""
INPUTS = {
    "hf:Xenova/all-MiniLM-L6-v2": [
        f"{name}:1x128" for name in ("input_ids", "attention_mask", "token_type_ids")
    ]
}


# torchvision's models that are not built in come through a factory.
FACTORY = """
import torch, torchvision
from tvmbench.frontends import seeding

def build():
    name = {!r}
    kind = torchvision.models.get_model_builder(name).__module__.split(".")[2]
    options = {{"weights_backbone": None}} if kind == "segmentation" else {{}}
    shape = (3, 8, 112, 112) if kind == "video" else (3, 256, 256)
    module = torchvision.models.get_model(name, weights=None, **options)
    seeding.seed(module, shape)
    return module, torch.zeros(1, *shape)
"""


def source_of(network: str, folder: Path) -> str:
    library, _, name = network.partition(":")
    if library != "torchvision":
        return network
    (folder / "factory.py").write_text(FACTORY.format(name))
    return f"{folder}/factory.py:build"


def outcome(network: str, folder: Path) -> list[str]:
    options = {"target": "cpu", "no_logs": True, "inputs": INPUTS.get(network), "repeat": 20}
    try:
        ours, theirs = tvmbench.compare(
            source_of(network, folder), engines=["tvm", "ort"], **options
        ).results
    except tvmbench.TvmbenchError as error:
        return [f"refused: {' '.join(str(error).split())[:200]}", "", "", ""]
    if failed := [row for row in (ours, theirs) if row.status != "ok"]:
        return [f"{failed[0].engine} {failed[0].status}: {failed[0].reason}", "", "", ""]
    times = [milliseconds(row.median_ms) for row in (ours, theirs)]
    return [f"{ours.rel_error:.1e}", *times, f"{theirs.tvm_speedup.value:.2f}x"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/sweep", description=__doc__)
    parser.add_argument("networks", nargs="*", default=NETWORKS.split())
    networks = parser.parse_args().networks
    print("| Network | Error | TVM | ONNX Runtime | TVM's speed-up | Seconds |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for network in networks:
        began = time.monotonic()
        with fresh_home() as home:
            cells = [network, *outcome(network, home), f"{time.monotonic() - began:.0f}"]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
