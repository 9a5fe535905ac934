"""A suite file's text, and errors that point at a line of it."""

import difflib
import io
import reprlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from tvmbench import bounds
from tvmbench.errors import InputError
from tvmbench.escaping import printable

Location = tuple[str | int, ...]  # keys and positions, from the outside in

_MOST_MISTAKES = 50


@dataclass(frozen=True)
class Document:
    """It gathers the mistakes that its reader finds, so that one run shows them all."""

    path: Path
    text: str
    notes: list[str] = field(default_factory=list)  # that its reader has for the user
    _mistakes: list[tuple[int, str]] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            content = io.BytesIO(bounds.read_whole(path, bounds.SUITE_BYTES))
            return cls(path, io.TextIOWrapper(content, "utf-8-sig").read())
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text. Save it in that encoding.") from None

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    def line_at(self, position: int) -> int:
        return self.text.count("\n", 0, position) + 1

    def complain(self, line: int, key: str, message: str) -> None:
        self._mistakes.append((line, printable(f"{self.path}, line {line}: {key}: {message}")))
        if len(self._mistakes) == _MOST_MISTAKES:
            raise InputError(f"{self.error()}\nThere may be more.")

    def refuse_mistakes(self) -> None:
        if self._mistakes:
            raise self.error()

    def error(self) -> InputError:
        ordered = sorted(dict.fromkeys(self._mistakes), key=itemgetter(0))
        return InputError("\n".join(text for _, text in ordered))

    @contextmanager
    def parsing(self) -> Iterator[None]:
        """For what Python's parsers refuse without saying where."""
        try:
            yield
        except InputError:
            raise
        except RecursionError:
            raise InputError(f"{self.path} is {bounds.TOO_DEEP}.") from None
        except ValueError:
            raise InputError(f"{self.path} has a number of thousands of digits.") from None


def unknown(kind: str, name: str, known: Collection[str]) -> str:
    if close := difflib.get_close_matches(name.lower(), known, n=1):
        return f"There is no {kind} {name!r}. Did you mean {close[0]}?"
    return f"There is no {kind} {name!r}. The {kind}s are {', '.join(known)}."


def complaints(error: ValidationError, keys: Collection[str]) -> Iterator[tuple[Location, str]]:
    """Pydantic's findings, in the words of our other errors."""
    for each in error.errors():
        if each["type"] == "extra_forbidden":
            message = unknown("key", str(each["loc"][-1]), keys)
        elif each["type"] == "value_error":
            message = str(each["ctx"]["error"])
        elif each["type"] == "missing":
            message = "It is missing."
        else:
            demand = each["msg"].replace("Input should", "It must")
            message = f"{demand}, not {reprlib.repr(each['input'])}."
        yield each["loc"], message
