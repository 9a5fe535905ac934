"""Device functions, thread by thread, for the GPU templates.

Arithmetic is on scalars, as it is in the hardware. Vectors only move data, and an array is declared
with the vector as its element, so that every backend knows that it is aligned.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import tvm
from tvm import tirx
from tvm.backend.cuda.op import ptx_legacy_mma

from tvmbench.devices.gpu import Gpu
from tvmbench.errors import InputError
from tvmbench.kernels.writer import Expr, Register, Writer, spread, vector_type
from tvmbench.workloads import Kernel


@dataclass(frozen=True)
class Array:
    code: "Code"
    buffer: Any

    def load(self, index: Expr) -> Expr:
        return self.code.let(tirx.BufferLoad(self.buffer, [self.code.index(index)]))

    def cell(self, index: int) -> Register:
        return Register(self.code, self.buffer, index)

    def store(self, index: Expr, value: Expr) -> None:
        self.code.emit(tirx.BufferStore(self.buffer, value, [self.code.index(index)]))


class Code(Writer):
    """One launch under construction, on a one-dimensional grid."""

    index_type = "int32"

    def __init__(self, stage: str, blocks: int, threads: int) -> None:
        super().__init__()
        self.stage, self.blocks, self.threads = stage, blocks, threads
        self.block, self.thread = tirx.Var("block", "int32"), tirx.Var("thread", "int32")
        self._parameters: dict[tuple[int, str], tuple[Any, Any]] = {}

    @property
    def arguments(self) -> tuple[int, ...]:
        return tuple(number for number, _ in self._parameters)

    def finish(self) -> Any:
        body = self._block(self._scopes.pop())
        axes = {"blockIdx.x": (self.block, self.blocks), "threadIdx.x": (self.thread, self.threads)}
        for tag, (variable, extent) in reversed(axes.items()):
            axis = tirx.IterVar(tvm.ir.Range(0, extent), variable, tirx.IterVar.ThreadIndex, tag)
            body = tirx.AttrStmt(axis, "thread_extent", self.index(extent), body)
        views = [tirx.DeclBuffer(view, data=pointer) for pointer, view in self._parameters.values()]
        pointers = [pointer for pointer, _ in self._parameters.values()]
        for pointer in pointers:  # or LLVM would split each vector into its lanes
            body = tirx.AttrStmt(pointer, "storage_alignment", self.index(16), body)
        return tirx.PrimFunc(pointers, tirx.stmt_seq(*views, body)).with_attr(
            {
                "calling_conv": int(tvm.ir.CallingConv.DEVICE_KERNEL_LAUNCH),
                "tirx.kernel_launch_params": list(axes),
                "tirx.noalias": True,
            }
        )

    # Memory

    def operand(self, number: int, dtype: str, lanes: int) -> Array:
        """One of the kernel's operands or scratch buffers, as an array of such vectors."""
        element = vector_type(dtype, lanes)
        if (number, element) not in self._parameters:
            name = f"operand{number}_{element}"
            pointer = tirx.Var(name, tvm.ir.PointerType(tvm.ir.PrimType(element), "global"))
            view = tirx.decl_buffer((1,), element, f"{name}_view", data_alignment=16, layout=None)
            self._parameters[number, element] = pointer, view
        return Array(self, self._parameters[number, element][1])

    def shared(self, vectors: int) -> Array:
        """The block's own array of four-float vectors."""
        return Array(self, self._allocate(vectors, "float32x4", "tile", "shared"))

    def register(self, dtype: str = "float32", lanes: int = 1) -> Register:
        """A variable that starts at zero."""
        register = Register(self, self._allocate(1, vector_type(dtype, lanes), "r", "local"))
        register.value = self.zero(dtype, lanes)
        return register

    def barrier(self) -> None:
        self.emit(tirx.Evaluate(tirx.call_intrin("int32", "tirx.tvm_storage_sync", "shared")))

    def _allocate(self, size: int, element: str, name: str, scope: str) -> Any:
        buffer = tirx.decl_buffer((size,), element, name, scope=scope, layout=None)
        self.emit(tirx.AllocBuffer(buffer))
        return buffer

    # Indices. They are never negative where they are divided, so `//` would only add sign tests.

    def unravel(self, index: Expr, *extents: int) -> tuple[Expr, ...]:
        """The coordinates of `index` in a row-major grid. The first axis has no extent or limit."""
        coordinates = []
        for extent in reversed(extents):
            quotient = self.divide(index, extent)
            remainder = (
                index & (extent - 1) if extent.bit_count() == 1 else index - quotient * extent
            )
            coordinates.append(0 if extent == 1 else self.let(remainder))
            index = quotient
        return (index, *reversed(coordinates))

    def divide(self, index: Expr, divisor: int) -> Expr:
        if isinstance(index, int) or divisor == 1:
            return self.let(index // divisor)
        if divisor.bit_count() == 1:
            return self.let(index >> (divisor.bit_length() - 1))
        return self.let(tirx.truncdiv(index, divisor))

    def rolled_loop(self, count: int, name: str) -> Iterator[Expr]:
        """A loop whose length the compiler cannot see, since no grid has 2^30 blocks.

        LLVM unrolls a short loop around barriers, and then holds every pass's loads in registers.
        """
        return self.loop(count if count < 2 else self.let(count + (self.block >> 30)), name=name)

    def clamp(self, index: Expr, size: int) -> Expr:
        return self.let(self.min(self.max(index, 0), size - 1))

    # Values

    @staticmethod
    def zero(dtype: str, lanes: int) -> Expr:
        return spread(tirx.const(0, dtype), lanes)

    @staticmethod
    def min(a: Expr, b: Expr) -> Expr:
        # A GPU's own minimum and maximum drop a NaN.
        return tirx.Select(a < b, a, b) if _is_float(a) else Writer.min(a, b)

    @staticmethod
    def max(a: Expr, b: Expr) -> Expr:
        return tirx.Select(a > b, a, b) if _is_float(a) else Writer.max(a, b)

    @staticmethod
    def fmax(a: Expr, b: Expr) -> Expr:
        """The GPU's own, where a NaN does not matter. PoCL never finishes a chain of `max`."""
        return Writer.max(a, b)

    def unpack(self, vector: Expr) -> list[Expr]:
        """Its lanes, as float32."""
        vector, lanes = self.let(vector), self.lanes(vector)
        parts = [tirx.Shuffle([vector], [lane]) for lane in range(lanes)] if lanes > 1 else [vector]
        return [self.let(part.astype("float32")) for part in parts]

    def pack(self, values: Sequence[Expr], dtype: str = "float32") -> Expr:
        parts = [self.let(value.astype(dtype)) for value in values]
        return tirx.Shuffle(parts, list(range(len(parts)))) if len(parts) > 1 else parts[0]

    def pack_halves(self, bits: Sequence[Expr]) -> Expr:
        """Eight float16 values, given as uint16, in the bits of four floats."""
        words = [
            low.astype("uint32") | (high.astype("uint32") << tirx.const(16, "uint32"))
            for low, high in zip(bits[::2], bits[1::2], strict=True)
        ]
        return self.pack([tirx.reinterpret("float32", self.let(word)) for word in words])

    # Tensor cores

    def fragment(self, words: Sequence[Expr]) -> Any:
        """A lane's share of a matrix, from floats: sums, or the bits of pairs of float16."""
        buffer = self._allocate(len(words), "float32", "fragment", "local")
        for index, word in enumerate(words):
            Array(self, buffer).store(index, word)
        return Array(self, buffer)

    def multiply_fragments(self, depth: int, sums: Array, left: Array, right: Array) -> None:
        """With the whole warp, add a 16 x `depth` by `depth` x 8 product to `sums`."""
        operands = [part for array in (left, right, sums) for part in (array.buffer.data, 0)]
        types = "float16", "float16", "float32"
        call = ptx_legacy_mma(f"m16n8k{depth}", "row", "col", *types, *operands, False)
        self.emit(tirx.Evaluate(call))


class Launches:
    """A kernel under construction: its launches in order, and the scratch between them."""

    def __init__(self, kernel: Kernel, gpu: Gpu) -> None:
        self._work, self._gpu = kernel.work, gpu
        self.output = len(kernel.operand_shapes)
        self.weights = self.output - 1
        self.scratch_bytes: list[int] = []
        self.added: list[Code] = []

    def add(self, stage: str, blocks: int, threads: int) -> Code:
        self.added.append(Code(stage, blocks, threads))
        return self.added[-1]

    def scratch(self, floats: int) -> int:
        """The operand number of a new buffer."""
        self.scratch_bytes.append(fitting(4 * floats, str(self._work), self._gpu))
        return self.output + len(self.scratch_bytes)


def fitting(size: int, kernel: str, gpu: Gpu) -> int:
    """The bytes of a scratch buffer, unless the device or a 32-bit index cannot reach them all."""
    if size > gpu.buffer_bytes:
        raise InputError(
            f"{kernel} needs {size >> 20} MiB for its intermediate results, and a buffer on "
            f"{gpu.name} holds {gpu.buffer_bytes >> 20} MiB. "
            "Use a smaller batch or input, or another target."
        )
    return size


def _is_float(value: Expr) -> bool:
    return not isinstance(value, int) and str(value.ty.dtype).startswith("float")
