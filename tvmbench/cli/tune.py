"""`tvmbench tune`"""

import json
import time
from dataclasses import asdict
from typing import Annotated

import typer

from tvmbench.cli import options

_START_AND_EXIT = 0.3  # seconds that Python takes before and after this command


def tune(
    context: typer.Context,
    networks: Annotated[
        list[str],
        typer.Argument(help="Built-in names or model files.", autocompletion=options.network_names),
    ],
    seconds: Annotated[
        float | None,
        typer.Option(
            "--time",
            parser=options.duration,
            metavar="TIME",
            help="For the whole command, like 90s or 5m. Default: up to 2m for each network.",
        ),
    ] = None,
    trials: Annotated[int | None, typer.Option(help="Stop after so many candidates.")] = None,
    tuner: Annotated[
        str,
        typer.Option(
            help="autotvm searches our templates, and ansor MetaSchedule's spaces. "
            "auto uses ansor for hot kernels with no template. random is a yardstick."
        ),
    ] = "auto",
    target: options.Target = None,
    device: options.Device = None,
    model: options.Model = None,
    dtype: options.Dtype = None,
    mode: options.Mode = None,
    threads: options.Threads = None,
    batch: options.Batch = None,
    inputs: options.Inputs = None,
    input_data: options.InputData = None,
    outputs: options.Outputs = None,
    frontend: options.Frontend = None,
    pretrained: options.Pretrained = False,
    signature: options.Signature = None,
    logs: options.Logs = None,
    no_logs: options.NoLogs = False,
    rpc: options.Rpc = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Search for fast schedules, and save them in the tuning logs."""
    began = time.monotonic()
    from tvmbench import api
    from tvmbench.cli import terminal
    from tvmbench.report.table import milliseconds

    if seconds is not None:
        seconds = max(seconds - (time.monotonic() - began) - _START_AND_EXIT, seconds / 2)
    with terminal.session(context) as progress:
        results = api.tune(
            networks,
            seconds=seconds,
            trials=trials,
            tuner=tuner,
            progress=progress,
            **options.shared(context),
        )
    if as_json:
        print(json.dumps({"format": 1, "tuned": list(map(asdict, results))}, indent=1, default=str))
        return
    for each in results:
        before = f"{milliseconds(each.before_ms)} ms" if each.before_ms else "wrong outputs"
        gain = f" ({each.before_ms / each.after_ms:.2f}x)" if each.before_ms else ""
        print(f"{each.network}: {before} before, {milliseconds(each.after_ms)} ms after{gain}")
        print(f"  {each.trials} trials on {each.kernels} kernels in {each.seconds:.0f} s")
    if results[0].log.exists():
        print(f"Log: {results[0].log}")
