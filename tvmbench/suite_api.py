"""The Python API of `suite`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tvmbench.bench import sweep
from tvmbench.bench.result import Machine
from tvmbench.errors import InputError
from tvmbench.progress import Note, Progress, silent
from tvmbench.settings import PathLike
from tvmbench.suites import dlbench, folder, plan, tables
from tvmbench.suites.document import complaints
from tvmbench.suites.folder import Folder, SuiteResult
from tvmbench.suites.matrix import Cell, Matrix
from tvmbench.suites.runner import Runner, merged
from tvmbench.suites.sources import Allowed


def run_suite(
    file: PathLike,
    *,
    out: PathLike | None = None,
    dry_run: bool = False,
    allow_code: bool = False,
    allow_download: bool = False,
    engines: Sequence[str] | None = None,
    target: Sequence[str] | None = None,
    threads: int | str | Sequence[int] | None = None,
    tune_seconds: float | None = None,
    repeat: int | None = None,
    warmup: int | None = None,
    progress: Progress = silent,
) -> SuiteResult:
    """Measure each cell of a TOML suite, MNN's `config.json` or a dlbench `.config`.

    Rows that `out` holds already are kept. `engines` and what follows it replace the file's
    settings. A cell that fails raises nothing: see its rows' `status`.
    """
    path = Path(file).expanduser()
    overrides = _overrides(
        engines=_listed(engines),
        targets=_listed(target),
        threads=None if threads is None else _counts(threads),
        tune_seconds=tune_seconds,
        repeat=repeat,
        warmup=warmup,
    )
    cells = plan.read(path, overrides, Allowed(allow_code, allow_download), progress)
    machine = Machine.describe(plan.host())
    result = SuiteResult(machine=machine, named_engines={n for c in cells for n in c.engines})
    if dry_run:
        result.results = [row for cell in cells for row in plan.rows(cell)]
        return result

    destination = Path(out).expanduser().absolute() if out else folder.usual(path)
    with folder.opened(destination, machine) as opened:
        runner = Runner(opened, machine, progress)
        if earlier := sum(cell.key in opened.entries for cell in cells):
            runner.report(Note(f"Resuming: {destination} has {earlier} of {len(cells)} cells."))
        else:
            runner.report(Note(f"Running {path.name} into {destination}."))
        if left := {k for k, e in opened.entries.items() if e.rows} - {c.key for c in cells}:
            where = f"Only {folder.JOURNAL} keeps the rows of cells that the suite no longer has"
            runner.report(Note(f"{where} ({len(left)})."))
        _publish(result, cells, opened)
        for number, cell in enumerate(cells, 1):
            if runner.finish(cell, f"Cell {number} of {len(cells)}: {cell}"):
                _publish(result, cells, opened)
        result.complete = True
        _publish(result, cells, opened)
    return result


def _listed(names: Sequence[str] | None) -> Sequence[str] | None:
    return names.replace(",", " ").split() if isinstance(names, str) else names


def _counts(threads: object) -> list[int | None]:
    return [point.options["threads"] for point in sweep.points({"threads": threads})]


def _overrides(**given: Any) -> Matrix:
    try:
        return Matrix.model_validate({k: v for k, v in given.items() if v is not None})
    except ValidationError as error:
        found = complaints(error, ())
        raise InputError("\n".join(f"{key}: {message}" for (key, *_), message in found)) from None


def _publish(result: SuiteResult, cells: Sequence[Cell], opened: Folder) -> None:
    """Bring the result and its files up to date with the journal, in the order of the suite."""
    done = [(cell, opened.entries[cell.key]) for cell in cells if cell.key in opened.entries]
    result.results = [row for _, entry in done for row in entry.rows]
    result.machine = merged([result.machine, *(entry.machine for _, entry in done)])
    result.path = opened.path / folder.RESULT
    if any(cell.label for cell in cells):
        lines = [
            (cell.label.experiment, row)
            for cell, entry in done
            for row in entry.rows
            if isinstance(cell.label, dlbench.Label)
        ]
        opened.write(folder.TABLE, tables.as_dlbench_csv(lines))
        opened.write(folder.DETAILS, tables.as_csv(result.results))
    else:
        opened.write(folder.TABLE, tables.as_csv(result.results))
    result.save()  # last, since a folder that it calls complete is never opened again
