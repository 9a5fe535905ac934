"""Adapts what was measured on another device, thread count or shape."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import inf, log, log2, prod
from operator import itemgetter

from tvmbench.devices import presets
from tvmbench.devices.cpu import Cpu
from tvmbench.devices.device import Device
from tvmbench.devices.gpu import Gpu
from tvmbench.kernels import catalog
from tvmbench.kernels.template import Template
from tvmbench.logs.history import History
from tvmbench.logs.record import Record
from tvmbench.workloads import Attention, Conv, OfConv, WeightGradient, Windowed, Workload

# Distances. One axis of twice the size is 1.
_FURTHEST = 4.0
_BATCH, _THREADS = 0.25, 0.5  # for twice as many
_OTHER_CHIP, _OTHER_ISA, _OTHER_TARGET = 1.0, 1.5, 0.25
_HALF_TRUSTED = 2.0

_KNOB = 0.25  # what changing a knob by a factor of e must gain, in log time by the estimate
_TIE = 1.01


@dataclass(frozen=True)
class Guess:
    schedule: Template
    beats_default: bool  # as a bet, with nothing measured


def neighbours(
    work: Workload, device: Device, history: History
) -> list[tuple[float, Workload, Device]]:
    """What has records and is near enough to learn from, with its distance, the nearest first."""
    found = [
        (_shape_distance(work, theirs) + _device_distance(device, there, history), theirs, there)
        for theirs, there in history.like(work, _family)
        if type(there) is type(device)
    ]
    return sorted((each for each in found if each[0] <= _FURTHEST), key=itemgetter(0))


def guesses(work: Workload, device: Device, history: History) -> Iterator[Guess]:
    for distance, theirs, there in neighbours(work, device, history):
        records = history.best(theirs, there)
        wrong = [(r.template, r.knobs) for r in records if r.status == "wrong"]
        usable = [
            r
            for r in records
            if r.template in catalog.TEMPLATES and (r.template, r.knobs) not in wrong
        ]
        record = max(usable, key=_rank, default=None)
        if record and (schedule := adapt(work, device, record.template, record.knobs)):
            yield Guess(schedule, _beats_default(work, device, schedule, record, distance, history))


def adapt(
    work: Workload, device: Device, template: str, knobs: Mapping[str, int]
) -> Template | None:
    """The legal schedule nearest to some knobs. The estimate settles those that are not given."""
    if isinstance(same := catalog.find(work, device, template, knobs), Template):
        return same
    candidates = [s for s in catalog.ranked(work, device) if s.template == template]

    def remoteness(schedule: Template) -> float:
        own = vars(schedule)
        changes = (abs(log((own[k] + 1) / (max(v, 0) + 1))) for k, v in knobs.items() if k in own)
        return _KNOB * sum(changes) + log(schedule.cost(work, device).cycles)

    return min(candidates, key=remoteness, default=None)


def _rank(record: Record) -> tuple[object, ...]:
    measured, raced = record.status == "ok", record.time.timestamp() * record.chosen
    return measured, raced, -(record.score_ms or 0), record.time


def _beats_default(
    work: Workload,
    device: Device,
    schedule: Template,
    record: Record,
    distance: float,
    history: History,
) -> bool:
    """The estimate holds something against all but the default. A measurement refuted some of that.

    The further away that was, the less it counts. An old log's seed counts on its own GPU only.
    """
    penalty = _penalty(work, device, schedule)
    if record.status == "seed":
        same_shape = not _shape_distance(work, record.workload)
        return penalty <= _TIE or (same_shape and _is_family(device, record.device, history))
    measured = record.schedule(record.device)
    refuted = 1.0
    if isinstance(measured, Template):
        refuted = _penalty(record.workload, record.device, measured)
    trust = 0.5 ** (distance / _HALF_TRUSTED)
    return bool(penalty <= _TIE * refuted**trust)


def _penalty(work: Workload, device: Device, schedule: Template) -> float:
    default = catalog.ranked(work, device)[0]
    return schedule.cost(work, device).cycles / default.cost(work, device).cycles


def _family(work: Workload) -> tuple[object, ...]:
    """What must agree, for knobs to mean the same."""
    if isinstance(work, OfConv):
        return isinstance(work, WeightGradient), *_family(work.conv)
    if isinstance(work, Conv):
        kinds = work.is_depthwise, work.is_pointwise, work.groups > 1, work.channels <= 4
        return work.op, work.dtype, work.kernel, work.stride, kinds
    return work.op, work.dtype, (work.kernel, work.stride) if isinstance(work, Windowed) else ()


def _shape_distance(ours: Workload, theirs: Workload) -> float:
    (batch, *sizes), (other_batch, *others) = _sizes(ours), _sizes(theirs)
    axes = sum(abs(log2(a / b)) for a, b in zip(sizes, others, strict=True))
    return _BATCH * abs(log2(batch / other_batch)) + axes


def _sizes(work: Workload) -> tuple[int, ...]:
    if isinstance(work, OfConv):
        return _sizes(work.conv)
    if isinstance(work, Windowed):
        return work.batch, work.out_height, work.out_width, work.channels, work.output_shape[-1]
    if isinstance(work, Attention):
        return work.matrices, work.queries, work.keys, work.depth, work.value_depth
    *batch, rows, columns = work.output_shape
    return prod(batch), rows, columns, work.input_shapes[0][-1]


def _device_distance(ours: Device, theirs: Device, history: History) -> float:
    if isinstance(ours, Cpu) and isinstance(theirs, Cpu):
        chip = _OTHER_CHIP * (ours.name != theirs.name) + _OTHER_ISA * (ours.isa != theirs.isa)
        return chip + _THREADS * abs(log2(ours.threads / theirs.threads))
    assert isinstance(ours, Gpu) and isinstance(theirs, Gpu)
    if ours.software != theirs.software:
        return inf
    route = _OTHER_TARGET * (ours.target != theirs.target)
    if _is_family(ours, theirs, history):
        return route
    return (
        route
        + _OTHER_CHIP
        + _OTHER_ISA * (ours.warp != theirs.warp)
        + abs(log2(ours.units / theirs.units)) / 2
    )


def _is_family(ours: Device, theirs: Device, history: History) -> bool:
    """An old log may name its GPU by no more than the architecture."""
    if not (isinstance(ours, Gpu) and isinstance(theirs, Gpu)):
        return False
    families = [p for p in presets.PRESETS.values() if p.covers(ours) or p is history.lender]
    return theirs.name in (ours.name, ours.arch) or any(p.covers(theirs) for p in families)
