"""Charts as SVG, by Matplotlib. Sizes are in points, which a page takes as its pixels."""

import io
import re
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from math import ceil
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure

from tvmbench.bench.statistics import Ratio
from tvmbench.engines.engine import ENGINES, TVM
from tvmbench.escaping import printable
from tvmbench.report import names
from tvmbench.report.entries import Entry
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
_STEP = 26  # from one bar to the next
_MOST_NETWORKS, _MOST_ACROSS, _MOST_DOTS = 40, 6, 80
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
    rivals, places = cycle(_RIVALS), {name: place for place, name in enumerate(ENGINES)}
    return {
        names.engine(found[key]): _OURS if key == (TVM, "") else next(rivals)
        for key in sorted(found, key=lambda key: (places.get(key[0], len(places)), key))
    }


def speedup(panel: Panel, titled: bool = False) -> str:
    """A row for each network and a column of bars for each rival, all on one scale."""
    networks, rivals = panel.networks[:_MOST_NETWORKS], list(panel.columns)
    labels = [_short(network, 30) for network in networks]
    offsets = [_STEP * (number + 0.5) for number in range(len(networks))]
    if with_mean := len(networks) > 1:
        labels.append("Geometric mean")
        offsets.append(offsets[-1] + _STEP + 10)
    bands = ceil(len(rivals) / _MOST_ACROSS)
    across, left = ceil(len(rivals) / bands), 48 + _LETTER * max(map(len, labels))
    pitch, depth = (_WIDTH - left - 8) / across, offsets[-1] + _STEP / 2
    headings = [_wrapped("vs " * panel.of_tvm + name, int(pitch / 8.5)) for name in rivals]
    head = 24 + 15 * max(map(len, headings))
    tops = [56 * titled + head + (head + depth) * band for band in range(bands)]
    drawn = [own[n] for own in panel.columns.values() for n in networks if n in own]
    whole = max(reach([each.value for each in drawn]), 1.1)

    with _canvas(_WIDTH, height := tops[-1] + depth + 38) as figure:
        axes = _plain_axes(figure, _WIDTH, height)
        if titled:
            axes.text(16, 30, _short(panel.title, 90), size=18, weight="bold")
            axes.text(16, 52, _short(panel.setting, 140), color=_MUTED)
        for top in tops:
            for number, (offset, label) in enumerate(zip(offsets, labels, strict=True)):
                weight = "normal" if number < len(networks) else "bold"
                axes.text(16, top + offset + 4.5, label, weight=weight)
            if with_mean:
                axes.plot([16, _WIDTH - 16], [top + depth - _STEP - 5] * 2, color=_RULE)
        for number, (name, column) in enumerate(panel.columns.items()):
            x, top = left + pitch * (number % across), tops[number // across]
            for up, line in enumerate(reversed(headings[number])):
                axes.text(x, top - 8 - 15 * up, line, weight="bold")
            bars = [
                (top + offset, column[network], (name, network) in panel.noted)
                for offset, network in zip(offsets, networks, strict=False)
                if network in column
            ]
            bars += [(top + offsets[-1], Ratio(panel.mean(name)), False)] * with_mean
            scale = (pitch - 64) / whole
            _bars(axes, x, scale, whole, bars)
            axes.plot([x + scale] * 2, [top, top + depth], color=_INK, lw=0.8, dashes=(3, 3))
        key = f"Past the dashed line, {'TVM' if panel.of_tvm else 'the device'} is faster."
        key += " Whiskers are 95% intervals." * any(each.low for each in drawn)
        key += " * What it ran differs: see its row's note." * bool(panel.noted)
        if len(panel.networks) > len(networks):
            key += f" The mean is of all {len(panel.networks)}."
        axes.text(16, height - 14, key, size=12, color=_MUTED)
        return _svg(figure)


def _bars(
    axes: Axes, x: float, scale: float, whole: float, bars: Sequence[tuple[float, Ratio, bool]]
) -> None:
    """Each has its height on the chart, its speed-up, and whether it gets a star."""
    outlines, colours, whiskers = [], [], []
    for y, each, starred in bars:
        end, tip = x + scale * min(each.value, whole), 6 * (each.value > whole)
        outlines.append([(x, y - 8), (end - tip, y - 8), (end, y), (end - tip, y + 8), (x, y + 8)])
        colours.append(_TIED if each.is_tie else _AHEAD if each.value >= 1 else _BEHIND)
        if each.low and each.high and not tip:
            low, high = (x + scale * min(limit, whole) for limit in (each.low, each.high))
            whiskers.append([(low, y), (end := max(end, high), y)])
        words = ("tie" if each.is_tie else times(each.value)) + "*" * starred
        axes.text(max(end, x + scale) + 5, y + 4.3, words, size=12)
    axes.add_collection(PolyCollection(outlines, facecolors=colours, linewidths=0), autolim=False)
    axes.add_collection(LineCollection(whiskers, colors=_INK, linewidths=1.2), autolim=False)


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

        axes = _axes(figure, middle + 20, 50, 32, 6)
        relative = 100 * (quantiles / quantiles[:, 2:3] - 1)
        for y, ((_, entry), shade) in enumerate(zip(rows, shades, strict=True)):
            ranks = np.linspace(0, 1, min(len(entry.samples), _MOST_DOTS))
            dots = 100 * (np.quantile(entry.samples, ranks, method="nearest") / quantiles[y, 2] - 1)
            jitter = (np.arange(len(dots)) * 0.618 % 1 - 0.5) * 0.6
            axes.plot(dots, y + jitter, "o", color=shade, ms=3.5, mew=0, alpha=0.5)
        # A long tail runs off this side, and shows on the other.
        furthest = min(relative.max(), max(4 * relative[:, 3].max(), 50))
        limits = 1.15 * min(relative.min(), -1), 1.15 * max(furthest, 1)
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
            xs, ys = zip(*sorted(points.items()), strict=True)
            ours = colours[title] == _OURS
            axes.plot(
                np.log2(xs), ys, "o-", color=colours[title], ms=4.5, lw=1.6 + ours, zorder=2 + ours
            )
        shown = steps[:: ceil(len(steps) / 8)]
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
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def _wrapped(text: str, width: int) -> list[str]:
    return textwrap.wrap(printable(text), width, max_lines=4, placeholder="…")
