"""`tvmbench suite`"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from tvmbench.cli import options

_INSTEAD = "In place of the file's."


def suite(
    context: typer.Context,
    file: Annotated[
        Path,
        typer.Argument(help="A TOML suite, MNN's config.json or its folder, or a dlbench .config."),
    ],
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="Where results go. What it holds already is not run again."),
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List the rows, and run nothing.")] = False,
    allow_code: Annotated[
        bool, Option("--allow-code", help="Let the file name models that can run code.")
    ] = False,
    allow_download: Annotated[
        bool, Option("--allow-download", help="Let the file name models and weights to fetch.")
    ] = False,
    engines: Annotated[str | None, Option(metavar="A,B", help=_INSTEAD)] = None,
    target: Annotated[str | None, Option(metavar="A,B", help=_INSTEAD)] = None,
    threads: Annotated[str | None, Option(metavar="N,M", help=_INSTEAD)] = None,
    tune: Annotated[
        float | None,
        Option(parser=options.duration, metavar="TIME", help="Tune each cell for so long first."),
    ] = None,
    repeat: options.Repeat = None,
    warmup: options.Warmup = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Run a matrix of experiments, or resume one."""
    from tvmbench import suite_api
    from tvmbench.cli import terminal
    from tvmbench.suites import tables

    with terminal.session(context) as progress:
        result = suite_api.run_suite(
            file,
            out=out,
            dry_run=dry_run,
            allow_code=allow_code,
            allow_download=allow_download,
            engines=engines,
            target=target,
            threads=threads,
            tune_seconds=tune,
            repeat=repeat,
            warmup=warmup,
            progress=progress,
        )
    if dry_run:
        terminal.print_result(result, tables.overview, as_json)
    else:
        terminal.show(result, tables.overview, as_json, result.named_engines)
