"""The JSON files of jcjohnson's cnn-benchmarks: one training run of a Torch7 model in each."""

from pathlib import PureWindowsPath
from typing import Annotated

import msgspec
import numpy as np

from tvmbench.report.entries import Amount, Count, Entry, Name, Times

ENGINE = "torch7"
MARK = b'"total_times"'
# Its files do not name a CPU. These are the ones that its authors ran on.
CPUS = {"cpu": "CPU: Dual Xeon E5-2630 v3", "c4.4xlarge": "CPU: Dual Xeon E5-2666 v3"}

_Seconds = Annotated[list[Amount], msgspec.Meta(min_length=1)]


class _Options(msgspec.Struct):
    model_t7: Name
    batch_size: Count
    image_height: Count
    image_width: Count


class _File(msgspec.Struct):
    opt: _Options
    gpu_name: Name
    forward_times: _Seconds
    backward_times: _Seconds
    total_times: _Seconds
    cudnn_version: int | Name = "none"


def read(content: bytes, file: str) -> Entry:
    run = msgspec.json.decode(content, type=_File)
    options, samples = run.opt, 1e3 * np.array(run.total_times)
    total = Times.of(samples)
    return Entry(
        network=PureWindowsPath(options.model_t7).stem,  # which splits at either kind of slash
        engine=ENGINE,
        target="cpu" if run.gpu_name in CPUS else "cuda",
        device=CPUS.get(run.gpu_name, run.gpu_name),
        cudnn=_cudnn(str(run.cudnn_version)),
        mode="train",
        batch=options.batch_size,
        inputs=((options.batch_size, 3, options.image_height, options.image_width),),
        file=file,
        samples=samples,
        total=total,
        forward=Times.of(1e3 * np.array(run.forward_times)),
        backward=Times.of(1e3 * np.array(run.backward_times)),
        throughput=1e3 * options.batch_size / total.mean if total and total.mean else None,
        by_mean=True,
    )


def _cudnn(version: str) -> str:
    """5105 is 5.1.05."""
    if version.isdecimal() and len(version) == 4:
        return f"{version[0]}.{version[1]}.{version[2:]}"
    return version.capitalize()
