"""The models that a suite names, and which of them can run code."""

from dataclasses import dataclass
from pathlib import Path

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

    @property
    def refusal(self) -> str | None:
        """Why it needs `--allow-code`, if it does."""
        if self.kind in _ONLY_DATA:
            return None
        return f"{self.name} can run code. If you trust it, pass --allow-code."

    def stamp(self) -> list[tuple[int, int]]:
        """Changes when its files do."""
        if self.path is None:
            return []
        files = sorted(self.path.rglob("*")) if self.path.is_dir() else [self.path]
        found = (file.stat() for file in files if file.is_file())
        return [(status.st_size, status.st_mtime_ns) for status in found]


def find(text: str, folder: Path) -> Source:
    """A relative path starts in `folder`. Nothing of the model is run or loaded."""
    file = text.rpartition(":")[0] if ".py:" in text else text
    if not builtin.find(text) and file and (folder / file).exists():
        text = str(folder / text)
    if saved.is_saved(text):
        path = saved.read(text).archive.path
        return Source(path.name, str(path), COMPILED, path)
    found = origin.resolve(text)
    sample = found.manifest.input if found.manifest else None
    return Source(found.name, found.text, found.kind, found.path, sample)
