"""A batch norm in training mode, with a residual and an activation. Each way takes two passes."""

from functools import reduce
from operator import add

from tvmbench.devices.cpu import Cpu
from tvmbench.kernels.cpu.code import Code, Pointer
from tvmbench.kernels.cpu.tail import Output
from tvmbench.kernels.writer import Expr
from tvmbench.training.routines.rows import Shape, column_sums, each_vector
from tvmbench.training.routines.slopes import times_slope
from tvmbench.workloads import Activation

SAVED_ROWS = 4  # what the backward pass needs of each channel: see `_Saved`
_SAMPLED_ROWS = 16


class _Saved:
    def __init__(self, code: Code, start: Pointer, channels: int) -> None:
        self._code = code
        rows = (start + row * channels for row in range(SAVED_ROWS))
        self.mean, self.inverse_deviation, self.factor, self.bias = rows

    def centred(self, x: Expr, channel: Expr) -> Expr:
        return self._code.let(x - self.mean.load(channel, self._code.lanes(x)))

    def result(self, centred: Expr, channel: Expr) -> Expr:
        lanes = self._code.lanes(centred)
        return centred * self.factor.load(channel, lanes) + self.bias.load(channel, lanes)


def batch_norm(
    code: Code,
    cpu: Cpu,
    x: Pointer,
    factor: Pointer,
    bias: Pointer,
    residual: Pointer | None,
    running_mean: Pointer,
    running_variance: Pointer,
    statistics: Pointer,
    y: Pointer,
    *,
    shape: Shape,
    activation: Activation | None,
    epsilon: float,
    momentum: float,
) -> None:
    rows, channels = shape
    saved = _Saved(code, statistics, channels)

    # One pass finds the mean and the variance. Around a guess of the mean, no digits cancel.
    sampled = {(2 * i + 1) * rows // (2 * _SAMPLED_ROWS + 1) for i in range(_SAMPLED_ROWS)}
    for channel, lanes in code.vectors(channels, cpu.lanes):
        total = reduce(add, (x.load(row * channels + channel, lanes) for row in sorted(sampled)))
        saved.mean.store(channel, total * code.constant(1 / len(sampled), lanes))

    def moments(row: Expr, channel: Expr, lanes: int) -> list[Expr]:
        centred = saved.centred(x.load(row * channels + channel, lanes), channel)
        return [centred, centred * centred]

    for channel, lanes, sums in column_sums(code, cpu, shape, 2, moments):
        miss, square = (code.let(total / code.constant(rows, lanes)) for total in sums)
        mean = code.let(saved.mean.load(channel, lanes) + miss)
        variance = code.let(code.max(code.constant(0, lanes), square - miss * miss))
        deviation = code.let(code.sqrt(variance + code.constant(epsilon, lanes)))
        saved.mean.store(channel, mean)
        saved.inverse_deviation.store(channel, code.constant(1, lanes) / deviation)
        saved.factor.store(channel, factor.load(channel, lanes) / deviation)
        saved.bias.store(channel, bias.load(channel, lanes))
        unbiased = variance * code.constant(rows / (rows - 1), lanes)
        for running, now in ((running_mean, mean), (running_variance, unbiased)):
            old = code.let(running.load(channel, lanes))
            running.store(channel, (now - old) * code.constant(momentum, lanes) + old)

    output = Output(code, y, 0, activation, residual)
    for at, channel, lanes in each_vector(code, cpu, shape):
        output.store(0, at, saved.result(saved.centred(x.load(at, lanes), channel), channel), lanes)


def batch_norm_gradient(
    code: Code,
    cpu: Cpu,
    x: Pointer,
    statistics: Pointer,
    y: Pointer | None,
    gradient: Pointer,
    of_factor: Pointer,
    of_bias: Pointer,
    of_x: Pointer | None,
    *,
    shape: Shape,
    activation: Activation | None,
) -> None:
    """`gradient` becomes that of `x`; or, given `y` and `of_x`, that of the residual."""
    rows, channels = shape
    saved, slopes = _Saved(code, statistics, channels), code.shared_scratch(channels)

    def before_activation(at: Expr, channel: Expr, centred: Expr) -> Expr:
        lanes = code.lanes(centred)
        argument = y.load(at, lanes) if y else saved.result(centred, channel)
        return code.let(times_slope(code, activation, argument, gradient.load(at, lanes)))

    def terms(row: Expr, channel: Expr, lanes: int) -> list[Expr]:
        at = code.let(row * channels + channel)
        centred = saved.centred(x.load(at, lanes), channel)
        inner = before_activation(at, channel, centred)
        if y and activation:
            gradient.store(at, inner)
        return [inner, inner * centred]

    for channel, lanes, (total, weighted) in column_sums(code, cpu, shape, 2, terms):
        inverse = code.let(saved.inverse_deviation.load(channel, lanes))
        of_bias.store(channel, total)
        of_factor.store(channel, weighted * inverse)
        slopes.store(channel, weighted * inverse * inverse * code.constant(1 / rows, lanes))

    for at, channel, lanes in each_vector(code, cpu, shape):
        centred = saved.centred(x.load(at, lanes), channel)
        inner = gradient.load(at, lanes) if y else before_activation(at, channel, centred)
        mean = of_bias.load(channel, lanes) * code.constant(1 / rows, lanes)
        rest = inner - mean - centred * slopes.load(channel, lanes)
        (of_x or gradient).store(at, rest * saved.factor.load(channel, lanes))
