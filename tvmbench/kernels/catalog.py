"""The templates, and the schedules that they offer for a workload."""

from collections.abc import Mapping
from functools import lru_cache
from itertools import chain, islice

from tvmbench.devices.cpu import Cpu
from tvmbench.devices.device import Device
from tvmbench.devices.gpu import Gpu
from tvmbench.kernels.cpu import trained
from tvmbench.kernels.cpu.attention import FusedAttention
from tvmbench.kernels.cpu.batch_matmul import BatchProduct
from tvmbench.kernels.cpu.direct import DenseLayer, Direct, Pointwise
from tvmbench.kernels.cpu.direct_gradient import DirectGradient
from tvmbench.kernels.cpu.norm import Normalising
from tvmbench.kernels.cpu.paired import Paired
from tvmbench.kernels.cpu.paired_winograd import PairedWinograd
from tvmbench.kernels.cpu.scale import Scaling
from tvmbench.kernels.cpu.window import Depthwise, Pooling
from tvmbench.kernels.cpu.winograd import Winograd
from tvmbench.kernels.cpu.winograd_gradient import WinogradGradient
from tvmbench.kernels.generated.schedules import Generic, Trace
from tvmbench.kernels.gpu import attention, norm, products, scale, window, winograd
from tvmbench.kernels.template import Schedule, Template
from tvmbench.workloads import Fused, Workload

_BY_DEVICE: dict[type, tuple[type[Template], ...]] = {
    Cpu: (
        Direct,
        Pointwise,
        Paired,
        Winograd,
        PairedWinograd,
        Depthwise,
        DenseLayer,
        BatchProduct,
        Pooling,
        Scaling,
        Normalising,
        FusedAttention,
        trained.TrainedDirect,
        trained.TrainedWinograd,
        trained.TrainedDepthwise,
        DirectGradient,
        WinogradGradient,
    ),
    Gpu: (
        products.ImplicitGemm,
        products.Pointwise,
        winograd.Winograd,
        window.Depthwise,
        products.DenseLayer,
        products.BatchProduct,
        window.Pooling,
        scale.Scaling,
        norm.Normalising,
        attention.StagedAttention,
    ),
}
TEMPLATES = {template.template: template for template in chain(*_BY_DEVICE.values())}
_OTHERS = {other.template: other for other in (Generic, Trace)}


def templates(device: Device) -> tuple[type[Template], ...]:
    return _BY_DEVICE[type(device)]


@lru_cache(maxsize=256)
def ranked(work: Workload, device: Device) -> tuple[Template, ...]:
    """Every legal schedule, by its estimate. The first is the default."""
    schedules = chain.from_iterable(t.space(work, device) for t in templates(device))
    return tuple(sorted(schedules, key=lambda schedule: schedule.cost(work, device).cycles))


def is_tunable(work: Workload, device: Device) -> bool:
    schedules = chain.from_iterable(t.space(work, device) for t in templates(device))
    return len(list(islice(schedules, 2))) > 1


def find(
    work: Workload, device: Device, template: str, knobs: Mapping[str, int]
) -> Schedule | None:
    """The schedule with these knobs, if it is legal."""
    if template == Trace.template:
        return Trace.of(work, knobs)
    if template == Generic.template:
        return Generic() if isinstance(work, Fused) else None
    try:
        schedule = TEMPLATES[template](**knobs)
    except (KeyError, TypeError):
        return None
    return schedule if schedule in _legal(template, work, device) else None


def version_of(template: str) -> int | None:
    known = TEMPLATES.get(template) or _OTHERS.get(template)
    return known.version if known else None


@lru_cache(maxsize=256)
def _legal(template: str, work: Workload, device: Device) -> frozenset[Schedule]:
    applies = TEMPLATES[template] in templates(device)
    return frozenset(TEMPLATES[template].space(work, device) if applies else ())
