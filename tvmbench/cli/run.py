"""`tvmbench run`"""

import typer

from tvmbench.cli import options


def run(
    context: typer.Context,
    networks: options.Networks = None,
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
    """Compile with the best known schedules, check the outputs, and time TVM."""
    from tvmbench import bench_api
    from tvmbench.cli import terminal
    from tvmbench.report import table

    with terminal.session(context) as progress, terminal.showing_unsaved(table.timings, as_json):
        result = bench_api.run(networks, progress=progress, **options.measuring(context))
    terminal.show(result, table.timings, as_json)
