"""The Python API of `report`."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from math import isfinite
from pathlib import Path

from tvmbench import cache
from tvmbench.errors import InputError
from tvmbench.escaping import printable
from tvmbench.report import baseline as baselines
from tvmbench.report import layout, names, reading, records, speedups, text
from tvmbench.report.entries import Entry, Unreadable, fill_in_inputs

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_FORMATS = ("table", "markdown", "csv", "html", "svg", "json")
_ALIASES = {"txt": "table", "md": "markdown", "htm": "html"}
_DEFAULT_THRESHOLD = 5.0
_FILES_NAMED = 10  # in an error


@dataclass(frozen=True, repr=False)
class Report:
    entries: list[Entry]  # in the tables' order
    unreadable: list[Unreadable]
    comparison: baselines.Comparison | None  # with the baseline
    std: bool
    sources: frozenset[str]  # the files that gave it rows, the baseline's included

    @property
    def regressions(self) -> list[Entry]:
        return self.comparison.having("regression") if self.comparison else []

    def render(self, format: str = "table", *, colour: bool = False) -> str:
        """As table, markdown, csv, html or json, or as svg: the first speed-up chart alone."""
        format = choose_format(format)
        if format == "csv":
            return records.as_csv(self.entries)
        if format == "json":
            return records.as_json(self.entries, self.unreadable, self.comparison)
        if format == "svg":
            return self._chart()
        sheets = layout.sheets(self.entries, self.std)
        if format == "html":
            from tvmbench.report import page

            return page.render(sheets, self.unreadable, self.comparison, self.std)
        closing = [str(self.comparison)] if self.comparison else []
        if format == "markdown":
            closing += [f"Left out {each.file}: {each.reason}" for each in self.unreadable]
            return text.markdown(sheets, closing)
        return text.terminal(sheets, closing, colour)

    def save(self, path: str | os.PathLike[str], format: str | None = None) -> None:
        """The format defaults to the one that the file's ending names."""
        path = Path(path).expanduser()
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name a file in it, like report.html.")
        if path.exists() and any(map(path.samefile, filter(os.path.exists, self.sources))):
            raise InputError(f"{path} is one of the results. Write the report to another file.")
        content = self.render(choose_format(format, path))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, encoding="utf-8")

    def __str__(self) -> str:
        return self.render()

    def _repr_markdown_(self) -> str:
        return self.render("markdown")

    def _chart(self) -> str:
        from tvmbench.report import charts

        if not (panels := speedups.panels(self.entries)):
            raise InputError(
                "There is no speed-up to chart. It takes TVM and another engine, or two devices,"
                " on one network under the same conditions: see `tvmbench compare`."
            )
        return charts.speedup(panels[0], titled=True)


def make_report(
    paths: Paths | None = None,
    *,
    std: bool = False,
    baseline: Paths | None = None,
    threshold: float | None = None,
) -> Report:
    """Read result files and folders, by default the user's own `results/`.

    A file that cannot be read raises nothing while others can: see `unreadable`. A significant
    slowdown of more than `threshold` percent (5 by default) since the baseline is in `regressions`.
    """
    if threshold is not None and baseline is None:
        raise InputError("--threshold needs a --baseline to compare with.")
    if threshold is not None and not (isfinite(threshold) and threshold >= 0):
        raise InputError("--threshold must be a percentage of 0 or more, like 5.")
    entries, unreadable = _read(_listed(paths) or [_own_results()])
    earlier, also_unreadable = _read(_listed(baseline)) if baseline is not None else ([], [])
    names.name_devices(entries + earlier)
    fill_in_inputs(entries + earlier)
    speedups.pair_with_tvm(entries)
    limit = _DEFAULT_THRESHOLD if threshold is None else threshold
    comparison = baselines.compare(entries, earlier, limit) if earlier else None
    return Report(
        entries=[entry for table in layout.ranked(entries, std) for entry in table],
        unreadable=list(dict.fromkeys(unreadable + also_unreadable)),
        comparison=comparison,
        std=std,
        sources=frozenset(entry.file for entry in entries + earlier),
    )


def choose_format(name: str | None, path: Path | None = None) -> str:
    """The format that was named, else the one of the file's ending, else a table."""
    word = (name or (path.suffix[1:] if path else "")).lower()
    if (format := _ALIASES.get(word, word)) in _FORMATS:
        return format
    if name:
        raise InputError(f"There is no format {name!r}. The formats are {', '.join(_FORMATS)}.")
    return "table"


def _listed(paths: Paths | None) -> list[Path]:
    several = [paths] if isinstance(paths, str | os.PathLike) else paths or ()
    return [Path(path).expanduser() for path in several]


def _own_results() -> Path:
    folder = cache.data_folder() / "results"
    if not folder.is_dir():
        raise InputError(
            f"There are no results in {folder} yet. Run `tvmbench compare`, or name a folder."
        )
    return folder


def _read(paths: list[Path]) -> tuple[list[Entry], list[Unreadable]]:
    entries, unreadable = reading.read(paths)
    if not entries:
        where = printable(", ".join(map(str, paths[:_FILES_NAMED])))
        causes = [f"{each.file}: {each.reason}" for each in unreadable[:_FILES_NAMED]]
        advice = "A report takes the .json files of `run`, `compare`, `suite` and cnn-benchmarks."
        raise InputError("\n".join([f"There are no results in {where}. {advice}", *causes]))
    return entries, unreadable
