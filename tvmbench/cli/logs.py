"""`tvmbench logs`"""

import json
from pathlib import Path
from typing import Annotated

import typer

from tvmbench.cli import options
from tvmbench.escaping import printable

app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="See, move and tidy tuning logs."
)

_Networks = Annotated[list[str] | None, typer.Argument(help="Built-in names or model files.")]
_Target = Annotated[str | None, typer.Option("--target", help="Only this target's devices.")]
_Model = Annotated[
    str | None, typer.Option("--model", metavar="GPU", help="Only this family of GPUs, like h100.")
]
_Threads = Annotated[int | None, typer.Option("--threads", help="Only CPUs with so many threads.")]


@app.command("list")
def list_logs(
    context: typer.Context,
    networks: _Networks = None,
    target: _Target = None,
    model: _Model = None,
    threads: _Threads = None,
    dtype: options.Dtype = None,
    batch: options.Batch = None,
    inputs: options.Inputs = None,
    frontend: options.Frontend = None,
    logs: options.Logs = None,
    no_logs: options.NoLogs = False,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Show each device's kernels and trials, and how far they cover some networks."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from tvmbench import log_api
    from tvmbench.cli import terminal
    from tvmbench.report.table import coverage

    with terminal.session(context) as progress:
        listing = log_api.list_logs(networks or (), progress=progress, **options.shared(context))
    if as_json:
        _print_json(
            devices=list(map(vars, listing.devices)), networks=list(map(vars, listing.networks))
        )
        return
    table = Table("Device", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in ("Kernels", "Trials", "Seeds"):
        table.add_column(heading, justify="right")
    for each in listing.devices:
        counts = each.kernels, each.trials, each.seeds
        table.add_row(Text(printable(each.device)), *map(str, counts))
    Console().print(table if listing.devices else "The logs have no such records.")
    for network in listing.networks:
        print(f"{network.network} on {network.device}: {coverage(network.schedules)}")


@app.command()
def export(
    context: typer.Context,
    output: Annotated[
        Path, typer.Option("-o", "--out", metavar="FILE", help="Ending in .jsonl or .jsonl.gz.")
    ],
    networks: _Networks = None,
    target: _Target = None,
    model: _Model = None,
    threads: _Threads = None,
    dtype: options.Dtype = None,
    batch: options.Batch = None,
    inputs: options.Inputs = None,
    frontend: options.Frontend = None,
    logs: options.Logs = None,
    no_logs: options.NoLogs = False,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Write the best few records of each kernel to one file."""
    from tvmbench import log_api
    from tvmbench.cli import terminal

    with terminal.session(context) as progress:
        count = log_api.export_logs(
            output, networks or (), progress=progress, **options.shared(context)
        )
    if as_json:
        _print_json(path=output, records=count)
    else:
        print(f"{output}: {count} records")


@app.command("import")
def import_logs(
    context: typer.Context,
    paths: Annotated[list[Path], typer.Argument(help="Files, .gz files and folders.")],
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Add logs of tvmbench, AutoTVM or Ansor to your own."""
    from tvmbench import log_api
    from tvmbench.cli import terminal

    with terminal.session(context) as progress:
        outcomes = log_api.import_logs(paths, progress=progress)
    if as_json:
        _print_json(files=list(map(vars, outcomes)))
        return
    for each in outcomes:
        if not each.is_log:
            print(printable(f"{each.path}: no tuning log"))
            continue
        took = f"{each.records} records and {each.seeds} seeds"
        print(printable(f"{each.path}: took {took}, skipped {each.skipped.total()}"))
        for reason, count in each.skipped.most_common():
            print(f"{count:>8}  {reason}")


@app.command()
def prune(
    context: typer.Context, as_json: options.Json = False, debug: options.Debug = False
) -> None:
    """Keep only the best few records of each kernel in your own logs."""
    from tvmbench import log_api
    from tvmbench.cli import terminal

    with terminal.session(context):
        pruned = log_api.prune_logs()
    if as_json:
        _print_json(**vars(pruned))
        return
    print(f"Kept {pruned.kept} records, and dropped {pruned.dropped}.")
    if pruned.unreadable:
        print(f"Also kept {pruned.unreadable} lines that this version cannot use.")


def _print_json(**fields: object) -> None:
    print(json.dumps({"format": 1, **fields}, indent=1, default=str))
