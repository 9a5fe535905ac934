"""Reads our own suite files. `docs/suites.md` describes them."""

import re
import reprlib
import tomllib
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from pydantic import ValidationError

from tvmbench import bounds
from tvmbench.errors import InputError
from tvmbench.escaping import printable
from tvmbench.settings import as_list
from tvmbench.suites import sources
from tvmbench.suites.document import Document, Location, complaints
from tvmbench.suites.matrix import Cell, Matrix, cells
from tvmbench.suites.sources import Allowed, Source

FORMAT = 1
_KEYS = ("format", "matrix", *Matrix.model_fields)

_COMMENT = re.compile(r"#.*")
_STATEMENT = re.compile(r"""\s*[\w"'-]+\s*=""")
_BLOCK = re.compile(r"""^[ \t]*\[\[?[ \t"']*matrix\b|\{""", re.MULTILINE)
# `tomllib` nests the parts of a.b.c without recursion, at a cost that grows as their square.
_DEEP_KEY = re.compile(rf"""(?:\.\s*(?:[\w-]+|"(?:[^"\\]|\\.)*"|'[^']*')\s*){{{bounds.NESTING}}}""")


def read(document: Document, overrides: Matrix, allowed: Allowed) -> Iterator[Cell]:
    reader = _Reader(document, allowed)
    matrices = reader.matrices()
    alike = Counter(source.name for source in set(reader.sources.values()))
    for matrix in matrices:
        for text in matrix.networks:
            source = reader.sources[text]
            if alike[source.name] > 1:  # such as old/model.onnx and new/model.onnx
                source = replace(source, name=printable(text))
            yield from cells(matrix.under(overrides), source)


class _Reader:
    def __init__(self, document: Document, allowed: Allowed) -> None:
        self._document, self._allowed = document, allowed
        self.sources: dict[str, Source] = {}

    def matrices(self) -> list[Matrix]:
        top = _parse(self._document)
        version, given = top.pop("format", FORMAT), as_list(top.pop("matrix", []))
        if version != FORMAT:
            message = f"This tvmbench reads format {FORMAT}, not {reprlib.repr(version)}."
            self._complain(("format",), f"{message} Upgrade it if need be.")
        elif not all(isinstance(table, dict) for table in given):
            self._complain(("matrix",), "It must be a table, under the heading [[matrix]].")
        self._document.refuse_mistakes()
        shared = self._matrix(top, ())
        blocks = [self._matrix(table, ("matrix", i)) for i, table in enumerate(given)]
        self._document.refuse_mistakes()
        matrices = [shared.under(block) for block in blocks] or [shared]
        for i in (i for i, matrix in enumerate(matrices) if not matrix.networks):
            line = _line_of(self._document, ("matrix", i)) if blocks else 1
            message = 'It is missing. Write it like networks = ["resnet-50"].'
            self._document.complain(line, "networks", message)
        self._document.refuse_mistakes()
        return matrices

    def _matrix(self, table: dict[str, Any], where: Location) -> Matrix:
        for text in as_list(table.get("networks")):
            if isinstance(text, str) and (message := self._find(text)):
                self._complain((*where, "networks"), message, text)
        if table.get("pretrained") is True and not self._allowed.download:
            message = "Trained weights are on the network. To fetch them, pass --allow-download."
            self._complain((*where, "pretrained"), message)
        try:
            return Matrix.model_validate(table)
        except ValidationError as error:
            for (key, *place), message in complaints(
                error, Matrix.model_fields if where else _KEYS
            ):
                item = as_list(table[str(key)])[int(place[0])] if place else None
                self._complain((*where, key), message, item)
            return Matrix()

    def _find(self, text: str) -> str | None:
        try:
            if text not in self.sources:
                self.sources[text] = sources.find(text, self._document.path.absolute().parent)
        except InputError as error:
            return str(error)
        return self._allowed.refusal(self.sources[text])

    def _complain(self, location: Location, message: str, item: object = None) -> None:
        line = _line_of(self._document, location, item)
        self._document.complain(line, str(location[-1]), message)


def _parse(document: Document) -> dict[str, Any]:
    with document.parsing():
        if any(
            line.count(".") >= bounds.NESTING and _DEEP_KEY.search(line) for line in document.lines
        ):
            raise RecursionError
        try:
            return tomllib.loads(document.text)
        except tomllib.TOMLDecodeError as error:
            line = _statement_before(document, str(error))
            key = re.split(r"[=:]", document.lines[line - 1])[0].strip()
            document.complain(line, key, f"This is not valid TOML. {error}.")
            raise document.error() from None


def _statement_before(document: Document, error: str) -> int:
    """Where the faulty statement starts. The parser may notice a missing bracket lines later."""
    lines, place = document.lines, re.search(r"\(at line (\d+), column \d+\)$", error)
    noticed = int(place[1]) if place else len(lines)
    try:
        tomllib.loads("\n".join(lines[: noticed - 1]))
    except tomllib.TOMLDecodeError:
        earlier = range(noticed - 1, 0, -1)
        return next((number for number in earlier if _STATEMENT.match(lines[number - 1])), noticed)
    return noticed


def _line_of(document: Document, location: Location, item: object = None) -> int:
    """`tomllib` keeps no positions, so look for the block, the key in it, and a list's item."""
    text, at = _COMMENT.sub(lambda comment: " " * len(comment[0]), document.text), 0
    for part in location:
        if isinstance(part, int):
            found = next(islice(_BLOCK.finditer(text), part, None), None)
        else:
            found = re.compile(rf"""(?<![\w-]){re.escape(part)}["' \t]*[=.\]]""").search(text, at)
        at = found.start() if found else at
    if isinstance(item, str | int | float):
        found = re.compile(rf"(?<![\w.-]){re.escape(str(item))}(?![\w.-])").search(text, at)
        if found and text.count("=", at, found.start()) == 1:  # and not in a later statement
            at = found.start()
    return document.line_at(at)
