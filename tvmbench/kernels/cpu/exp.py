"""A vector exponential. LLVM would call the C library once for each lane."""

from math import factorial, log
from typing import Any

from tvm import tirx

_LOWEST, _HIGHEST = -104.0, 89.0  # past these, the result is 0 or infinite
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits
_ROUNDER_BITS = 0x4B400000
_LN2_HIGH = 0.693359375  # has few enough bits that its multiples are exact
_DEGREE = 7
_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127


def exp(x: Any) -> Any:
    """e^x for float32, within two units in the last place: 2^n times a series in the remainder."""
    lanes = x.ty.dtype.lanes
    floats, ints = (f"{kind}32x{lanes}" if lanes > 1 else f"{kind}32" for kind in ("float", "int"))
    bindings = []

    def number(value: float) -> Any:
        scalar = tirx.const(value, "int32" if isinstance(value, int) else "float32")
        return tirx.Broadcast(scalar, lanes) if lanes > 1 else scalar

    def let(value: Any) -> Any:
        bindings.append((tirx.Var("v", value.ty), value))
        return bindings[-1][0]

    def power_of_two(n: Any) -> Any:
        return tirx.reinterpret(floats, (n + number(_EXPONENT_BIAS)) << number(_MANTISSA_BITS))

    x = let(tirx.min(number(_HIGHEST), tirx.max(number(_LOWEST), x)))  # in this order NaN stays
    rounded = tirx.reinterpret(ints, x * number(1 / log(2)) + number(_ROUNDER))
    n = let(rounded - number(_ROUNDER_BITS))
    whole = let(tirx.Cast(floats, n))
    remainder = let(whole * number(_LN2_HIGH - log(2)) + let(whole * number(-_LN2_HIGH) + x))
    series = number(1 / factorial(_DEGREE))
    for power in reversed(range(_DEGREE)):
        series = series * remainder + number(1 / factorial(power))
    half = let(n >> number(1))  # 2^n itself may not be a float
    result = series * power_of_two(half) * power_of_two(n - half)
    for variable, value in reversed(bindings):
        result = tirx.Let(variable, value, result)
    return result


def _lower(call: Any) -> Any:
    (x,) = call.args
    if str(x.ty.dtype).startswith("float32"):
        return exp(x)
    return tirx.call_llvm_pure_intrin(x.ty.dtype, "llvm.exp", x)


def install() -> None:
    """Have every float32 `exp` that this process compiles for the CPU use ours."""
    tirx.register_intrin_lowering("tirx.exp", "llvm", f=_lower, level=99)
