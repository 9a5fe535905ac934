"""Progress and errors on stderr, results on stdout."""

from __future__ import annotations

import signal
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager

import typer
from pydantic import BaseModel
from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from tvmbench import cache
from tvmbench.bench.result import Result, UnsavedError
from tvmbench.engines.engine import TVM
from tvmbench.errors import TvmbenchError
from tvmbench.progress import Event, Note, Progress, Stage, TuningStatus
from tvmbench.report.table import milliseconds

_KERNELS_SHOWN = 10
_SECONDS_BETWEEN_LINES = 10  # where stderr is no terminal
_INTERRUPTED = 130


class _Display:
    """A live view on a terminal, and plain lines elsewhere. It draws only when told something."""

    def __init__(self, console: Console, live: Live) -> None:
        self._console, self._live = console, live
        self._last: Event | None = None
        self._next_line = 0.0
        self._notes: set[Note] = set()

    def __call__(self, event: Event) -> None:
        if isinstance(event, Note):
            if event not in self._notes:
                self._console.print(Text(event.text), soft_wrap=True)
            self._notes.add(event)
        elif self._console.is_terminal:
            view = Text(f"{event.text}...") if isinstance(event, Stage) else _tuning_view(event)
            self._live.update(view, refresh=True)
        elif isinstance(event, Stage):
            if event != self._last:
                self._console.print(Text(f"{event.text}..."), soft_wrap=True)
        elif time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
            self._console.print(_headline(event), soft_wrap=True)
        self._last = event


@contextmanager
def session(context: typer.Context) -> Iterator[Progress]:
    """Show progress while the body runs, and turn its errors into messages and exit codes."""
    console = Console(stderr=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
    try:
        with live:
            yield _Display(console, live)
    except KeyboardInterrupt:
        console.print("Stopped. What was finished is saved, and `tune` and `suite` resume from it.")
        raise typer.Exit(_INTERRUPTED) from None
    except Exception as error:
        if context.params["debug"] or context.find_root().params["debug"]:
            raise
        message = _message(error)
        console.print(Text.assemble(("Error: ", "bold red"), message), soft_wrap=True)
        raise typer.Exit(error.exit_code if isinstance(error, TvmbenchError) else 1) from None


def _message(error: Exception) -> str:
    if isinstance(error, OSError):
        return cache.explain(error)
    if isinstance(error, TvmbenchError):
        return str(error)
    return f"{error!r}\nRun again with --debug for the details."


@contextmanager
def showing_unsaved(
    render: Callable[[Result], Iterable[RenderableType]], as_json: bool
) -> Iterator[None]:
    try:
        yield
    except UnsavedError as error:
        print_result(error.result, render, as_json)
        raise


def print_result[Printed: BaseModel](
    result: Printed, render: Callable[[Printed], Iterable[RenderableType]], as_json: bool
) -> None:
    if as_json:
        print(result.model_dump_json(indent=1))
    else:
        for part in render(result):
            Console().print(part, soft_wrap=isinstance(part, Text))


def show(
    result: Result,
    render: Callable[[Result], Iterable[RenderableType]],
    as_json: bool,
    named_engines: Collection[str] = (),
) -> None:
    """Print a result, and exit with 1 if TVM or an engine that was asked for by name went wrong."""
    print_result(result, render, as_json)
    console = Console(stderr=True, soft_wrap=True)
    console.print(Text(f"Saved in {result.path}", style="dim"))
    counted = [row for row in result.results if row.engine in (TVM, *named_engines)]
    if bad := [row for row in counted if row.status in ("wrong", "failed")]:
        for row in bad:
            console.print(Text(f"Error: {row.network} in {row.engine}: {row.reason}"))
        raise typer.Exit(1)


def _headline(status: TuningStatus) -> Text:
    tried = sum(kernel.best_ms is not None for kernel in status.kernels)
    parts = [f"{tried}/{len(status.kernels)} kernels", f"{status.trials} trials"]
    if status.before_ms:
        parts.append(f"best so far about {milliseconds(status.estimate_ms)} ms")
    if status.seconds_left is not None:
        parts.append(f"{status.seconds_left:.0f} s left")
    return Text(f"{status.network}: {', '.join(parts)}")


def _tuning_view(status: TuningStatus) -> RenderableType:
    table = Table("Kernel", "Template", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in ("Uses", "Trials", "First ms", "Best ms"):
        table.add_column(heading, justify="right")
    for kernel in status.kernels[:_KERNELS_SHOWN]:
        times = (milliseconds(ms) if ms else "" for ms in (kernel.first_ms, kernel.best_ms))
        table.add_row(kernel.name, kernel.template, str(kernel.uses), str(kernel.trials), *times)
    return Group(table, _headline(status))
