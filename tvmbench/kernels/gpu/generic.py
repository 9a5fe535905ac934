"""DLight's schedules for whatever has no template, as a static list of launches."""

import re
from typing import Any

import tvm
from tvm import s_tir, tirx
from tvm.s_tir import dlight

from tvmbench.devices.gpu import Gpu
from tvmbench.errors import InputError, gist
from tvmbench.kernels.binary import Binary, Extent, Launch
from tvmbench.kernels.gpu.build import launch, tvm_target
from tvmbench.kernels.gpu.code import fitting


def build(symbol: str, function: Any, gpu: Gpu) -> Binary:
    target = tvm_target(gpu)
    # DLight's tensor-core schedules need dynamic shared memory, and half a minute to import.
    attributes = {"global_symbol": symbol, "dlight.do_not_tensorize": True}
    module = tvm.IRModule({symbol: function.with_attr(attributes)})
    try:
        with target:
            module = _split(_schedule(module), target)
        return _HostReader(module, symbol, gpu).read()
    except (RuntimeError, ValueError) as error:
        reason = gist(error)
        reason = "it needs 64-bit integers." if re.search(r"\bi(nt)?64", reason) else reason
        operators = symbol.removeprefix("generic_")
        raise InputError(
            f"TVM cannot compile {operators} for {gpu.target}: {reason}\nTry --target cpu."
        ) from error


def _schedule(module: Any) -> Any:
    rules = dlight.gpu
    schedule = dlight.ApplyDefaultSchedule(
        rules.Matmul(), rules.GEMV(), rules.Reduction(), rules.GeneralReduction(), rules.Fallback()
    )
    return schedule(module)


def _split(module: Any, target: Any) -> Any:
    """Lower to device functions, and a host function that is not yet in TVM's calling form."""

    @tvm.instrument.pass_instrument
    class StopAtTheHost:
        def should_run(self, module: Any, info: Any) -> bool:
            return not info.name.endswith(("MakePackedAPI", "StorageLegalize"))

    pipeline, *_ = s_tir.pipeline.default_s_tir_pipeline()
    module = tirx.transform.BindTarget(target.with_host("llvm"))(module)
    with tvm.transform.PassContext(instruments=[StopAtTheHost()]):
        return pipeline(module)


def _with_short_thread_indices(statement: Any) -> Any:
    """Beside 64-bit data they stay 64 bits wide, and TVM's LLVM backends give them only 32."""
    if isinstance(statement, tirx.SeqStmt):
        return tirx.stmt_seq(*map(_with_short_thread_indices, statement.seq))
    if not isinstance(statement, tirx.AttrStmt):
        return statement
    axis, value, body = statement.node, statement.value, _with_short_thread_indices(statement.body)
    if statement.attr_key == "thread_extent" and str(axis.var.ty.dtype) == "int64":
        short, value = tirx.Var("short", "int32"), tirx.IntImm("int32", int(value))
        body = tirx.stmt_seq(tirx.Bind(axis.var, short.astype("int64")), body)
        axis = tirx.IterVar(tvm.ir.Range(0, value), short, axis.iter_type, axis.thread_tag)
    return tirx.AttrStmt(axis, statement.attr_key, value, body)


class _HostReader:
    """Walks a host function, in which only buffers and launches of fixed sizes may be left."""

    def __init__(self, module: Any, symbol: str, gpu: Gpu) -> None:
        self._module, self._symbol, self._gpu = module, symbol, gpu
        self._operands = list(module[symbol].params)
        self._numbers = {buffer: number for number, buffer in enumerate(self._operands)}
        self._scratch: list[int] = []
        self._launches: list[Launch] = []

    def read(self) -> Binary:
        self._visit(self._module[self._symbol].body)
        return Binary(self._symbol, tuple(self._scratch), launches=tuple(self._launches))

    def _visit(self, statement: Any) -> None:
        if isinstance(statement, tirx.SeqStmt):
            for part in statement.seq:
                self._visit(part)
        elif isinstance(statement, tirx.AllocBuffer):
            buffer = statement.buffer
            self._numbers[buffer] = len(self._operands) + len(self._scratch)
            size = int(buffer.shape[0]) * tvm.DataType(str(buffer.dtype)).itemsize
            self._scratch.append(fitting(size, "it", self._gpu))
        elif isinstance(statement, tirx.DeclBuffer):
            self._numbers[statement.buffer] = self._number(statement.data)
        elif isinstance(statement, tirx.Evaluate) and isinstance(statement.value, tvm.ir.Call):
            self._launch(statement.value)
        elif not isinstance(statement, tirx.Evaluate):
            raise ValueError("it has no schedule for a GPU.")

    def _launch(self, call: Any) -> None:
        name, *arguments = call.args
        if call.op.name != "tirx.call_ffi_kernel":
            raise ValueError("it calls a library that only the host has.")
        function, tags = self._module[name.value], list(call.attrs.launch_params)
        buffers, extents = arguments[: len(function.params)], arguments[len(function.params) :]
        sizes = dict(zip(tags, map(int, extents), strict=True))
        if any("Idx." not in tag for tag in tags):
            raise ValueError("it needs dynamic shared memory.")

        def extent(of: str) -> Extent:
            x, y, z = (sizes.get(f"{of}.{axis}", 1) for axis in "xyz")
            return x, y, z

        simplified = tirx.transform.StmtSimplify()(tvm.IRModule({"main": function}))["main"]
        simplified = simplified.with_body(_with_short_thread_indices(simplified.body))
        numbers = tuple(map(self._number, buffers))
        grid, block = extent("blockIdx"), extent("threadIdx")
        self._launches.append(launch(name.value, simplified, grid, block, numbers, self._gpu))

    def _number(self, data: Any) -> int:
        return self._numbers[data.args[0] if isinstance(data, tvm.ir.Call) else data]
