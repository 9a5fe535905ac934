"""The options that all commands share, and the memory of the last `tune`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self, TypedDict

from pydantic import BaseModel, ValidationError

from tvmbench import cache
from tvmbench.devices import cpu
from tvmbench.errors import InputError
from tvmbench.frontends import importer
from tvmbench.frontends.builtin import Manifest
from tvmbench.frontends.importer import Source
from tvmbench.frontends.network import Network, Shapes
from tvmbench.logs import store
from tvmbench.progress import Note, Progress

FIRST_NETWORKS = ("resnet-50", "mobilenet", "vgg-19", "inception_v3")


class Options(TypedDict, total=False):
    """Keyword arguments of every API function. None means the same as leaving one out."""

    target: str | None
    dtype: str | None
    threads: int | None
    batch: int | None
    inputs: Sequence[str] | None  # like "data:1x3x224x224"
    logs: Source | Sequence[Source] | None  # more logs to read: files or folders
    no_logs: bool | None  # ignore the shipped logs and the user's own


@dataclass(frozen=True)
class Settings:
    sources: tuple[Manifest | Path, ...]
    shapes: Shapes
    cpu: cpu.Cpu
    logs: store.Sources

    @classmethod
    def resolve(cls, sources: Sequence[Source], options: Options) -> Self:
        """Check everything that can be checked before any work starts."""
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        if not sources:
            raise InputError("Name at least one network.")
        if (target := options.get("target") or "cpu").lower() not in ("cpu", "llvm"):
            raise InputError(f"This version has no target {target!r}. It runs on cpu only.")
        if (dtype := options.get("dtype") or "float32").lower() not in ("float32", "fp32"):
            raise InputError(f"This version has no dtype {dtype!r}. It computes in float32 only.")
        logs = tuple(Path(path).expanduser() for path in as_list(options.get("logs")))
        return cls(
            tuple(map(importer.resolve, sources)),
            Shapes.parse(options.get("batch"), [str(s) for s in as_list(options.get("inputs"))]),
            cpu.find(options.get("threads")),
            store.Sources(logs, usual=not options.get("no_logs")),
        )

    def history(self, progress: Progress) -> store.History:
        return store.read_history(self.logs, self.cpu, progress)


def as_list(given: Source | Sequence[Source] | None) -> list[Source]:
    if given is None:
        return []
    return list(given) if isinstance(given, Sequence) and not isinstance(given, str) else [given]


class _LastTune(BaseModel):
    format: Literal[1] = 1
    networks: list[str]
    target: str
    dtype: str = "float32"
    threads: int
    batch: int | None
    inputs: list[str]


def remember(networks: Sequence[Network], settings: Settings) -> None:
    last = _LastTune(
        networks=[network.source for network in networks],
        target=settings.cpu.target,
        threads=settings.cpu.threads,
        batch=settings.shapes.batch,
        inputs=list(map(str, settings.shapes.inputs)),
    )
    cache.write_atomically(_last_tune_path(), last.model_dump_json().encode())


def recall(options: Options, progress: Progress) -> tuple[list[Source], Options]:
    """The last `tune`'s networks, and its options wherever `options` has none."""
    try:
        last = _LastTune.model_validate_json(_last_tune_path().read_bytes())
    except FileNotFoundError:
        progress(Note(f"Nothing has been tuned yet, so this takes {', '.join(FIRST_NETWORKS)}."))
        return list(FIRST_NETWORKS), options
    except ValidationError:
        raise InputError(f"Cannot read {_last_tune_path()}. Name a network, or tune one.") from None
    kept = last.model_dump(exclude={"format", "networks"})
    merged: Options = kept | {k: v for k, v in options.items() if v is not None}  # type: ignore[assignment]
    shown = ", ".join(f"{k} {v}" for k, v in kept.items() if v and merged.get(k) == v)
    progress(Note(f"Repeating the last tune: {', '.join(last.networks)} ({shown})."))
    return list(last.networks), merged


def _last_tune_path() -> Path:
    return cache.data_folder() / "last-tune.json"
