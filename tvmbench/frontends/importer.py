"""Turns a recognised source into a `Network`, through the cache and a worker."""

import json
from contextlib import ExitStack
from dataclasses import replace
from functools import cache as once
from pathlib import Path

from tvmbench import cache, leftovers
from tvmbench.errors import InputError
from tvmbench.frontends.network import SIGNATURE_FILE, Network, Shapes, Signature
from tvmbench.frontends.origin import Origin
from tvmbench.progress import Note, Progress, Stage
from tvmbench.workers.worker import Worker

_TRAINING = "tvmbench.training.importer"
_ONNX_LIBRARIES = ("onnx", "onnx-ir", "onnxruntime")
_LIBRARIES: dict[str, tuple[str, ...]] = {  # by front end, and by kind of source
    "torch": ("torch", "torchvision", "timm", "onnxscript"),
    "hf": ("transformers",),
    "tensorflow": ("keras", "tf2onnx"),
}
# Freezing copies the weights many times. These let freed copies go, and keep oneDNN's out.
_FRUGAL = {"tensorflow": {"MALLOC_MMAP_THRESHOLD_": "262144", "TF_ENABLE_ONEDNN_OPTS": "0"}}


def load(origin: Origin, shapes: Shapes, progress: Progress, train: bool = False) -> Network:
    """With `train`, the network of a training step."""
    from_hub = origin.kind == "hf" and origin.path is None
    if from_hub:
        progress(Stage(f"Fetching {origin.name}"))
        with Worker("download", "tvmbench.frontends.hub") as worker:
            origin = worker.call("fetch", origin)

    with ExitStack() as stack:

        @once
        def importer() -> Worker:
            progress(Stage(f"Importing {origin.name}"))
            module = _TRAINING if train else f"tvmbench.frontends.{origin.frontend}"
            # Keras imports a part of SciPy that fails where torch is blocked.
            worker = Worker(
                "import",
                module,
                needs_torch=origin.frontend != "onnx",
                environment=_FRUGAL.get(origin.frontend),
            )
            stack.enter_context(worker).hold("Importer", origin, shapes)
            return worker

        if origin.kind == "factory":  # it may read anything, so only its result can name it
            content: object = importer().call("fingerprint"), shapes
        else:  # a snapshot's folder is named for its commit
            content = origin.path if from_hub else _content(origin), shapes
        identity = replace(origin, name="", text="", path=None), content
        if shapes.data:
            identity += (_digest(shapes.data),)  # type: ignore[assignment]
        libraries = (*_LIBRARIES.get(origin.frontend, ()), *_LIBRARIES.get(origin.kind, ()))
        sources = "frontends/*.py", *("training/*.py", "accuracy.py") * train
        version = cache.code_version(*sources, libraries=_ONNX_LIBRARIES + libraries)
        key = cache.key(identity, version)
        folder = cache.entry("networks", key, lambda draft: importer().call("convert", draft))
    signature = Signature.model_validate_json((folder / SIGNATURE_FILE).read_bytes())
    for note in signature.notes:
        progress(Note(f"{origin.name}: {note}"))
    network = Network(origin.name, folder, signature, origin)
    leftovers.keep(folder, network)
    return network


def _content(origin: Origin) -> list[object]:
    """Digests of a source's files, those that hold an ONNX model's external weights included."""
    path = origin.path
    if path is None:
        return []
    if path.is_dir():
        files = sorted(
            file for file in path.rglob("*") if file.is_file() and ".git" not in file.parts
        )
        return [(file.relative_to(path), _digest(file)) for file in files]
    own = _digest(path)
    if origin.kind != "onnx":
        return [own]

    def list_data_files(folder: Path) -> None:
        with Worker("import", "tvmbench.frontends.onnx") as worker:
            names = worker.call("data_files", path)
        (folder / "names.json").write_text(json.dumps(names))

    names = json.loads((cache.entry("data-files", own, list_data_files) / "names.json").read_text())
    return [own, *(_digest(path.parent / n, f", which holds {path.name}'s weights") for n in names)]


def _digest(file: Path, role: str = "") -> str:
    try:
        return cache.file_digest(file)
    except OSError as error:
        raise InputError(f"Cannot read {file}{role}: {error.strerror}.") from None
