"""Vector versions of exp and erf for float32. LLVM would call the C library once for each lane."""

from collections.abc import Callable
from math import factorial, log, pi, sqrt
from typing import Any

from tvm import tirx

from tvmbench.kernels.writer import Writer, spread, vector_type

_LOWEST, _HIGHEST = -104.0, 89.0  # past these, exp is 0 or infinite
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits
_ROUNDER_BITS = 0x4B400000
_LN2_HIGH = 0.693359375  # has few enough bits that its multiples are exact
_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127
_EXP_SERIES = [1 / factorial(n) for n in range(8)]

_ERF_SERIES = [2 / sqrt(pi) * (-1) ** n / (factorial(n) * (2 * n + 1)) for n in range(7)]
_ERF_SERIES_BELOW = 0.6
# Abramowitz and Stegun, formula 7.1.26.
_ERF_SCALE = 0.3275911
_ERF_TAIL = [0.0, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429]


class _Formula(Writer):
    """Builds one expression over vectors like `x`, with shared parts computed once."""

    def __init__(self, x: Any) -> None:
        super().__init__()
        self.width = self.lanes(x)
        self._bindings: list[tuple[Any, Any]] = []

    def number(self, value: float) -> Any:
        scalar = tirx.const(value, "int32" if isinstance(value, int) else "float32")
        return spread(scalar, self.width)

    def let(self, value: Any) -> Any:
        self._bindings.append((tirx.Var("v", value.ty), value))
        return self._bindings[-1][0]

    def finish(self, result: Any) -> Any:
        for variable, value in reversed(self._bindings):
            result = tirx.Let(variable, value, result)
        return result


def _exp(f: _Formula, x: Any) -> Any:
    """2^n times a series in the remainder; within two units in the last place."""
    floats, ints = vector_type("float32", f.width), vector_type("int32", f.width)

    def power_of_two(n: Any) -> Any:
        return tirx.reinterpret(floats, (n + f.number(_EXPONENT_BIAS)) << f.number(_MANTISSA_BITS))

    x = f.let(tirx.min(f.number(_HIGHEST), tirx.max(f.number(_LOWEST), x)))  # a NaN stays
    rounded = tirx.reinterpret(ints, x * f.number(1 / log(2)) + f.number(_ROUNDER))
    n = f.let(rounded - f.number(_ROUNDER_BITS))
    whole = f.let(tirx.Cast(floats, n))
    rough = f.let(whole * f.number(-_LN2_HIGH) + x)
    remainder = f.let(whole * f.number(_LN2_HIGH - log(2)) + rough)
    half = f.let(n >> f.number(1))  # 2^n itself may not be a float
    return f.polynomial(_EXP_SERIES, remainder) * power_of_two(half) * power_of_two(n - half)


def _erf(f: _Formula, x: Any) -> Any:
    """A series near zero, where the other formula has no relative accuracy; within 1e-6."""
    zero, one, saturated = f.number(0.0), f.number(1.0), f.number(5.0)
    x = f.let(x)
    size = f.let(tirx.min(saturated, tirx.max(zero - x, x)))  # the bound keeps denormals out
    square = f.let(size * size)
    t = f.let(one / (size * f.number(_ERF_SCALE) + one))
    far = f.let(one - f.polynomial(_ERF_TAIL, t) * _exp(f, zero - square))
    near = x * f.polynomial(_ERF_SERIES, square)
    return tirx.Select(
        size < f.number(_ERF_SERIES_BELOW), near, tirx.Select(x < zero, zero - far, far)
    )


def _lowering(name: str, function: Callable[[_Formula, Any], Any]) -> Callable[[Any], Any]:
    def lower(call: Any) -> Any:
        (x,) = call.args
        if str(x.ty.dtype).startswith("float32"):
            formula = _Formula(x)
            return formula.finish(function(formula, x))
        if name == "exp":
            return tirx.call_llvm_pure_intrin(x.ty.dtype, "llvm.exp", x)
        return call  # TVM's own rule takes it from here

    return lower


def install() -> None:
    """Use these in everything that this process compiles for the CPU."""
    for name, function in (("exp", _exp), ("erf", _erf)):
        tirx.register_intrin_lowering(f"tirx.{name}", "llvm", f=_lowering(name, function), level=99)
