"""A suite file's text, and errors that point at a line of it."""

import difflib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from tvmbench.errors import InputError
from tvmbench.report.names import printable

Location = tuple[str | int, ...]  # keys and positions, from the outside in


@dataclass(frozen=True)
class Mistake:
    line: int
    key: str
    message: str


@dataclass(frozen=True)
class Document:
    path: Path
    text: str
    notes: list[str] = field(default_factory=list)  # that its reader has for the user

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls(path, path.read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text. Save it in that encoding.") from None

    @property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    def error(self, mistakes: Sequence[Mistake]) -> InputError:
        ordered = sorted(dict.fromkeys(mistakes), key=lambda mistake: mistake.line)
        lines = (f"{self.path}, line {m.line}: {m.key}: {m.message}" for m in ordered)
        return InputError("\n".join(map(printable, lines)))


def unknown(kind: str, name: str, known: Collection[str]) -> str:
    if close := difflib.get_close_matches(name.lower(), known, n=1):
        return f"There is no {kind} {name!r}. Did you mean {close[0]}?"
    return f"There is no {kind} {name!r}. The {kind}s are {', '.join(known)}."


def complaints(error: ValidationError, keys: Collection[str]) -> list[tuple[Location, str]]:
    """Pydantic's findings, in the words of our other errors."""
    found = []
    for each in error.errors():
        if each["type"] == "extra_forbidden":
            message = unknown("key", str(each["loc"][-1]), keys)
        elif each["type"] == "value_error":
            message = str(each["ctx"]["error"])
        elif each["type"] == "missing":
            message = "It is missing."
        else:
            message = f"{each['msg'].replace('Input should', 'It must')}, not {each['input']!r}."
        found.append((each["loc"], message))
    return found
