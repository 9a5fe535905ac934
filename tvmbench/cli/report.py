"""`tvmbench report`"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from tvmbench.cli import options
from tvmbench.errors import InputError


def _percent(text: str) -> float:
    try:
        return float(text.strip().removesuffix("%"))
    except ValueError:
        raise typer.BadParameter(
            f"{text!r} is not a percentage. Write it like 5 or 2.5%."
        ) from None


def report(
    context: typer.Context,
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            readable=False,
            help="Result files, or folders of them. Default: your own results.",
        ),
    ] = None,
    format: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="FORMAT",
            help="table, markdown, csv, html, or svg for one chart. Default: by -o's ending.",
        ),
    ] = None,
    std: Annotated[
        bool, typer.Option("--std", help="Show the mean ± standard deviation, not the median.")
    ] = False,
    baseline: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="PATH", help="Mark changes since these results. A regression exits 1."
        ),
    ] = None,
    threshold: Annotated[
        float | None,
        typer.Option(
            parser=_percent, metavar="PERCENT", help="The slowdown that is let pass. Default: 5."
        ),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--out", metavar="FILE", help="Write the report here.")
    ] = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Turn saved results into tables, CSV or a page with charts."""
    from rich.console import Console

    from tvmbench import report_api
    from tvmbench.cli import terminal
    from tvmbench.report import names
    from tvmbench.report.baseline import words

    with terminal.session(context):
        chosen = report_api.choose_format(format, output)
        if as_json and format and chosen != "json" and not output:
            raise InputError(f"--json and --format {format} both want stdout. Add -o FILE.")
        made = report_api.make_report(
            paths, std=std, baseline=baseline or None, threshold=threshold
        )
        if output:
            made.save(output, chosen)
        colour = Console().color_system is not None and not Console().no_color
        shown = "json" if as_json else None if output else chosen
        content = made.render(shown, colour=colour) if shown else ""
    typer.echo(content.encode(), nl=False)  # in UTF-8 whatever the locale, as a page says it is
    messages = [f"Left out {each.file}: {each.reason}" for each in made.unreadable]
    if output:
        messages += [f"Saved in {output}"]
    if made.comparison and shown not in ("table", "markdown"):
        messages += [str(made.comparison)]
    messages += [f"Error: {names.describe(entry)}: {words(entry)}" for entry in made.regressions]
    sys.stderr.writelines(f"{message}\n" for message in messages)
    if made.regressions:
        raise typer.Exit(1)
