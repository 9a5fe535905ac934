"""MetaSchedule's search space for a kernel, and the way between its traces and ours."""

import json
import logging
import sys
import zlib
from functools import lru_cache
from types import ModuleType
from typing import Any

import tvm
from tvm import s_tir
from tvm.s_tir import meta_schedule as ms

from tvmbench.devices.cpu import Cpu
from tvmbench.devices.device import Device
from tvmbench.devices.gpu import MOST_THREADS
from tvmbench.kernels.generated.definitions import define
from tvmbench.kernels.generated.schedules import Trace
from tvmbench.workloads import Kernel

_QUIET = logging.Logger("ansor", logging.CRITICAL)

# `TuneContext` imports TVM's tensor intrinsics, which takes half a minute. Our rules use none.
_INTRINSICS = "tvm.s_tir.tensor_intrin"
sys.modules.setdefault(_INTRINSICS, ModuleType(_INTRINSICS))


class Space:
    def __init__(self, kernel: Kernel, device: Device) -> None:
        self.definition, self._device = define(kernel), device
        self._context = self.context()
        self.sketches = self._context.generate_design_space()
        traces = (sketch.trace.simplified(remove_postproc=True) for sketch in self.sketches)
        self._by_checksum = {_checksum(trace): trace for trace in traces}

    def context(self, strategy: Any = None) -> Any:
        # `MutateParallel` changes an instruction, and we keep only decisions.
        kind = "llvm" if isinstance(self._device, Cpu) else "cuda"
        mutators = {
            mutator: float(chance)
            for mutator, chance in ms.Mutator.create(kind).items()
            if not isinstance(mutator, ms.mutator.MutateParallel)
        }
        return ms.TuneContext(
            self.definition.function.with_attr("global_symbol", "main"),
            target=_target(self._device),
            space_generator=ms.space_generator.PostOrderApply(None, kind, kind, mutators),
            search_strategy=strategy,
            rand_state=1,
            num_threads=1,
            logger=_QUIET,
        )

    def replay(self, trace: Trace) -> Any:
        """The scheduled function's `Schedule`. An error says why the trace does not fit."""
        if trace.sketch not in self._by_checksum:
            raise ValueError("the trace is from another search space.")
        sketch = self._by_checksum[trace.sketch]
        decisions = {
            step: list(values) if step.kind.name == "SamplePerfectTile" else values[0]
            for step, values in zip(_choices(sketch), trace.decisions, strict=True)
        }
        schedule = s_tir.Schedule(self._context.mod, seed=1, error_render_level="none")
        s_tir.Trace(sketch.insts, decisions).apply_to_schedule(schedule, remove_postproc=True)
        schedule.enter_postproc()
        for step in self._context.space_generator.postprocs:
            if not step.apply(schedule):
                raise ValueError(f"the trace fails MetaSchedule's {type(step).__name__}.")
        return schedule


@lru_cache(maxsize=64)
def space_of(kernel: Kernel, device: Device) -> Space:
    return Space(kernel, device)


def trace_of(schedule: Any) -> Trace:
    trace = schedule.trace.simplified(remove_postproc=True)
    made = (trace.get_decision(step) for step in _choices(trace))
    decisions = [each if isinstance(each, tvm.ir.Array) else [each] for each in made]
    return Trace(_checksum(trace), tuple(tuple(map(int, each)) for each in decisions))


def _choices(trace: Any) -> list[Any]:
    return [step for step in trace.insts if step.kind.name.startswith("Sample")]


def _checksum(trace: Any) -> int:
    instructions, _ = trace.as_json(remove_postproc=True)
    return zlib.crc32(json.dumps(instructions, default=str).encode())


def _target(device: Device) -> Any:
    """For a GPU only the limits matter, and MetaSchedule does not know all our targets."""
    if isinstance(device, Cpu):
        return tvm.target.Target({**device.llvm_target, "num-cores": device.threads})
    limits = {
        "max_threads_per_block": min(device.max_threads, MOST_THREADS),
        "max_shared_memory_per_block": device.shared_bytes,
        "thread_warp_size": device.warp,
    }
    return tvm.target.Target({"kind": "opencl", **limits})
