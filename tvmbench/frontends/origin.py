"""Recognises what the user named as a network. This is quick, and loads no framework."""

import os
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from tvmbench.errors import InputError, gist, install_extra
from tvmbench.frontends import builtin
from tvmbench.frontends.builtin import Manifest

Frontend = Literal["torch", "tensorflow", "onnx"]

_FRONTENDS: dict[str, Frontend] = {
    **dict.fromkeys(("builtin", "timm", "hf", "factory", "pt2", "torchscript"), "torch"),
    **dict.fromkeys(("keras", "keras_file", "saved_model", "graph_def"), "tensorflow"),
    "onnx": "onnx",
}
_SPELLINGS = {"pytorch": "torch", "tf": "tensorflow", "keras": "tensorflow"}
# Packages, the first of which has the name of the extra that installs them.
_NEEDS = {"tensorflow": ("tensorflow", "tf2onnx"), "hf": ("transformers",)}
_PICKLE, _HDF5 = re.compile(rb"\x80[\x02-\x05]"), b"\x89HDF"
_ONLY_WEIGHTS = """{} holds weights or a pickled module, and tvmbench never unpickles one.
Pass module.py:factory, a function that builds the model and loads this file; or save the model with
torch.export.save."""


@dataclass(frozen=True)
class Origin:
    """Enough for any process to open the same model."""

    kind: str
    name: str  # as results show it
    text: str  # names it again from any working directory
    path: Path | None = None
    member: str = ""  # a library's name for the model, a factory, or a SavedModel's signature
    manifest: Manifest | None = None
    pretrained: bool = False
    input_names: tuple[str, ...] = ()  # of a live module, which its export does not keep

    @property
    def frontend(self) -> Frontend:
        return _FRONTENDS[self.kind]


def resolve(
    source: str | os.PathLike[str],
    frontend: str | None = None,
    pretrained: bool = False,
    signature: str | None = None,
) -> Origin:
    wanted = frontend and _SPELLINGS.get(frontend.lower(), frontend.lower())
    if wanted and wanted not in _FRONTENDS.values():
        raise InputError(f"There is no front end {frontend!r}. Use torch, tensorflow or onnx.")
    origin = _recognise(source)
    if origin.manifest and wanted == "tensorflow":
        if not origin.manifest.keras:
            having = ", ".join(manifest.name for manifest in builtin.manifests() if manifest.keras)
            raise InputError(f"Keras has no {origin.name}. It has {having}.")
        origin = replace(origin, kind="keras", member=origin.manifest.keras)
    elif wanted not in (None, "onnx", origin.frontend):  # every source becomes ONNX
        raise InputError(f"{origin.name} is a model for {origin.frontend}, and not for {wanted}.")
    if signature:
        if origin.kind != "saved_model":
            raise InputError(f"--signature is for a SavedModel folder, and {origin.name} is none.")
        origin = replace(origin, member=signature)
    require_packages(origin)
    return replace(origin, pretrained=True) if pretrained and not origin.path else origin


def require_packages(origin: Origin) -> None:
    packages = _NEEDS.get(origin.frontend) or _NEEDS.get(origin.kind, ())
    for package in packages:
        if find_spec(package) is None:
            raise InputError(f"{origin.name} needs {package}: {install_extra(packages[0])}.")


@contextmanager
def opening(origin: Origin) -> Iterator[None]:
    """Around the user's own code or file, or a download, any of which may raise anything."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        reason = f"{type(error).__name__}: {gist(error)}"
        if origin.pretrained:
            raise InputError(
                f"Cannot get the trained weights of {origin.name}. {reason}\n"
                "They are a download, which needs a network connection. Seeded weights do not."
            ) from error
        raise InputError(f"Cannot open {origin.name}. {reason}") from error


def weights_folder(model: Path, names: Iterable[str]) -> Path:
    """Where an ONNX model's weight files really lie, which must be in the model's own folder.

    In Hugging Face's cache the model and its weights are all links into one other folder.
    """
    files = [model.parent / name for name in names]
    for file in files:
        if not file.is_file():
            raise InputError(f"There is no file {file}, which holds {model.name}'s weights.")
    for folder in (model.parent.resolve(), model.resolve().parent):
        if not (outside := [file for file in files if not file.resolve().is_relative_to(folder)]):
            return folder
    raise InputError(
        f"{model.name} keeps its weights outside its own folder, in {outside[0].resolve()}."
    )


def of_file(path: Path) -> Origin:
    return Origin(_kind_of(path), path.name, str(path), path)


def _recognise(source: str | os.PathLike[str]) -> Origin:
    text, path = os.fspath(source), Path(source).expanduser().absolute()
    if isinstance(source, str) and (manifest := builtin.find(text)):
        return Origin("builtin", manifest.name, manifest.name, manifest=manifest)
    if text and path.exists():
        return of_file(path.parent if path.name == "saved_model.pb" else path)
    if found := re.fullmatch(r"(timm|hf|keras):\s*(\S+)", text.strip()):
        kind, member = found.groups()
        if kind != "keras" and member.startswith("timm/"):
            kind, member = "timm", member.removeprefix("timm/")
        # A tag, as in resnet18.a1_in1k, names a set of trained weights.
        trained = kind == "timm" and ("." in member or "timm/" in text)
        return Origin(kind, text, text, member=member, pretrained=trained)
    if found := re.fullmatch(r"(.+\.py):(\w+)", text):
        file = Path(found[1]).expanduser().absolute()
        if not file.is_file():
            raise InputError(f"There is no file {found[1]}.")
        return Origin("factory", f"{file.name}:{found[2]}", f"{file}:{found[2]}", file, found[2])
    if os.sep in text or path.suffix.lower() in (".onnx", ".pt", ".pt2", ".keras", ".h5", ".pb"):
        hub = f" For a model on Hugging Face, pass hf:{text}." if not path.suffix else ""
        raise InputError(f"There is no file {text}.{hub * (text.count(os.sep) == 1)}")
    guess = f" Did you mean {' or '.join(close)}?" if (close := builtin.nearest(text)) else ""
    raise InputError(
        f"{text!r} is neither a built-in network nor a file.{guess}\n"
        "`tvmbench networks` lists the built-in ones."
    )


def _kind_of(path: Path) -> str:
    """By content where a format shows itself, since `.pt` and `.pb` each stand for several."""
    if path.is_dir():
        for marker, kind in (("saved_model.pb", "saved_model"), ("config.json", "hf")):
            if (path / marker).is_file():
                return kind
        raise InputError(
            f"{path} is a folder with neither saved_model.pb nor config.json. Pass a model file."
        )
    if path.suffix.lower() == ".py":
        raise InputError(f"Name the function that returns the model too: {path.name}:FUNCTION.")
    try:
        with path.open("rb") as file:
            start = file.read(8)
        members = _members(path) if start.startswith(b"PK") else set()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if members & {"archive_format", "serialized_exported_program.json"}:
        return "pt2"
    if "constants.pkl" in members:
        return "torchscript"
    if "data.pkl" in members or _PICKLE.match(start) or path.suffix.lower() == ".safetensors":
        raise InputError(_ONLY_WEIGHTS.format(path.name))
    if "config.json" in members or start.startswith(_HDF5):
        return "keras_file"
    return "graph_def" if path.suffix.lower() == ".pb" else "onnx"


def _members(path: Path) -> set[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            return {name.rpartition("/")[2] for name in archive.namelist()}
    except zipfile.BadZipFile:
        raise InputError(f"{path} is a zip archive that is damaged or cut short.") from None
