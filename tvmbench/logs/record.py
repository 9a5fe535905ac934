"""One line of a tuning log. `docs/logs.md` describes the format."""

import re
from collections.abc import Iterator
from dataclasses import is_dataclass
from datetime import UTC, datetime
from functools import cache, lru_cache
from importlib import metadata
from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, Field, PositiveFloat, ValidationError

from tvmbench import bounds
from tvmbench.devices.device import Device
from tvmbench.devices.gpu import Gpu
from tvmbench.escaping import printable
from tvmbench.kernels import catalog
from tvmbench.kernels.template import Schedule
from tvmbench.logs.lines import TOO_LONG
from tvmbench.workloads import Conv, Fused, Kernel, OfConv, Tail, Windowed, Workload

Status = Literal["ok", "wrong", "failed", "seed"]  # a seed is a guess from another program's log
TaggedDevice = Annotated[Device, Field(discriminator="target")]

_MAY_BE_ZERO = ("padding", "counted_padding", "adders", "index")


class Record(BaseModel, frozen=True, allow_inf_nan=False):
    format: Literal[1]
    workload: Workload
    tail: Tail
    device: TaggedDevice
    template: str
    template_version: int
    knobs: dict[str, int]
    status: Status
    reason: str | None = None
    times_ms: tuple[float, ...] = ()
    score_ms: PositiveFloat | None = None  # the median, corrected for the machine's drift
    checked: bool = False  # its outputs were compared with the reference
    chosen: bool = False  # it was part of a whole-network race's winner
    tvm: str
    time: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))

    def schedule(self, device: Device) -> Schedule | None:
        """What the record describes, if that is legal on `device` with today's templates."""
        return catalog.find(self.workload, device, self.template, self.knobs)


def parse(line: bytes) -> Record | str:
    """The record, or why it cannot be used. Older templates' knobs and seeds' are only hints."""
    if line == TOO_LONG:
        return f"longer than the limit of {bounds.LINE_BYTES:,} bytes"
    try:
        record = Record.model_validate_json(line)
    except ValidationError as error:
        return explain(error)
    if absurdity := absurd(record.workload, record.device):
        return absurdity
    if max(map(abs, record.knobs.values()), default=0) > bounds.NUMBER:
        return f"a knob past the limit of {bounds.NUMBER:,}"
    version = catalog.version_of(record.template)
    if version is None or record.template_version > version:
        return "a template that this version does not have"
    try:
        is_legal = record.template_version < version or bool(record.schedule(record.device))
    except (ArithmeticError, ValueError):  # sizes that no kernel or device has
        is_legal = False
    return record if is_legal else "knobs that are not legal for its workload and device"


@lru_cache(maxsize=256)
def absurd(work: Workload, device: Device) -> str | None:
    """Why no kernel or device has these sizes. Estimates and distances divide by them."""
    # TVM's own functions may have empty operands, and nothing estimates them.
    for name, size in (*(() if isinstance(work, Fused) else _sizes(work)), *_sizes(device)):
        least = 0 if name in _MAY_BE_ZERO else 1
        most = bounds.THREADS if name == "threads" else bounds.NUMBER
        if not least <= size <= most:
            return f"{name} outside the limits of {least} to {most:,}"
    layer = work.conv if isinstance(work, OfConv) else work
    if isinstance(layer, Windowed) and min(layer.out_height, layer.out_width) < 1:
        return "a window that is larger than its image"
    if isinstance(layer, Conv) and (layer.channels % layer.groups or layer.filters % layer.groups):
        return "groups that do not divide its channels and filters"
    if isinstance(device, Gpu) and not re.fullmatch(r"sm_[0-9]{1,4}|(?!sm_).*", device.arch):
        return "an architecture that is not named like sm_90"
    return None


def _sizes(value: object, name: str = "") -> Iterator[tuple[str, int]]:
    if type(value) is int:
        yield name, value
    elif isinstance(value, tuple):
        for item in value:
            yield from _sizes(item, name)
    elif is_dataclass(value):
        for field, item in vars(value).items():
            yield from _sizes(item, field)


def explain(error: ValidationError) -> str:
    first = error.errors()[0]
    if first["type"] == "json_invalid":
        too_deep = "recursion limit" in first["msg"]
        return bounds.TOO_DEEP if too_deep else "cut short, or not a line of JSON in UTF-8"
    if first["loc"] == ("format",):
        if first["type"] == "missing":
            return "another program's record, which `tvmbench logs import` may take"
        return f"format {first['input']!r}, and this version reads 1"
    return printable(f"{'.'.join(map(str, first['loc'])) or 'not a record'}: {first['msg']}")


def describe(kernel: Kernel, schedule: Schedule, device: Device, status: Status = "ok") -> Record:
    """A record with no measurement yet."""
    return Record(
        format=1,
        workload=kernel.work,
        tail=kernel.tail,
        device=device,
        template=schedule.template,
        template_version=schedule.version,
        knobs=schedule.knobs,
        status=status,
        tvm=_tvm_version(),
    )


def timed(record: Record, times_ms: list[float], score_ms: float, **marks: bool) -> Record:
    def short(ms: float) -> float:
        return float(f"{ms:.4g}")

    times = {"times_ms": tuple(map(short, times_ms)), "score_ms": short(score_ms)}
    return record.model_copy(update={**times, **marks})


@cache
def _tvm_version() -> str:
    return metadata.version("apache-tvm")
