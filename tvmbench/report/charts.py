"""Charts as SVG, by Matplotlib. Sizes are in points, which a page takes as its pixels."""

import io
import re
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from tvmbench.engines.engine import TVM
from tvmbench.report import names
from tvmbench.report.entries import Entry, Speedup
from tvmbench.report.scaling import Sweep
from tvmbench.report.speedups import Panel

_INK, _MUTED, _RULE = "#1c2430", "#667085", "#e4e7ec"
_OURS, _AHEAD, _BEHIND, _TIED = "#2563eb", "#5b8def", "#f0995a", "#c2c8d2"
_RIVALS = (
    *("#e8833a", "#12a594", "#9b59d0", "#d6457c", "#8a9a1b"),
    *("#64748b", "#b07a4e", "#38b2e0", "#d4a900", "#a3332b"),
)
_WIDTH = 1000
_LETTER = 7  # about as wide as one is
_MOST_NETWORKS, _MOST_DOTS = 40, 80
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # text stays text
    "svg.hashsalt": "tvmbench",
    "text.parse_math": False,
    "text.color": _INK,
    "font.size": 13,
    "font.sans-serif": ["DejaVu Sans"],
    "axes.edgecolor": _RULE,
    "axes.labelcolor": _MUTED,
    "axes.axisbelow": True,
    "grid.color": _RULE,
    **{f"axes.spines.{side}": False for side in ("top", "right", "left")},
    **{f"{axis}tick.color": _MUTED for axis in "xy"},
    **{f"{axis}tick.major.size": 0 for axis in "xy"},
    **{f"{axis}tick.major.pad": 6 for axis in "xy"},
}
_FONTS = "system-ui, 'Segoe UI', Helvetica, Arial, sans-serif"


def engine_colours(entries: Sequence[Entry]) -> dict[str, str]:
    """By title. Each engine keeps its colour throughout a page."""
    found = {(entry.engine, entry.variant or ""): entry for entry in entries if entry.total}
    rivals = cycle(_RIVALS)
    return {
        names.engine(found[key]): _OURS if key == (TVM, "") else next(rivals)
        for key in sorted(found, key=lambda key: (key != (TVM, ""), key))
    }


def speedup(panel: Panel, titled: bool = False) -> str:
    """A row for each network and a column of bars for each rival, all on one scale."""
    networks, step = panel.networks[:_MOST_NETWORKS], 26
    labels = [_short(network, 30) for network in networks]
    columns = [[own.get(network) for network in networks] for own in panel.columns.values()]
    if with_mean := len(networks) > 1:
        labels.append("Geometric mean")
        for name, column in zip(panel.columns, columns, strict=True):
            column.append(Speedup(panel.mean(name)))
    left = 48 + _LETTER * max(map(len, labels))
    pitch = min((_WIDTH - left - 8) / len(columns), 400)
    prefix = "vs " if panel.of_tvm else ""
    headings = [_wrapped(prefix + name, int(pitch / (_LETTER + 0.5))) for name in panel.columns]
    top = 60 * titled + 20 + 15 * max(heading.count("\n") + 1 for heading in headings)
    rows = [top + step * (number + 0.5) for number in range(len(labels))]
    rows[-1] += 10 * with_mean
    bottom = rows[-1] + step / 2
    values = [each.value for column in columns for each in column if each]
    whole = max(reach(values), 1.1)
    scale = (pitch - 58) / whole

    with _canvas(_WIDTH, bottom + 38) as figure:
        axes = _plain_axes(figure, _WIDTH, bottom + 38)
        if titled:
            axes.text(16, 30, _short(panel.title, 90), size=18, weight="bold")
            axes.text(16, 52, _short(panel.setting, 140), color=_MUTED)
        for y, label in zip(rows, labels, strict=True):
            bold = with_mean and y == rows[-1]
            axes.text(16, y + 4.5, label, weight="bold" if bold else "normal")
        if with_mean:
            axes.plot([16, left + pitch * len(columns) - 8], [bottom - step - 5] * 2, color=_RULE)
        bars, colours, whiskers = [], [], []
        for number, (heading, column) in enumerate(zip(headings, columns, strict=True)):
            x = left + pitch * number
            for up, line in enumerate(reversed(heading.split("\n"))):
                axes.text(x, top - 10 - 15 * up, line, weight="bold")
            for y, each in zip(rows, column, strict=True):
                if each is None:
                    continue
                end, tip = x + scale * min(each.value, whole), 6 * (each.value > whole)
                bars.append(
                    [(x, y - 8), (end - tip, y - 8), (end, y), (end - tip, y + 8), (x, y + 8)]
                )
                colours.append(_TIED if each.is_tie else _AHEAD if each.value >= 1 else _BEHIND)
                if each.low and each.high and not tip:
                    low, high = (x + scale * min(limit, whole) for limit in (each.low, each.high))
                    whiskers.append((y, low, end := max(end, high)))
                words = "tie" if each.is_tie else times(each.value)
                axes.text(max(end, x + scale) + 5, y + 4.3, words, size=12)
        axes.add_collection(PolyCollection(bars, facecolors=colours, linewidths=0))
        if whiskers:
            axes.hlines(*zip(*whiskers, strict=True), color=_INK, linewidth=1.2)
        parity = [left + pitch * number + scale for number in range(len(columns))]
        axes.vlines(parity, top, bottom, color=_INK, linewidth=0.8, linestyles=(0, (3, 3)))
        key = f"Past the dashed line, {'TVM' if panel.of_tvm else 'the device'} is faster."
        key += " Whiskers are 95% intervals." * bool(whiskers)
        if len(panel.networks) > len(networks):
            key += f" The mean is of all {len(panel.networks)} networks."
        axes.text(16, bottom + 24, key, size=12, color=_MUTED)
        return _svg(figure)


def distribution(rows: Sequence[tuple[str, Entry]], colours: Mapping[str, str]) -> str:
    """Each labelled entry's samples twice: in ms, and about its own median, where shapes show."""
    labels = [_short(label, 40) for label, _ in rows]
    left, height = 40 + _LETTER * max(map(len, labels)), 24 * len(rows) + 56
    middle = (left + _WIDTH) / 2
    quantiles = np.array([np.percentile(e.samples, [1, 25, 50, 75, 99]) for _, e in rows])
    shades = [colours[names.engine(entry)] for _, entry in rows]
    with _canvas(_WIDTH, height) as figure:
        for y, label in enumerate(labels):
            figure.text(16 / _WIDTH, 1 - (22.5 + 24 * y) / height, label)

        axes = _axes(figure, left, 50, _WIDTH - middle + 20, 6)
        least, most = quantiles.min(), quantiles.max()
        if least > 0 and most > 8 * least:
            axes.set(xscale="log", xlim=(least / 1.2, most * 1.2), xlabel="ms, on a log scale")
            steps = (1, 2, 5) if most < 200 * least else (1,)
            axes.xaxis.set_major_locator(ticker.LogLocator(subs=steps))
            axes.xaxis.set_minor_locator(ticker.NullLocator())
        else:
            axes.set(xlim=(0, most * 1.05), xlabel="ms")
            axes.xaxis.set_major_locator(_round_ticks(5))
        axes.xaxis.set_major_formatter("{x:,g}")
        _boxes(axes, quantiles, shades)

        axes = _axes(figure, middle + 20, 50, 24, 6)
        relative = 100 * (quantiles / quantiles[:, 2:3] - 1)
        for y, ((_, entry), shade) in enumerate(zip(rows, shades, strict=True)):
            ranks = np.linspace(0, 1, min(len(entry.samples), _MOST_DOTS))
            dots = 100 * (np.quantile(entry.samples, ranks, method="nearest") / quantiles[y, 2] - 1)
            jitter = (np.arange(len(dots)) * 0.618 % 1 - 0.5) * 0.6
            axes.plot(dots, y + jitter, "o", color=shade, ms=3.5, mew=0, alpha=0.5)
        limits = 1.15 * min(relative.min(), -1), 1.15 * max(relative.max(), 1)
        axes.set(xlim=limits, xlabel="about each one's median")
        axes.xaxis.set_major_locator(_round_ticks(6))
        axes.xaxis.set_major_formatter(lambda x, _: f"{x:+g}%" if x else "0")
        _boxes(axes, relative, shades)
        return _svg(figure)


def _boxes(axes: Axes, quantiles: np.ndarray, shades: Sequence[str]) -> None:
    low, first, median, third, high = quantiles.T
    ys = np.arange(len(quantiles))
    boxes = [
        [(a, y - 0.34), (b, y - 0.34), (b, y + 0.34), (a, y + 0.34)]
        for y, a, b in zip(ys, first, third, strict=True)
    ]
    faces = [shade + "30" for shade in shades]
    axes.add_collection(PolyCollection(boxes, facecolors=faces, edgecolors=shades))
    axes.hlines(ys, low, high, colors=shades, linewidth=1)
    axes.vlines(median, ys - 0.34, ys + 0.34, colors=shades, linewidth=2.5, zorder=3)
    axes.set(ylim=(len(ys) - 0.5, -0.5), yticks=[])
    axes.grid(axis="x")


def _round_ticks(most: int) -> ticker.Locator:
    return ticker.MaxNLocator(most, steps=[1, 2, 5, 10])


def reach(values: Sequence[float]) -> float:
    """What a whole bar stands for. A far larger value is cut short, not to flatten the others."""
    usual = 4 * float(np.median(values))
    return min(max(values), 1.2 * max(value for value in values if value <= usual))


def scaling(sweep: Sweep, colours: Mapping[str, str]) -> str:
    steps = sorted({step for points in sweep.lines.values() for step in points})
    with _canvas(330, 230) as figure:
        axes = _axes(figure, 56, 42, 12, 26)
        for title, points in sweep.lines.items():
            own = sorted(points)
            style = (
                {"linewidth": 2.6, "zorder": 3} if colours[title] == _OURS else {"linewidth": 1.6}
            )
            axes.plot(
                np.log2(own), [points[x] for x in own], "o-", color=colours[title], ms=4.5, **style
            )
        shown = steps[:: -(-len(steps) // 8)]
        axes.set_xticks(np.log2(shown), list(map(str, shown)))
        axes.set_ylim(0, 1.08 * max(max(points.values()) for points in sweep.lines.values()))
        axes.yaxis.set_major_locator(_round_ticks(5))
        axes.yaxis.set_major_formatter(
            ticker.EngFormatter(sep="") if axes.get_ylim()[1] > 1e4 else "{x:,g}"
        )
        axes.grid(axis="y")
        figure.text(0.57, 0.02, sweep.axis, ha="center", color=_MUTED)
        figure.text(0.01, 0.94, "samples/s", color=_MUTED)
        return _svg(figure)


def times(value: float) -> str:
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f}\N{MULTIPLICATION SIGN}"


@contextmanager
def _canvas(width: float, height: float) -> Iterator[Figure]:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently")  # the viewer has the fonts
        yield Figure(figsize=(width / 72, height / 72))


def _axes(figure: Figure, left: float, below: float, right: float, above: float) -> Axes:
    width, height = figure.get_size_inches() * 72
    box = left / width, below / height, 1 - (left + right) / width, 1 - (below + above) / height
    return figure.add_axes(box)


def _plain_axes(figure: Figure, width: float, height: float) -> Axes:
    """In points from the top left corner."""
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()
    return axes


def _svg(figure: Figure) -> str:
    out = io.StringIO()
    figure.savefig(out, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg = out.getvalue()
    # Matplotlib names the font that it measured with, which few viewers have.
    return re.sub(r"(<text [^>]*?)'DejaVu Sans'[^;\"]*", rf"\1{_FONTS}", svg[svg.index("<svg") :])


def _short(text: str, most: int) -> str:
    """Long names, such as paths, differ at either end."""
    text = names.printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def _wrapped(text: str, width: int) -> str:
    return textwrap.fill(names.printable(text), width, max_lines=4, placeholder="…")
