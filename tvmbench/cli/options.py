"""Options that are spelled the same on every command."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}


def duration(text: str) -> float:
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(s|m|min|h|)", text.strip().lower())
    if not match or not float(match[1]):
        raise typer.BadParameter(f"{text!r} is not a time. Write it like 90s, 5m or 1h.")
    return float(match[1]) * _SECONDS[match[2]]


def network_names() -> list[str]:
    """For the shell's completion, which offers files where none of these fits."""
    from tvmbench.frontends.builtin import manifests

    return [manifest.name for manifest in manifests()]


def _target_names() -> list[str]:
    from tvmbench.devices.targets import TARGETS

    return ["cpu", *TARGETS]


Network = Annotated[
    str, typer.Argument(help="A built-in name or a model file.", autocompletion=network_names)
]
Networks = Annotated[
    list[str] | None,
    typer.Argument(
        help="Built-in names, model files or .tvmb files. Default: the last tune's.",
        autocompletion=network_names,
    ),
]
Target = Annotated[
    str | None,
    Option(
        "--target",
        help="cpu, cuda, opencl, rocm, vulkan, nvptx or metal. Default: a real GPU, else cpu.",
        autocompletion=_target_names,
    ),
]
Device = Annotated[
    int | None, Option("--device", metavar="INDEX", help="Which of the target's GPUs. Default: 0.")
]
Model = Annotated[
    str | None,
    Option(
        "--model",
        metavar="GPU",
        help="Like h100 or gfx90a: a GPU to compile for, or with one present, to borrow logs from.",
    ),
]
Dtype = Annotated[str | None, Option("--dtype", help="float32 or float16.")]
Mode = Annotated[str | None, Option("--mode", help="infer or train. Default: infer.")]
Threads = Annotated[int | None, Option("--threads", help="Cores for one inference. Default: all.")]
Batch = Annotated[int | None, Option("--batch", help="Samples in one inference. Default: 1.")]
Dtypes = Annotated[
    str | None, Option("--dtype", metavar="A,B", help="float32, float16, or both: fp32,fp16.")
]
ThreadCounts = Annotated[
    str | None,
    Option(
        "--threads",
        metavar="N,M",
        help="Cores for one inference; a list sweeps. Default: all, shared among the streams.",
    ),
]
Batches = Annotated[
    str | None,
    Option("--batch", metavar="N,M", help="Samples in one inference; a list sweeps. Default: 1."),
]
Streams = Annotated[
    str | None,
    Option("--streams", metavar="N,M", help="Inferences at once; a list sweeps. Default: 1."),
]
EndToEnd = Annotated[
    bool, Option("--end-to-end", help="Also time copying the inputs in and the outputs out.")
]
Timeout = Annotated[
    float | None,
    Option(
        "--timeout",
        parser=duration,
        metavar="TIME",
        help="Give up on an engine that takes longer to load. Default: 15m.",
    ),
]
Inputs = Annotated[
    list[str] | None,
    Option("--input", metavar="NAME:SHAPE", help="An input's shape, like data:1x3x224x224."),
]
InputData = Annotated[
    Path | None,
    Option("--input-data", metavar="FILE.npz", help="Real inputs to check and time with."),
]
Outputs = Annotated[
    list[str] | None, Option("--output", metavar="NAME", help="Keep only the outputs so named.")
]
Frontend = Annotated[
    str | None, Option("--frontend", help="A built-in network's source: torch or tensorflow.")
]
Pretrained = Annotated[bool, Option("--pretrained", help="Download trained weights.")]
Signature = Annotated[str | None, Option("--signature", help="Which of a SavedModel's to take.")]
Logs = Annotated[
    list[Path] | None, Option("--logs", metavar="PATH", help="Also read this tuning log or folder.")
]
NoLogs = Annotated[bool, Option("--no-logs", help="Ignore the shipped tuning logs and your own.")]
Rpc = Annotated[
    str | None,
    Option(
        "--rpc", metavar="HOST:PORT/KEY", help="Use the devices that `serve` lends under a key."
    ),
]
Repeat = Annotated[
    int | None, Option("--repeat", help="Timed calls. Default: about 1.5 s of them.")
]
Warmup = Annotated[int | None, Option("--warmup", help="Untimed calls first. Default: 5.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
Debug = Annotated[bool, Option("--debug", help="Show tracebacks.")]


def shared(context: typer.Context) -> dict[str, Any]:
    """The values of the options that every API function takes."""
    from tvmbench.settings import Options

    values = {name: context.params.get(name) for name in Options.__annotations__}
    return {
        name: None if value is False or value == () else value for name, value in values.items()
    }


def measuring(context: typer.Context) -> dict[str, Any]:
    """The values of the options that `run` and `compare` share."""
    names = ("repeat", "warmup", "streams", "end_to_end", "timeout")
    return shared(context) | {name: context.params[name] for name in names}
