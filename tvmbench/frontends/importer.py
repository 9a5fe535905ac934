"""Turns what the user named into a `Network`, through the cache and a worker."""

import json
import os
from pathlib import Path

from tvmbench import cache
from tvmbench.errors import InputError
from tvmbench.frontends import builtin
from tvmbench.frontends.builtin import Manifest
from tvmbench.frontends.network import SIGNATURE_FILE, Network, Shapes, Signature, TensorSpec
from tvmbench.progress import Note, Progress, Stage
from tvmbench.workers.worker import Worker

Source = str | os.PathLike[str]

_ONNX_LIBRARIES: tuple[str, ...] = ("onnx", "onnx-ir", "onnxruntime")
_TORCH_LIBRARIES = ("torch", "torchvision", "timm", "onnxscript")


def resolve(source: Source) -> Manifest | Path:
    """The built-in network or the file that `source` names. This is quick, so do it first."""
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"Cannot import a {type(source).__name__}. Pass a built-in name or an .onnx file."
        )
    text, path = os.fspath(source), Path(source).expanduser()
    if isinstance(source, str) and (manifest := builtin.find(text)):
        return manifest
    if path.is_file():
        return path.absolute()
    if text and path.is_dir():
        raise InputError(f"{text} is a folder. Pass the .onnx file itself.")
    if os.sep in text or path.suffix.lower() == ".onnx":
        raise InputError(f"There is no file {text}.")
    guess = f" Did you mean {' or '.join(close)}?" if (close := builtin.nearest(text)) else ""
    raise InputError(
        f"{text!r} is neither a built-in network nor a file.{guess}\n"
        "`tvmbench networks` lists the built-in ones."
    )


def load(source: Manifest | Path, shapes: Shapes, progress: Progress) -> Network:
    if isinstance(source, Manifest):
        manifest, name, again = source, source.name, source.name
        shapes = Shapes(inputs=(_builtin_input(source, shapes),))
        frontend, libraries = "torch", _ONNX_LIBRARIES + _TORCH_LIBRARIES
        identity: object = source
    else:
        manifest, name, again = None, source.name, str(source)
        frontend, libraries = "onnx", _ONNX_LIBRARIES
        identity = _content(source)

    def fill(folder: Path) -> None:
        progress(Stage(f"Importing {name}"))
        with Worker(
            "import", f"tvmbench.frontends.{frontend}", needs_torch=manifest is not None
        ) as worker:
            worker.call("convert", source, shapes, folder)

    version = cache.code_version("frontends/*.py", libraries=libraries)
    folder = cache.entry("networks", cache.key(identity, shapes, version), fill)
    signature = Signature.model_validate_json((folder / SIGNATURE_FILE).read_bytes())
    for note in signature.notes:
        progress(Note(f"{name}: {note}"))
    return Network(name, again, folder, signature, manifest)


def _builtin_input(manifest: Manifest, shapes: Shapes) -> TensorSpec:
    """A built-in has one input, so it answers to any name."""
    if not shapes.inputs:
        return TensorSpec("input", (shapes.batch or 1, *manifest.input), "float32")
    given, *others = shapes.inputs
    fits = len(given.shape) == len(manifest.input) + 1 and given.shape[1] == manifest.input[0]
    if others or not fits or given.dtype not in (None, "float32"):
        usual = "x".join(map(str, (1, *manifest.input)))
        raise InputError(f"{manifest.name} takes one float32 image, like --input input:{usual}.")
    return TensorSpec("input", (shapes.batch or given.shape[0], *given.shape[1:]), "float32")


def _content(path: Path) -> list[str]:
    """Digests of an ONNX file and of the files that hold its external weights."""

    def list_data_files(folder: Path) -> None:
        with Worker("import", "tvmbench.frontends.onnx") as worker:
            names = worker.call("data_files", path)
        (folder / "names.json").write_text(json.dumps(names))

    def digest(file: Path) -> str:
        try:
            return cache.file_digest(file)
        except OSError as error:
            role = "" if file == path else f", which holds {path.name}'s weights"
            raise InputError(f"Cannot read {file}{role}: {error.strerror}.") from None

    own = digest(path)
    names = json.loads((cache.entry("data-files", own, list_data_files) / "names.json").read_text())
    return [own, *(digest(path.parent / name) for name in names)]
