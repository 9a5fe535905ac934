"""Tables for the terminal and in Markdown."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from rich.cells import cell_len

from tvmbench.report.layout import Column, Sheet

_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}
_MARKUP = re.compile(
    r"[\\`*\[\]<>&|~$#@]"
    r"|(?<![^\W_])_|_(?![^\W_])"  # an underscore within a word is no emphasis
    r"|:(?=//|\w+:)|(?<=www)\.",  # bare links and emoji
    re.IGNORECASE,
)
_LIST_MARKER = re.compile(r"^(\d*)([-+.)])(?=\s|-|$)")
_BOLD, _DIM, _RED, _GREEN, _YELLOW = 1, 2, 31, 32, 33
_COLOURS = {"regression": _RED, "slower": _YELLOW, "faster": _GREEN, "fixed": _GREEN}


def terminal(sheets: Sequence[Sheet], closing: Sequence[str], colour: bool) -> str:
    """Padded here, since Rich's tables take about a millisecond a row."""

    def styled(line: str, style: int | None) -> str:
        return f"\x1b[{style}m{line}\x1b[0m" if colour and style else line

    lines = []
    for sheet in sheets:
        padded = [_padded(column, [column.heading, *column.cells]) for column in sheet.columns]
        heading, *rows = ("  ".join(cells).rstrip() for cells in zip(*padded, strict=True))
        lines += [styled(sheet.title, _BOLD), *filter(None, [sheet.shared])]
        lines += [styled(heading, _BOLD), "-" * cell_len(heading)]
        for entry, row in zip(sheet.entries, rows, strict=True):
            verdict = _COLOURS.get(entry.change.verdict) if entry.change else None
            lines.append(styled(row, verdict or (None if entry.total else _DIM)))
        lines += [styled(sheet.caution, _YELLOW)] if sheet.caution else []
        lines += [*(styled(note, _DIM) for note in sheet.notes), ""]
    return "\n".join([*lines, *closing]).rstrip() + "\n"


def markdown(sheets: Sequence[Sheet], closing: Sequence[str]) -> str:
    blocks = [block for sheet in sheets for block in _markdown_blocks(sheet) if block]
    return "\n\n".join([*blocks, *map(_escaped_line, closing)]) + "\n"


def _markdown_blocks(sheet: Sheet) -> Iterator[str]:
    yield f"## {_escaped(sheet.title)}"
    yield _escaped_line(sheet.shared)
    padded = []
    for column in sheet.columns:
        cells = column.cells if column.is_numeric else map(_escaped, column.cells)
        heading, *rows = _padded(column, [column.heading, *cells])
        padded.append([heading, "-" * (len(heading) - 1) + "-:"[column.is_numeric], *rows])
    yield "\n".join(f"| {' | '.join(cells)} |" for cells in zip(*padded, strict=True))
    yield sheet.caution and f"**{sheet.caution}**"
    yield "\n".join(f"- {_escaped_line(note)}" for note in sheet.notes)


@lru_cache(maxsize=4096)
def _escaped(text: str) -> str:
    return _MARKUP.sub(lambda match: _ENTITIES.get(match[0], "\\" + match[0]), text)


def _escaped_line(text: str) -> str:
    return _LIST_MARKER.sub(r"\1\\\2", _escaped(text.strip()))


def _padded(column: Column, cells: Sequence[str]) -> list[str]:
    if column.is_numeric:
        width = max(map(len, cells))
        return [cell.rjust(width) for cell in cells]
    widths = {cell: cell_len(cell) for cell in set(cells)}
    width = max(widths.values())
    return [cell + " " * (width - widths[cell]) for cell in cells]
