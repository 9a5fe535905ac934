"""Compiles device functions with TVM's code generators, and a toolchain behind each."""

from functools import cache
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from tvmbench.devices.gpu import MOST_THREADS, Gpu
from tvmbench.devices.targets import toolchain_of
from tvmbench.kernels.binary import Binary, Extent, Launch, symbol_of
from tvmbench.kernels.gpu.code import Launches
from tvmbench.kernels.template import Template
from tvmbench.workloads import Kernel

# The candidates of a kernel share their transforms and final sums.
_compiled: dict[tuple[str, Gpu], tuple[bytes, int | None]] = {}
_MOST_KEPT = 256


def build(kernel: Kernel, schedule: Template, gpu: Gpu) -> Binary:
    written = Launches(kernel, gpu)
    schedule.emit(written, kernel, gpu)
    launches = tuple(
        launch(c.stage, c.finish(), (c.blocks, 1, 1), (c.threads, 1, 1), c.arguments, gpu)
        for c in written.added
    )
    return Binary(symbol_of(kernel, schedule, gpu), tuple(written.scratch_bytes), launches=launches)


def launch(
    title: str, function: Any, grid: Extent, block: Extent, arguments: tuple[int, ...], gpu: Gpu
) -> Launch:
    """Its name depends on its content alone, so that drivers load twins once."""
    name = f"{title}_{tvm_ffi.structural_hash(function) % 2**64:016x}"
    if (name, gpu) not in _compiled:
        if len(_compiled) >= _MOST_KEPT:
            del _compiled[next(iter(_compiled))]
        _compiled[name, gpu] = toolchain_of(gpu).finish(generate(name, function, gpu), gpu)
    code, spilled = _compiled[name, gpu]
    return Launch(name, code, grid, block, arguments, spilled)


@cache
def tvm_target(gpu: Gpu) -> Any:
    limits = {
        "max_num_threads": min(gpu.max_threads, MOST_THREADS),
        "max_shared_memory_per_block": gpu.shared_bytes,
    }
    return tvm.target.Target(toolchain_of(gpu).target(gpu, limits))


def generate(name: str, function: Any, gpu: Gpu) -> Any:
    """TVM's module of one function."""
    target = tvm_target(gpu)
    if not gpu.barrier_awaits_shared:
        function = function.with_body(tvm_ffi.structural_map(function.body, (tirx.Evaluate, _wait)))
    named = function.with_attr({"global_symbol": name, "target": target})
    module = tirx.transform.LowerIntrin()(tvm.IRModule({name: named}))
    return tvm.get_global_func(f"target.build.{target.kind.name}")(module, target)


def _wait(statement: Any) -> Any:
    """Before a barrier, for this thread's reads and writes of shared memory."""
    call = statement.value
    if not (isinstance(call, tvm.ir.Call) and call.op == tvm.ir.Op.get("tirx.tvm_storage_sync")):
        return statement
    wait = tirx.call_llvm_intrin("void", "llvm.amdgcn.s.wait.dscnt", tirx.const(0, "int16"))
    return tirx.stmt_seq(tirx.Evaluate(wait), statement)
