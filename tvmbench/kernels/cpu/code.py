"""Loop nests with explicit vectors, for the CPU's templates."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import tvm
from tvm import tirx

from tvmbench.integers import round_up
from tvmbench.kernels.cpu.pieces import LINE
from tvmbench.kernels.writer import Expr, Register, Writer, spread, vector_type

Loop = Callable[[Expr, Expr, str], Iterator[Expr]]

# Without this, TVM moves a buffer inside a parallel loop to the heap, where LLVM cannot keep it
# in registers.
_ON_STACK = {"disable_lower_builtin": tirx.IntImm("bool", 1)}
_HOME = 1 << 20  # floats of scratch for each thread

# A minimax fit of 2^x between -1/2 and 1/2, within 1e-7.
_EXP2 = (
    1.0,
    0.6931469775955494,
    0.24022242077142722,
    0.05550733743539348,
    0.009671513181754635,
    0.0013264729077959692,
)
_ROUNDER = 1.5 * 2**23 + 127  # adding it leaves the nearest power of two's exponent in the low bits


@dataclass(frozen=True)
class Pointer:
    """A place in a flat buffer. Whatever that holds, values in registers are float32."""

    code: "Code"
    buffer: Any
    offset: Expr = 0

    def at(self, offset: Expr) -> "Pointer":
        return Pointer(self.code, self.buffer, self.code.let(self.offset + offset))

    __add__ = at

    def load(self, offset: Expr, lanes: int) -> Expr:
        return self._cell(offset, lanes).astype(vector_type("float32", lanes))

    def broadcast(self, offset: Expr, lanes: int) -> Expr:
        return spread(self._cell(offset, 1), lanes).astype(vector_type("float32", lanes))

    def store(self, offset: Expr, value: Expr) -> None:
        lanes = Code.lanes(value)
        stored = value.astype(vector_type(str(self.buffer.dtype), lanes))
        self.code.emit(tirx.BufferStore(self.buffer, stored, [self._span(offset, lanes)]))

    def prefetch(self, offset: Expr, level: int) -> None:
        """Ask for a line in cache `level`. The address may lie past the buffer."""
        address = tirx.address_of(self._cell(offset, 1))
        read, locality, data = 0, 4 - level, 1
        call = tirx.call_intrin("void", "tirx.prefetch", address, read, locality, data)
        self.code.emit(tirx.Evaluate(call))

    def _cell(self, offset: Expr, lanes: int) -> Expr:
        return tirx.BufferLoad(self.buffer, [self._span(offset, lanes)])

    def _span(self, offset: Expr, lanes: int) -> Expr:
        first = Code.index(self.offset + offset)
        return tirx.Ramp(first, Code.index(1), lanes) if lanes > 1 else first


class Code(Writer):
    """One function under construction: `(*inputs, weights, output, scratch)`, all flat."""

    index_type = "int64"

    def __init__(self, inputs: int, threads: int, dtype: str, weights_dtype: str) -> None:
        super().__init__()
        dtypes = {f"input{i}": dtype for i in range(inputs)}
        dtypes |= {"weights": weights_dtype, "output": dtype, "scratch": "float32"}
        self._parameters = [
            tirx.decl_buffer((1,), of, name, data_alignment=tvm.DataType(of).itemsize, layout=None)
            for name, of in dtypes.items()
        ]
        pointers = [Pointer(self, buffer) for buffer in self._parameters]
        *self.inputs, self.weights, self.output, self._scratch = pointers
        self._threads, self._home_used = threads, 0
        self.scratch_size = threads * _HOME

    def finish(self) -> Any:
        function = tirx.PrimFunc(self._parameters, tirx.stmt_seq(*self._scopes.pop()))
        return function.with_attr("tirx.noalias", True)

    def shared_scratch(self, size: int) -> Pointer:
        """Reserve `size` floats that all threads use."""
        start = self.scratch_size
        self.scratch_size += round_up(size, LINE)
        return self._scratch + start

    def own_scratch(self, size: int, thread: Expr) -> Pointer:
        """Reserve `size` floats for each thread, and point at `thread`'s.

        Where it fits, this is in the thread's home: the same place in every kernel, and so
        already in that core's cache and in no other's.
        """
        size = round_up(size, LINE)
        if self._home_used + size > _HOME:
            start, stride = self.shared_scratch(size * self._threads), size
        else:
            start, stride = self._scratch + self._home_used, _HOME
            self._home_used += size
        return start.at(thread * stride)

    def threads(self, count: int) -> Iterator[Expr]:
        """One iteration a thread, so that templates decide who gets which part."""
        if count == 1:
            yield 0
        else:
            yield from self._for("thread", 0, count, tirx.ForKind.PARALLEL)

    def vectors(self, size: int, lanes: int) -> Iterator[tuple[Expr, int]]:
        """Cover `size` elements with whole vectors and a narrower last one: (offset, lanes)."""
        for vector in self.loop(size // lanes, name="vector"):
            yield vector * lanes, lanes
        if size % lanes:
            yield size - size % lanes, size % lanes

    def divmod(self, index: Expr, inner: int, outer: int) -> tuple[Expr, Expr]:
        """Split an index that runs over `outer` times `inner`."""
        if outer == 1:
            return 0, index
        return (index, 0) if inner == 1 else (self.let(index // inner), self.let(index % inner))

    def hot_loop(self, start: Expr, stop: Expr, name: str) -> Iterator[Expr]:
        """A loop in a function of its own, for code that needs every register.

        TVM tells LLVM that each loop runs a million times. Deep in a nest LLVM's counts overflow,
        and it spills the inner loop's sums to keep the outer loops' constants in registers.
        """
        with self._scope() as body:
            yield from self.loop(start, stop, name)
        self.emit(tirx.AttrStmt(0, "compute_scope", tvm.ir.StringImm(name), self._block(body)))
        # TVM's debug location stays in that function until the next statement; LLVM rejects that.
        self.emit(tirx.Bind(tirx.Var("unused", "int64"), self.index(0)))

    def register(self, lanes: int) -> Register:
        cell = tirx.decl_buffer((1,), vector_type("float32", lanes), "register", layout=None)
        self.emit(tirx.AllocBuffer(cell, _ON_STACK))
        return Register(self, cell)

    @staticmethod
    def shuffle(vectors: Sequence[Expr], lanes: Sequence[int]) -> Expr:
        """Those lanes of the vectors, counted through all of them."""
        return tirx.Shuffle(list(vectors), list(lanes))

    def narrow(self, value: Expr, lanes: int, first: int = 0) -> Expr:
        """Some neighbouring lanes of a vector."""
        if lanes == self.lanes(value):
            return value
        return self.shuffle([value], range(first, first + lanes))

    def widen(self, value: Expr, lanes: int, filler: float = 0.0) -> Expr:
        """With `filler` in the lanes that it lacks."""
        own = self.lanes(value)
        if own == lanes:
            return value
        padded = [self.let(value), self.constant(filler, lanes - own)]
        return self.shuffle(padded, range(lanes))

    def fold(self, vector: Expr, combine: Callable[[Expr, Expr], Expr], lanes: int = 1) -> Expr:
        """Combine the halves of a vector, until it has so many lanes."""
        while (half := self.lanes(vector) // 2) >= lanes:
            vector = self.let(vector)
            vector = combine(self.narrow(vector, half), self.narrow(vector, half, first=half))
        return self.let(vector)

    def spread(self, scalar: Expr, lanes: int) -> Expr:
        return spread(self.let(scalar), lanes)

    def transposed(self, vectors: Sequence[Expr]) -> list[Expr]:
        """Of as many vectors as each has lanes."""
        lanes, half = len(vectors), len(vectors) // 2
        zips = [[i // 2 + i % 2 * lanes + start for i in range(lanes)] for start in (0, half)]
        for _ in range(half.bit_length()):
            pairs = [[self.let(vectors[i]), self.let(vectors[i + half])] for i in range(half)]
            vectors = [self.shuffle(pair, order) for pair in pairs for order in zips]
        return list(vectors)

    def exp2(self, value: Expr, bounded: bool = False) -> Expr:
        """What would be denormal comes out as zero, and the last half octave as infinite."""
        lanes = self.lanes(value)
        if not bounded:
            lowest, highest = self.constant(-127, lanes), self.constant(128, lanes)
            value = self.min(highest, self.max(lowest, value))  # a NaN stays
        value, rounder = self.let(value), self.constant(_ROUNDER, lanes)
        rounded = self.let(value + rounder)
        exponent = tirx.reinterpret(vector_type("int32", lanes), rounded)
        bits = exponent << spread(tirx.const(23, "int32"), lanes)
        power = tirx.reinterpret(vector_type("float32", lanes), bits)
        return self.polynomial(_EXP2, self.let(value - self.let(rounded - rounder))) * power
