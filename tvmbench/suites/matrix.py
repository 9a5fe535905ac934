"""What every kind of suite file comes down to: matrices, and the cells that they expand to."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from tvmbench import bounds, cache
from tvmbench.devices import discovery
from tvmbench.engines import engine
from tvmbench.frontends.network import TensorSpec
from tvmbench.settings import DTYPES, MODES, as_list
from tvmbench.suites.document import unknown
from tvmbench.suites.sources import Source


def _one_of(kind: str, spellings: Mapping[str, str]) -> AfterValidator:
    def find(name: str) -> str:
        if (found := spellings.get(name.strip().lower())) is None:
            raise ValueError(unknown(kind, name, spellings))
        return found

    return AfterValidator(find)


def _not_empty(values: list[Any]) -> list[Any]:
    if not values:
        raise ValueError("The list is empty. Give a value, or leave the key out.")
    return values


type Several[Value] = Annotated[list[Value], BeforeValidator(as_list), AfterValidator(_not_empty)]
Count = Annotated[int, Field(ge=1, le=bounds.NUMBER)]
Index = Annotated[int, Field(ge=0, le=bounds.NUMBER)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Constants(BaseModel, frozen=True, strict=True, extra="forbid"):
    """What all the cells of a matrix share. `compare` has a parameter for each."""

    tune_seconds: Seconds | None = None
    timeout_seconds: Seconds | None = None
    repeat: Count | None = None
    warmup: Index | None = None
    end_to_end: bool = False
    device: Index | None = None
    inputs: Several[Annotated[str, AfterValidator(lambda text: str(TensorSpec.parse(text)))]] = []
    outputs: Several[str] = []
    frontend: Literal["torch", "tensorflow", "onnx"] | None = None
    pretrained: bool = False
    no_logs: bool = False

    def changed(self, **changes: object) -> "Constants":
        return self.model_copy(update=changes)


class Matrix(Constants, frozen=True):
    """An axis that is left out has the default of `compare`."""

    networks: Several[str] = []
    engines: Several[Annotated[str, AfterValidator(lambda name: engine.find(name).name)]] = []
    targets: Several[Annotated[str, AfterValidator(discovery.target_named)]] = []
    modes: Several[Annotated[str, _one_of("mode", MODES)]] = ["infer"]
    precisions: Several[Annotated[str, _one_of("precision", DTYPES)]] = []
    batches: Several[Count] = []
    threads: Several[Count] = []
    streams: Several[Count] = [1]

    def under(self, other: "Matrix") -> "Matrix":
        """With the keys that `other` sets in place of its own."""
        return self.model_copy(update=other.model_dump(exclude_unset=True))


@dataclass(frozen=True)
class Cell:
    """One call of `compare`: its engines take turns, and each gives a row."""

    source: Source
    engines: tuple[str, ...]  # if empty, the usual ones for the target
    target: str | None
    mode: str
    dtype: str | None
    batch: int | None
    threads: int | None
    streams: int
    constants: Constants
    skipped: Mapping[str, str] = field(default_factory=dict)  # engines that the file rules out
    label: object = None  # what else the file says of it

    @cached_property
    def key(self) -> str:
        """Equal for cells whose rows can stand for each other."""
        return cache.key(replace(self, skipped={}), self.source.stamp())

    def __str__(self) -> str:
        counts = {"batch": self.batch, "threads": self.threads}
        counts["streams"] = self.streams if self.streams > 1 else None
        parts = [self.source.name, self.target, self.mode, self.dtype]
        return ", ".join(filter(None, [*parts, *(f"{k} {n}" for k, n in counts.items() if n)]))


def cells(matrix: Matrix, source: Source) -> Iterator[Cell]:
    constants = Constants.model_construct(**matrix.model_dump(include=set(Constants.model_fields)))
    engines = tuple(dict.fromkeys(matrix.engines))
    axes: list[list[Any]] = [matrix.targets, matrix.modes, matrix.precisions, matrix.batches]
    for point in product(*(axis or [None] for axis in (*axes, matrix.threads, matrix.streams))):
        target, mode, dtype, batch, threads, streams = point
        yield Cell(source, engines, target, mode, dtype, batch, threads, streams, constants)
