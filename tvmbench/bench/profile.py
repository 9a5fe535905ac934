"""Where a network's time goes, kernel by kernel."""

from collections.abc import Iterator
from math import prod
from statistics import median
from typing import Literal

import numpy as np
from pydantic import BaseModel

from tvmbench.compiler.compiler import Selection
from tvmbench.graph.program import Program, Step, TemplateStep
from tvmbench.progress import Progress, Stage
from tvmbench.runtime.executor import require_right
from tvmbench.workers.site import Site
from tvmbench.workloads import Kernel, itemsize

_SECONDS = 1.0  # of the whole network, and as long again step by step


class KernelTime(BaseModel):
    name: str
    shapes: tuple[tuple[int, ...], ...]  # of its inputs, and then its outputs
    origin: str  # of its schedule: tuned, transferred, default or generic
    schedule: str | None
    uses: int
    ms: float  # of all its uses
    share: float  # of all kernels' time
    gflops: float | None
    gbps: float
    bound: Literal["arithmetic", "memory"]  # the limit that it is nearer to
    of_limit: float


class Profile(BaseModel):
    format: Literal[1] = 1
    network: str
    target: str
    device: str
    dtype: str
    latency_ms: float  # of whole runs; kernels timed one by one do not add up to it
    limit_gflops: float
    limit_gbps: float
    kernels: list[KernelTime]


def measure(selection: Selection, progress: Progress, site: Site) -> Profile:
    build = selection.build
    name, program = build.network.name, Program.read(build.folder)
    progress(Stage(f"Timing {name}"))
    with site.worker("network", "tvmbench.tuning.track") as track:
        track.hold("Track")
        error = track.call("enter", name, build)
        require_right(name, error, build.network.limits(program.precision))
        (latencies,) = track.call("race", [name], _SECONDS)
        (rounds,) = track.call("time_steps", [name], _SECONDS)
    progress(Stage("Measuring the device's limits"))
    with site.worker("measuring", "tvmbench.bench.limits") as worker:
        limits = worker.call("measure", build.device)
    kernels = _kernels(selection, program, np.median(rounds, axis=0), limits)
    return Profile(
        network=name,
        target=build.device.target,
        device=str(build.device),
        dtype=program.precision,
        latency_ms=median(latencies),
        limit_gflops=limits[0],
        limit_gbps=limits[1],
        kernels=sorted(kernels, key=lambda kernel: -kernel.ms),
    )


def _kernels(
    selection: Selection, program: Program, step_ms: np.ndarray, limits: tuple[float, float]
) -> Iterator[KernelTime]:
    """Steps that differ only in where their operands lie count as one kernel."""
    groups: dict[object, list[int]] = {}
    for index, step in enumerate(program.steps):
        key = step.symbol if isinstance(step, Step) else (step.kernel.work, step.kernel.tail)
        groups.setdefault(key, []).append(index)
    for indices in groups.values():
        step, ms = program.steps[indices[0]], float(step_ms[indices].sum())
        per_nanosecond = len(indices) / ms / 1e6
        if isinstance(step, TemplateStep):
            work, shapes = step.kernel.work, step.kernel.operand_shapes
            name, origin = _name(step.kernel), selection.rungs[work]
            chosen = selection.schedules[work]
            schedule, gflops = str(chosen), chosen.operations(work) * per_nanosecond
            moved = itemsize(work) * sum(map(prod, shapes + work.constant_shapes))
        else:
            name, origin = step.symbol.removeprefix("generic_"), "generic"
            shapes, schedule, gflops = program.generic_shapes[step.symbol], None, None
            moved = sum(place.size for place in step.operands)
            if (fused := program.kernel_of(step)) and selection.rungs[fused.work] == "tuned":
                origin, schedule = "tuned", str(selection.schedules[fused.work])
        arithmetic, memory = (gflops or 0) / limits[0], moved * per_nanosecond / limits[1]
        yield KernelTime(
            name=name,
            shapes=shapes,
            origin=origin,
            schedule=schedule,
            uses=len(indices),
            ms=ms,
            share=ms / step_ms.sum(),
            gflops=gflops,
            gbps=moved * per_nanosecond,
            bound="arithmetic" if arithmetic > memory else "memory",
            of_limit=max(arithmetic, memory),
        )


def _name(kernel: Kernel) -> str:
    tail = kernel.tail
    fused = ["add" * tail.residual, tail.activation.kind if tail.activation else ""]
    return " +".join(filter(None, [str(kernel.work), *fused]))
