"""`tvmbench profile`"""

import typer

from tvmbench.cli import options


def profile(
    context: typer.Context,
    network: options.Network,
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
    """Time each kernel, against what the device can do at best."""
    from tvmbench import api
    from tvmbench.cli import terminal
    from tvmbench.report import table

    with terminal.session(context) as progress:
        result = api.profile(network, progress=progress, **options.shared(context))
    terminal.print_result(result, table.profile, as_json)
