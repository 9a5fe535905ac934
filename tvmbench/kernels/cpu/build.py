"""Compiles TensorIR to object code. No system compiler or linker is involved."""

import tempfile
from typing import Any

import tvm
from tvm import tirx
from tvm.tirx import compilation_pipeline

from tvmbench.devices.cpu import Cpu
from tvmbench.kernels.binary import Binary, symbol_of
from tvmbench.kernels.cpu import maths
from tvmbench.kernels.cpu.code import Code
from tvmbench.kernels.template import Template
from tvmbench.workloads import Kernel

# Templates write flat, vectorised loops, so all that is left to do is the calling convention.
_PIPELINE = "tvmbench"
tirx.register_tir_pipeline(
    _PIPELINE,
    lambda: (
        tirx.transform.MakePackedAPI(),
        compilation_pipeline.finalize_host_passes,
        compilation_pipeline.finalize_device_passes,
    ),
)
maths.install()


def build(kernel: Kernel, schedule: Template, cpu: Cpu) -> Binary:
    dtypes = kernel.work.dtype, "float32" if schedule.wide_weights else kernel.work.dtype
    code = Code(len(kernel.operand_shapes) - 1, cpu.threads, *dtypes)
    schedule.emit(code, kernel, cpu)
    return compile_code(code, symbol_of(kernel, schedule, cpu), cpu)


def compile_code(code: Code, symbol: str, cpu: Cpu) -> Binary:
    function = code.finish().with_attr("global_symbol", symbol)
    # Higher levels only unroll and vectorise what the template has laid out, which causes spills.
    target = {**cpu.llvm_target, "opt-level": 1}
    # The parameters are bare pointers with no true shape, so there is nothing to assert.
    with tvm.transform.PassContext(config={"tirx.disable_assert": True}):
        module = tirx.build(function, target, pipeline=_PIPELINE)
    return Binary(symbol, (4 * code.scratch_size,), object_code(module))


def object_code(module: Any) -> bytes:
    with tempfile.TemporaryFile() as file:  # with no name, it cannot outlive a killed worker
        module.write_to_file(f"/dev/fd/{file.fileno()}", "o")
        return file.read()
