"""Reads dlbench's `.config` files: the original's, and those of linmajia's fork."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError

from tvmbench import bounds
from tvmbench.engines import engine
from tvmbench.errors import InputError
from tvmbench.frontends import builtin
from tvmbench.suites import sources
from tvmbench.suites.document import Document, complaints, unknown
from tvmbench.suites.matrix import Cell, Count, Matrix, cells
from tvmbench.suites.sources import Allowed

_RETIRED = {"caffe": "Caffe", "caffe2": "Caffe2", "cntk": "CNTK", "mxnet": "MXNet"}
_RETIRED |= {"theano": "Theano", "chainer": "Chainer"}
_CIFAR = {"alexnet": "alexnet-cifar", "resnet": "resnet-56"}  # what dlbench means by these
_HARDWARE = ("host_file", "cpu_name", "cpu_count", "gpu_name", "device_name")
_LABELS = ("experiments", "flag", "cuda", "cudnn", "cuda_driver")
_KEYS = ("tools", *_HARDWARE, *_LABELS)  # only the first changes what is run


def _built_in(name: str) -> str:
    if not builtin.find(_CIFAR.get(name.lower(), name)):
        known = [*_CIFAR, *(manifest.name for manifest in builtin.manifests())]
        raise ValueError(unknown("network", name, known))
    return name


class Experiment(BaseModel, frozen=True):
    """A line between the braces, with its fields in their order."""

    type: str
    network: Annotated[str, AfterValidator(_built_in)]
    device_id: Annotated[
        tuple[Annotated[int, Field(ge=-1, le=bounds.NUMBER)], ...],
        BeforeValidator(lambda text: text.split(",")),
    ]
    device_count: Count
    batch_size: Count
    num_epoch: Count
    epoch_size: int
    learning_rate: Annotated[float, Field(allow_inf_nan=False)]

    @property
    def on_cpu(self) -> bool:
        return -1 in self.device_id


@dataclass(frozen=True)
class Label:
    experiment: Experiment
    earlier: int  # lines just like it; each is measured


def read(document: Document, overrides: Matrix, allowed: Allowed) -> Iterator[Cell]:
    tools, experiments = _parse(document)
    tools = list(dict.fromkeys(overrides.engines or tools))
    seen: Counter[Experiment] = Counter()
    for line in experiments:
        matrix = Matrix(modes=["train"], batches=[line.batch_size], targets=["cpu"])
        if line.on_cpu:
            matrix = matrix.under(Matrix(threads=[line.device_count]))
        else:
            matrix = matrix.under(Matrix(targets=["cuda"], device=line.device_id[0]))
        skipped = {tool: reason for tool in tools if (reason := _why_not(tool, line))}
        source = sources.find(_CIFAR.get(line.network.lower(), line.network), document.path.parent)
        for cell in cells(matrix.under(overrides), source):
            label = Label(line, seen[line])
            yield replace(cell, engines=tuple(tools), skipped=skipped, label=label)
        seen[line] += 1


def _why_not(tool: str, line: Experiment) -> str | None:
    if tool in _RETIRED:
        return f"{_RETIRED[tool]} is retired; --engines runs this line with other tools"
    if not line.on_cpu and (count := max(line.device_count, len(line.device_id))) > 1:
        return f"this line is for {count} GPUs, and tvmbench does not do multi-GPU training"
    return None


def _parse(document: Document) -> tuple[list[str], list[Experiment]]:
    tools: list[str] = []
    experiments, opened = [], None
    for number, raw in enumerate(document.lines, 1):
        line = "".join(raw.partition("#")[0].split())
        key, colon, value = line.lower().partition(":")
        if not line:
            continue
        if opened and line == "}":
            opened = None
        elif opened:
            try:
                experiments.append(_experiment(line))
            except ValidationError as error:
                for (field, *_), message in complaints(error, ()):
                    document.complain(number, str(field), message)
            except ValueError as error:
                document.complain(number, "experiments", str(error))
        elif line.lower() in ("{", "experiments:{"):
            opened = number
        elif not colon:
            message = "Write it as KEY: VALUE, or put an experiment between { and }."
            document.complain(number, raw.split()[0], message)
        elif key not in _KEYS:
            document.complain(number, key, unknown("key", key, _KEYS))
        elif key == "cpu_count" and value != "1":
            document.notes.append(
                f"As in dlbench, cpu_count on line {number} sets nothing: a CPU line's threads are "
                "its fourth field. --threads replaces them."
            )
        elif key == "tools":
            try:
                tools = [_tool(name) for name in value.split(",") if name]
            except ValueError as error:
                document.complain(number, key, str(error))
    if opened:
        document.complain(opened, "experiments", "This { is never closed.")
    document.refuse_mistakes()
    if not tools:
        raise InputError(f"{document.path} names no tools. Add a line like tools: tvm,torch")
    if not experiments:
        raise InputError(f"{document.path} has no experiments. They go between {{ and }}.")
    return tools, experiments


def _tool(name: str) -> str:
    try:
        return name if name in _RETIRED else engine.find(name).name
    except InputError:
        raise ValueError(unknown("tool", name, [*engine.ENGINES, *_RETIRED])) from None


def _experiment(line: str) -> Experiment:
    names, values = list(Experiment.model_fields), line.rstrip(";").split(";")
    if len(values) != len(names):
        raise ValueError(f"It has {len(values)} fields, and needs these: {'; '.join(names)}.")
    return Experiment.model_validate(dict(zip(names, values, strict=True)))
