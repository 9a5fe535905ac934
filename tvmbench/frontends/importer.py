"""Turns a recognised source into a `Network`, through the cache and a worker."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cache as once
from pathlib import Path

from tvmbench import cache, leftovers
from tvmbench.errors import InputError
from tvmbench.frontends.network import SIGNATURE_FILE, Network, Shapes, Signature
from tvmbench.frontends.origin import Origin, require_packages, weights_folder
from tvmbench.frontends.sizes import check_size
from tvmbench.frontends.versions import version
from tvmbench.progress import Note, Progress, Stage
from tvmbench.workers.worker import Worker

_TRAINING = "tvmbench.training.importer"
_TRAINING_SOURCES = ("training/*.py", "accuracy.py", "integers.py", "workloads.py")
# Freezing copies the weights many times. These let freed copies go, and keep oneDNN's out.
_FRUGAL = {"tensorflow": {"MALLOC_MMAP_THRESHOLD_": "262144", "TF_ENABLE_ONEDNN_OPTS": "0"}}


def load(origin: Origin, shapes: Shapes, progress: Progress, train: bool = False) -> Network:
    """With `train`, the network of a training step."""
    require_packages(origin)  # a live model has not been resolved
    if origin.manifest and shapes.batch and not (shapes.inputs or shapes.data):
        # The worker would take seconds to build the network, and then say the same.
        check_size(f"The input of {origin.name}", (shapes.batch, *origin.manifest.input))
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

        content: list[object] = [origin.path]  # a hub's snapshot is named for its commit
        if origin.kind == "factory":  # it may read anything, so only its result can name it
            content = [importer().call("fingerprint")]
            if train:  # the trace is of inference, and shows nothing of a backward pass
                content += [*_content(origin), importer().call("imported_code")]
        elif not from_hub:
            content = _content(origin)
        key = cache.key(
            replace(origin, name="", text="", path=None),
            content,
            shapes,
            shapes.data and _digest(shapes.data),
            version(origin.frontend, origin.kind, sources=_TRAINING_SOURCES * train),
        )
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
        return [(file.relative_to(path), _digest(file)) for file in sorted(_files_in(path))]
    own = _digest(path)
    if origin.kind != "onnx":
        return [own]

    def list_data_files(folder: Path) -> None:
        with Worker("import", "tvmbench.frontends.onnx") as worker:
            names = worker.call("data_files", path)
        (folder / "names.json").write_text(json.dumps(names))

    listed = cache.entry("data-files", cache.key(own, version()), list_data_files)
    names = json.loads((listed / "names.json").read_text())
    weights_folder(path, names)  # before any of them is read
    return [own, *(_digest(path.parent / name) for name in names)]


def _files_in(folder: Path) -> Iterator[Path]:
    """Through links to folders too, which `rglob` does not follow."""
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = set(folders) - {".git"}
        yield from filter(Path.is_file, (Path(parent, name) for name in names))


def _digest(file: Path) -> str:
    try:
        return cache.file_digest(file)
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None
