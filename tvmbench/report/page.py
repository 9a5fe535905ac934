"""The report as one HTML file, with no script and nothing to fetch."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import jinja2
import msgspec
from markupsafe import Markup, escape

import tvmbench
from tvmbench.escaping import printable
from tvmbench.report import baseline, charts, layout, names, scaling, speedups
from tvmbench.report.entries import Entry, Host, Unreadable, grouped
from tvmbench.report.layout import Column, Sheet

# A chart takes about a tenth of a second to draw, and the tables have every figure anyway.
_LARGE = 2000  # rows
_MOST_PANELS, _MOST_SWEEPS, _MOST_DISTRIBUTIONS = 8, 12, 16
_MOST_BOXES = 20
_MOST_LISTED = 50


def render(
    sheets: Sequence[Sheet],
    unreadable: Sequence[Unreadable],
    comparison: baseline.Comparison | None,
    std: bool,
) -> str:
    entries = [entry for sheet in sheets for entry in sheet.entries]
    colours, large = charts.engine_colours(entries), len(entries) > _LARGE
    panels, sweeps = speedups.panels(entries), scaling.sweeps(entries)
    shown_panels = panels[: 1 if large else _MOST_PANELS]
    shown_sweeps = sweeps[: len(scaling.AXES) if large else _MOST_SWEEPS]
    boxes = _distributions(sheets, 1 if large else _MOST_DISTRIBUTIONS)
    networks: dict[str, list[int]] = {}
    for number, sheet in enumerate(sheets):
        networks.setdefault(sheet.network, []).append(number)

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        counted=names.counted,
        describe=names.describe,
        change=baseline.words,
        friendly=names.friendly,
        printable=printable,
        times=charts.times,
    )
    return environment.get_template("page.html").render(
        version=tvmbench.__version__,
        std=std,
        results=len(entries),
        devices=sorted({entry.device_name for entry in entries}),
        days=sorted({entry.time.date() for entry in entries if entry.time}),
        broken=[entry for entry in entries if entry.status in ("wrong", "failed")],
        unreadable=unreadable,
        comparison=comparison,
        most_listed=_MOST_LISTED,
        colours=colours,
        panels=[(panel, _inline(charts.speedup(panel))) for panel in shown_panels],
        further_panels=len(panels) - len(shown_panels),
        sweeps=[(sweep, _inline(charts.scaling(sweep, colours))) for sweep in shown_sweeps],
        further_sweeps=len(sweeps) - len(shown_sweeps),
        networks=networks,
        sheets=sheets,
        body=lambda sheet: _body(sheet, colours, std),
        distributions={
            number: (setting, _inline(charts.distribution(rows, colours)))
            for number, (setting, rows) in boxes.items()
        },
        hosts=_hosts(entries),
    )


def _inline(svg: str) -> Markup:
    """Matplotlib has escaped its text. A page needs no namespaces, and sets the size itself."""
    opening, rest = svg.split(">", 1)
    opening = re.sub(r' (xmlns[:\w]*|width|height)="[^"]*"', "", opening)
    return Markup(opening + ">" + re.sub(r'<g id="[^"]*"', "<g", rest))


def _distributions(
    sheets: Sequence[Sheet], most: int
) -> dict[int, tuple[str, list[tuple[str, Entry]]]]:
    """By the sheet's number, its rows to chart. Every network gets one before any has a second."""
    turns: dict[str, int] = {}
    sampled = []
    for number, sheet in enumerate(sheets):
        if rows := [entry for entry in sheet.entries if entry.total and len(entry.samples) > 1]:
            turns[sheet.network] = turns.get(sheet.network, 0) + 1
            sampled.append((turns[sheet.network], number, rows))
    return {number: _alike(sheets[number], rows) for _, number, rows in sorted(sampled)[:most]}


def _alike(sheet: Sheet, sampled: list[Entry]) -> tuple[str, list[tuple[str, Entry]]]:
    """Where a table's rows are unlike, the largest group that can be compared."""
    rows = max(grouped(sampled, layout.likeness).values(), key=len) if sheet.caution else sampled
    setting = names.conditions(rows[0], layout.UNLIKE) if sheet.caution else []
    if len(rows) > _MOST_BOXES:
        setting.append(f"the {_MOST_BOXES} fastest")
    places = {id(entry): place for place, entry in enumerate(sheet.entries)}
    rows = rows[:_MOST_BOXES]
    parts = []
    for column in sheet.columns:
        if column.kind == "name" or column.heading == "Run":
            cells = [column.cells[places[id(entry)]] for entry in rows]
            prefix = "cuDNN " * (column.heading == "cuDNN")
            parts += [[cell and prefix + cell for cell in cells]] * (len(set(cells)) > 1)
    cells_by_row = zip(*parts or [list(map(names.engine, rows))], strict=True)
    labels = [", ".join(filter(None, cells)) for cells in cells_by_row]
    return ", ".join(setting), list(zip(labels, rows, strict=True))


def _body(sheet: Sheet, colours: dict[str, str], std: bool) -> Markup:
    """A table's rows. A template would take seconds over a large report's cells."""
    columns = [[_row_tag(entry, colours) for entry in sheet.entries]]
    for column in sheet.columns:
        columns.append(list(map(_cell(column), column.cells)))
        if column.kind == "time":
            columns.append(list(_bars(sheet.entries, std)))
    return Markup("".join("".join(cells) + "</tr>\n" for cells in zip(*columns, strict=True)))


def _row_tag(entry: Entry, colours: dict[str, str]) -> str:
    verdict = entry.change.verdict if entry.change else ""
    if entry.total is None:
        return f'<tr class="{verdict} untimed">'
    return f'<tr class="{verdict}" style="--c:{colours[names.engine(entry)]}">'


def _cell(column: Column) -> Callable[[str], str]:
    if column.is_numeric:  # ours alone
        return f'<td class="{column.kind}">{{}}</td>'.format
    return lambda text: _text_cell(column.kind, text)


@lru_cache(maxsize=4096)
def _text_cell(kind: str, text: str) -> str:
    return f'<td class="{kind}">{f"<span>{escape(text)}</span>" if text else ""}</td>'


def _bars(entries: Sequence[Entry], std: bool) -> Iterator[str]:
    times = [entry.headline(entry.total, std) for entry in entries if entry.total]
    whole = charts.reach(times)
    for ms in times:
        attribute = 'class="cut"' if ms > whole else f'style="width:{ms / whole:.1%}"'
        yield f'<td class="bar"><i {attribute}></i></td>'
    yield from ["<td></td>"] * (len(entries) - len(times))  # the untimed come last


def _hosts(entries: Sequence[Entry]) -> list[Host]:
    hosts = {id(entry.host): entry.host for entry in entries if entry.host and entry.host.cpu}
    return list({msgspec.json.encode(host): host for host in hosts.values()}.values())
