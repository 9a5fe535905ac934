"""Writes TensorIR loop nests with explicit vectors, for the templates.

Templates say exactly what sits in which register, so they write loops directly and need none of
TVM's scheduling or simplifying passes. That keeps a build near 50 ms. Templates receive a `Code`
and import nothing of TVM, so their search spaces can be listed without loading it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import tvm
from tvm import tirx

from tvmbench.kernels.cpu.pieces import LINE, round_up

Expr = Any  # a TensorIR expression, or an int where an index is known now
Loop = Callable[[Expr, Expr, str], Iterator[Expr]]

# Without this, TVM moves a buffer inside a parallel loop to the heap, where LLVM cannot keep it
# in registers.
_ON_STACK = {"disable_lower_builtin": tirx.IntImm("bool", 1)}
_HOME = 1 << 20  # floats of scratch for each thread


def _index(value: Expr) -> Expr:
    return tirx.IntImm("int64", value) if isinstance(value, int) else value


def _vector_type(lanes: int) -> str:
    return f"float32x{lanes}" if lanes > 1 else "float32"


def _lanes(value: Expr) -> int:
    return int(value.ty.dtype.lanes)


def _spread(scalar: Expr, lanes: int) -> Expr:
    return tirx.Broadcast(scalar, lanes) if lanes > 1 else scalar


class Register:
    """A vector variable."""

    def __init__(self, code: "Code", lanes: int) -> None:
        self._code = code
        self._cell = tirx.decl_buffer((1,), _vector_type(lanes), "register", layout=None)
        code.emit(tirx.AllocBuffer(self._cell, _ON_STACK))

    @property
    def value(self) -> Expr:
        return tirx.BufferLoad(self._cell, [0])

    @value.setter
    def value(self, value: Expr) -> None:
        self._code.emit(tirx.BufferStore(self._cell, value, [0]))


@dataclass(frozen=True)
class Pointer:
    """A place in a flat float32 buffer."""

    code: "Code"
    buffer: Any
    offset: Expr = 0

    def at(self, offset: Expr) -> "Pointer":
        return Pointer(self.code, self.buffer, self.code.let(self.offset + offset))

    __add__ = at

    def load(self, offset: Expr, lanes: int) -> Expr:
        return tirx.BufferLoad(self.buffer, [self._span(offset, lanes)])

    def broadcast(self, offset: Expr, lanes: int) -> Expr:
        return _spread(self.load(offset, 1), lanes)

    def store(self, offset: Expr, value: Expr) -> None:
        self.code.emit(tirx.BufferStore(self.buffer, value, [self._span(offset, _lanes(value))]))

    def prefetch(self, offset: Expr, level: int) -> None:
        """Ask for a line in cache `level`. The address may lie past the buffer."""
        address = tirx.address_of(self.load(offset, 1))
        read, locality, data = 0, 4 - level, 1
        call = tirx.call_intrin("void", "tirx.prefetch", address, read, locality, data)
        self.code.emit(tirx.Evaluate(call))

    def _span(self, offset: Expr, lanes: int) -> Expr:
        first = _index(self.offset + offset)
        return tirx.Ramp(first, _index(1), lanes) if lanes > 1 else first


class Code:
    """One function under construction: `(*inputs, weights, scratch, output)`, all flat."""

    def __init__(self, inputs: int, threads: int) -> None:
        names = [*(f"input{i}" for i in range(inputs)), "weights", "scratch", "output"]
        self._parameters = [
            tirx.decl_buffer((1,), "float32", name, data_alignment=4, layout=None) for name in names
        ]
        pointers = [Pointer(self, buffer) for buffer in self._parameters]
        *self.inputs, self.weights, self._scratch, self.output = pointers
        self._threads, self._home_used = threads, 0
        self.scratch_size = threads * _HOME
        self._scopes: list[list[Any]] = [[]]

    def finish(self) -> Any:
        function = tirx.PrimFunc(self._parameters, tirx.stmt_seq(*self._scopes.pop()))
        return function.with_attr("tirx.noalias", True)

    def emit(self, statement: Any) -> None:
        self._scopes[-1].append(statement)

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

    # Control flow. Each is a generator that yields inside the construct that it emits, so a
    # template writes `for row in code.loop(n):` and the body is traced once.

    def loop(self, start: Expr, stop: Expr = None, name: str = "i") -> Iterator[Expr]:
        if stop is None:
            start, stop = 0, start
        count = stop - start
        if isinstance(count, int) and count <= 1:
            yield from [start][: max(count, 0)]
        else:
            yield from self._for(name, start, count, tirx.ForKind.SERIAL)

    def threads(self, count: int) -> Iterator[Expr]:
        """One iteration a thread, so that templates decide who gets which part."""
        if count == 1:
            yield 0
        else:
            yield from self._for("thread", 0, count, tirx.ForKind.PARALLEL)

    def branch(self, condition: Expr) -> Iterator[bool]:
        """Yield True inside the `if` and False inside the `else`; only one where it is known."""
        if isinstance(condition, bool):
            yield condition
            return
        bodies = []
        for taken in (True, False):
            with self._scope() as body:
                yield taken
            bodies.append(self._block(body))
        self.emit(tirx.IfThenElse(condition, *bodies))

    def when(self, condition: Expr) -> Iterator[None]:
        """An `if` with no `else`."""
        return (None for taken in self.branch(condition) if taken)

    def vectors(self, size: int, lanes: int) -> Iterator[tuple[Expr, int]]:
        """Cover `size` elements with whole vectors and a narrower last one: (offset, lanes)."""
        for vector in self.loop(size // lanes, name="vector"):
            yield vector * lanes, lanes
        if size % lanes:
            yield size - size % lanes, size % lanes

    def hot_loop(self, start: Expr, stop: Expr, name: str) -> Iterator[Expr]:
        """A loop in a function of its own, for code that needs every register.

        TVM tells LLVM that each loop runs a million times. Deep in a nest LLVM's counts overflow,
        and it spills the inner loop's sums to keep the outer loops' constants in registers.
        """
        with self._scope() as body:
            yield from self.loop(start, stop, name)
        self.emit(tirx.AttrStmt(0, "compute_scope", tvm.ir.StringImm(name), self._block(body)))
        # TVM's debug location stays in that function until the next statement; LLVM rejects that.
        self.emit(tirx.Bind(tirx.Var("unused", "int64"), _index(0)))

    def _for(self, name: str, start: Expr, count: Expr, kind: Any) -> Iterator[Expr]:
        step = tirx.Var(name, "int64")
        with self._scope() as body:
            yield self.let(step + start)
        self.emit(tirx.For(step, _index(0), _index(count), kind, self._block(body)))

    @contextmanager
    def _scope(self) -> Iterator[list[Any]]:
        self._scopes.append([])
        yield self._scopes[-1]
        self._scopes.pop()

    @staticmethod
    def _block(body: list[Any]) -> Any:
        return tirx.stmt_seq(*body) if body else tirx.Evaluate(0)

    # Values

    def let(self, value: Expr) -> Expr:
        """Compute `value` once, here."""
        if isinstance(value, int | tirx.IntImm):
            return int(value)
        if isinstance(value, tirx.Var):
            return value
        variable = tirx.Var("v", value.ty)
        self.emit(tirx.Bind(variable, value))
        return variable

    def register(self, lanes: int) -> Register:
        return Register(self, lanes)

    lanes = staticmethod(_lanes)

    @staticmethod
    def constant(value: float, lanes: int) -> Expr:
        return _spread(tirx.FloatImm("float32", value), lanes)

    @staticmethod
    def to_float(index: Expr, lanes: int) -> Expr:
        return _spread(tirx.Cast("float32", _index(index)), lanes)

    @staticmethod
    def narrow(value: Expr, lanes: int) -> Expr:
        """The first `lanes` of a vector."""
        return value if lanes == _lanes(value) else tirx.Shuffle([value], list(range(lanes)))

    @staticmethod
    def min(a: Expr, b: Expr) -> Expr:
        """The smaller, or `b` where either is NaN."""
        return min(a, b) if isinstance(a, int) and isinstance(b, int) else tirx.min(a, b)

    @staticmethod
    def max(a: Expr, b: Expr) -> Expr:
        """The larger, or `b` where either is NaN."""
        return max(a, b) if isinstance(a, int) and isinstance(b, int) else tirx.max(a, b)

    @staticmethod
    def exp(value: Expr) -> Expr:
        return tirx.exp(value)

    @staticmethod
    def all(*conditions: Expr) -> Expr:
        if any(condition is False for condition in conditions):
            return False
        unknown = [condition for condition in conditions if condition is not True]
        return tirx.all(*unknown) if unknown else True
