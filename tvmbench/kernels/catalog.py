"""The templates, and the schedules that they offer for a workload."""

from collections.abc import Mapping
from functools import lru_cache
from itertools import chain, islice

from tvmbench.devices.cpu import Cpu
from tvmbench.kernels.cpu.batch_matmul import BatchProduct
from tvmbench.kernels.cpu.direct import DenseLayer, Direct, Pointwise
from tvmbench.kernels.cpu.scale import Scaling
from tvmbench.kernels.cpu.window import Depthwise, Pooling
from tvmbench.kernels.cpu.winograd import Winograd
from tvmbench.kernels.template import Schedule
from tvmbench.workloads import Workload

TEMPLATES: dict[str, type[Schedule]] = {
    template.template: template
    for template in (
        Direct,
        Pointwise,
        Winograd,
        Depthwise,
        DenseLayer,
        BatchProduct,
        Pooling,
        Scaling,
    )
}


@lru_cache(maxsize=256)
def ranked(work: Workload, cpu: Cpu) -> tuple[Schedule, ...]:
    """Every legal schedule, by its estimate. The first is the default."""
    schedules = chain.from_iterable(t.space(work, cpu) for t in TEMPLATES.values())
    return tuple(sorted(schedules, key=lambda schedule: schedule.cost(work, cpu).cycles))


def is_tunable(work: Workload, cpu: Cpu) -> bool:
    schedules = chain.from_iterable(t.space(work, cpu) for t in TEMPLATES.values())
    return len(list(islice(schedules, 2))) > 1


def find(work: Workload, cpu: Cpu, template: str, knobs: Mapping[str, int]) -> Schedule | None:
    """The schedule with these knobs, if it is legal."""
    try:
        schedule = TEMPLATES[template](**knobs)
    except (KeyError, TypeError):
        return None
    return schedule if schedule in _legal(template, work, cpu) else None


def version_of(template: str) -> int | None:
    return TEMPLATES[template].version if template in TEMPLATES else None


@lru_cache(maxsize=256)
def _legal(template: str, work: Workload, cpu: Cpu) -> frozenset[Schedule]:
    return frozenset(TEMPLATES[template].space(work, cpu))
