"""Reads our own suite files. `docs/suites.md` describes them."""

import re
import tomllib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from tvmbench.errors import InputError
from tvmbench.settings import as_list
from tvmbench.suites import sources
from tvmbench.suites.document import Document, Location, Mistake, complaints
from tvmbench.suites.matrix import Cell, Matrix, cells
from tvmbench.suites.sources import Source

FORMAT = 1
_KEYS = ("format", "matrix", *Matrix.model_fields)


def read(document: Document, overrides: Matrix, allow_code: bool) -> Iterator[Cell]:
    reader = _Reader(document, allow_code)
    matrices = reader.matrices()
    if reader.mistakes:
        raise document.error(reader.mistakes)
    alike = Counter(source.name for source in set(reader.sources.values()))
    for matrix in matrices:
        for text in matrix.networks:
            source = reader.sources[text]
            if alike[source.name] > 1:  # such as old/model.onnx and new/model.onnx
                source = replace(source, name=text)
            yield from cells(matrix.under(overrides), source)


class _Reader:
    """Gathers every mistake, so that one run shows them all."""

    def __init__(self, document: Document, allow_code: bool) -> None:
        self._document, self._allow_code = document, allow_code
        self.sources: dict[str, Source] = {}
        self.mistakes: list[Mistake] = []

    def matrices(self) -> list[Matrix]:
        top = _parse(self._document)
        version, given = top.pop("format", FORMAT), top.pop("matrix", [])
        if version != FORMAT:
            message = (
                f"This tvmbench reads format {FORMAT}, not {version!r}. Upgrade it if need be."
            )
            self._complain(("format",), message)
            return []
        if not all(isinstance(table, dict) for table in as_list(given)):
            self._complain(("matrix",), "It must be a table, under the heading [[matrix]].")
            return []
        shared = self._matrix(top, ())
        blocks = [self._matrix(table, ("matrix", i)) for i, table in enumerate(as_list(given))]
        matrices = [shared.under(block) for block in blocks] or [shared]
        if not self.mistakes:
            for i in (i for i, matrix in enumerate(matrices) if not matrix.networks):
                line = _line_of(self._document, ("matrix", i)) if blocks else 1
                message = 'It is missing. Write it like networks = ["resnet-50"].'
                self.mistakes.append(Mistake(line, "networks", message))
        return matrices

    def _matrix(self, table: dict[str, Any], where: Location) -> Matrix:
        for i, text in enumerate(as_list(table.get("networks"))):
            if isinstance(text, str) and (message := self._find(text)):
                self._complain((*where, "networks", i), message)
        try:
            return Matrix.model_validate(table)
        except ValidationError as error:
            for location, message in complaints(error, Matrix.model_fields if where else _KEYS):
                self._complain((*where, *location), message)
            return Matrix()

    def _find(self, text: str) -> str | None:
        try:
            source = self.sources[text] = sources.find(text, self._document.path.absolute().parent)
        except (InputError, OSError) as error:
            return str(error)
        return None if self._allow_code else source.refusal

    def _complain(self, location: Location, message: str) -> None:
        key = next(part for part in reversed(location) if isinstance(part, str))
        self.mistakes.append(Mistake(_line_of(self._document, location), key, message))


def _parse(document: Document) -> dict[str, Any]:
    try:
        return tomllib.loads(document.text)
    except tomllib.TOMLDecodeError as error:
        # The parser may notice a missing bracket only lines later.
        line = max(number for number, _ in _beginnings(document)) + 1
        key = re.split(r"[=:]", document.lines[line - 1])[0].strip()
        raise document.error([Mistake(line, key, f"This is not valid TOML. {error}.")]) from None


def _beginnings(document: Document) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each number of lines that are valid by themselves, and what they hold."""
    lines = document.lines
    for count in range(len(lines) + 1):
        with suppress(tomllib.TOMLDecodeError):
            yield count, tomllib.loads("\n".join(lines[:count]))


def _line_of(document: Document, location: Location) -> int:
    """`tomllib` keeps no positions, so find the statement that brings the value in."""
    before = 0
    for count, content in _beginnings(document):
        if (value := _value_at(content, location)) is not None:
            # In a list of several lines, the item's own.
            item = re.compile(rf"(?<![\w.-]){re.escape(str(value))}(?![\w.-])")
            own = (i for i in range(before, count) if item.search(document.lines[i].split("#")[0]))
            return next(own, before) + 1
        before = count
    return 1


def _value_at(content: Any, location: Location) -> Any:
    try:
        for part in location:
            content = as_list(content)[part] if isinstance(part, int) else content[part]
    except LookupError:
        return None
    return content
