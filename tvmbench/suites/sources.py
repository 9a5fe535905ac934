"""The models that a suite names, and which of them can run code or download."""

from dataclasses import dataclass
from pathlib import Path

from tvmbench.errors import InputError
from tvmbench.escaping import printable
from tvmbench.frontends import builtin, origin
from tvmbench.runtime import saved

# Every other kind is Python, native code, a pickle, or a graph whose operators can reach files.
_ONLY_DATA = ("builtin", "timm", "hf", "keras", "onnx")
COMPILED = "compiled"


@dataclass(frozen=True)
class Source:
    name: str  # as rows show it
    text: str  # names it from any working directory
    kind: str
    path: Path | None = None
    sample: tuple[int, ...] | None = None  # a built-in's input shape, less the batch
    downloads: bool = False

    def stamp(self) -> list[tuple[int, int]]:
        """Changes when its files do."""
        if self.path is None:
            return []
        files = sorted(self.path.rglob("*")) if self.path.is_dir() else [self.path]
        found = (file.stat() for file in files if file.is_file())
        return [(status.st_size, status.st_mtime_ns) for status in found]


@dataclass(frozen=True)
class Allowed:
    """By the command line. Nothing in a suite can grant these."""

    code: bool
    download: bool

    def refusal(self, source: Source) -> str | None:
        if source.kind not in _ONLY_DATA and not self.code:
            return f"{source.name} can run code. If you trust it, pass --allow-code."
        if source.downloads and not self.download:
            return f"{source.name} is on the network. To fetch it, pass --allow-download."
        return None


def find(text: str, folder: Path) -> Source:
    """A relative path starts in `folder`. Nothing of the model is run or loaded."""
    file = text.rpartition(":")[0] if ".py:" in text else text
    try:
        if not builtin.find(text) and file and (folder / file).exists():
            text = str(folder / text)
        if saved.is_saved(text):
            path = saved.read(text).archive.path
            return Source(printable(path.name), str(path), COMPILED, path)
        found = origin.resolve(text)
    except (OSError, RuntimeError) as error:  # a name that is too long, or ~ of no user
        raise InputError(f"Cannot read {text}: {getattr(error, 'strerror', error)}") from None
    sample = found.manifest.input if found.manifest else None
    # timm takes a place before a colon, as in hf-hub:REPO.
    downloads = not found.path and (found.pretrained or found.kind == "hf" or ":" in found.member)
    return Source(printable(found.name), found.text, found.kind, found.path, sample, downloads)
