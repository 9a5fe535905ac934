"""`tvmbench compare`"""

from typing import Annotated

import typer

from tvmbench.cli import options


def compare(
    context: typer.Context,
    networks: options.Networks = None,
    engines: Annotated[
        str | None,
        typer.Option(
            metavar="A,B",
            help="Default: tvm, torch, tensorflow, onnxruntime, openvino, mnn, ncnn, tensorrt. "
            "Only if named: torch-compile, tensorflow-xla, tvm-stock.",
        ),
    ] = None,
    tune: Annotated[
        float | None,
        typer.Option(parser=options.duration, metavar="TIME", help="Tune for so long first."),
    ] = None,
    target: options.Target = None,
    device: options.Device = None,
    model: options.Model = None,
    mode: options.Mode = None,
    dtype: options.Dtypes = None,
    threads: options.ThreadCounts = None,
    streams: options.Streams = None,
    batch: options.Batches = None,
    inputs: options.Inputs = None,
    input_data: options.InputData = None,
    outputs: options.Outputs = None,
    frontend: options.Frontend = None,
    pretrained: options.Pretrained = False,
    signature: options.Signature = None,
    repeat: options.Repeat = None,
    warmup: options.Warmup = None,
    end_to_end: options.EndToEnd = False,
    timeout: options.Timeout = None,
    logs: options.Logs = None,
    no_logs: options.NoLogs = False,
    rpc: options.Rpc = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Check and time TVM beside the other engines."""
    from tvmbench import bench_api
    from tvmbench.cli import terminal
    from tvmbench.engines import engine
    from tvmbench.report import table

    with terminal.session(context) as progress, terminal.showing_unsaved(table.comparison, as_json):
        named = [entry.name for entry in engine.named(engines)]
        result = bench_api.compare(
            networks,
            engines=named,
            tune_seconds=tune,
            progress=progress,
            **options.measuring(context),
        )
    terminal.show(result, table.comparison, as_json, named)
