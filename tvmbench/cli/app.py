"""The `tvmbench` command. Its modules import the API only when a command runs."""

import sys
from io import TextIOWrapper
from typing import Annotated

import typer

import tvmbench
from tvmbench.cli import (
    compare,
    compile,
    doctor,
    logs,
    networks,
    profile,
    report,
    run,
    serve,
    suite,
    tune,
)

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    tune.tune,
    run.run,
    compare.compare,
    compile.compile,
    profile.profile,
    suite.suite,
    report.report,
    networks.networks,
    doctor.doctor,
    serve.serve,
):
    app.command()(command)
app.add_typer(logs.app, name="logs")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"tvmbench {tvmbench.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show tracebacks.")] = False,
) -> None:
    """Tune neural networks with TVM, and time them beside other engines."""


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):  # a name that it cannot spell must not cost a result
        sys.stdout.reconfigure(errors="replace")
    app(prog_name="tvmbench")
