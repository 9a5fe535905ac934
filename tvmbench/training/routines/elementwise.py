"""The gradients of activations and biases, and an image times a factor for each channel."""

from tvmbench.devices.cpu import Cpu
from tvmbench.kernels.cpu.code import Code, Pointer
from tvmbench.kernels.writer import Expr
from tvmbench.training.routines.rows import Shape, column_sums, each_row, each_vector
from tvmbench.training.routines.slopes import times_slope
from tvmbench.workloads import Activation


def activation_gradient(
    code: Code,
    cpu: Cpu,
    x: Pointer | None,
    gradient: Pointer,
    of_bias: Pointer | None,
    *,
    shape: Shape,
    activation: Activation | None,
) -> None:
    """Take `gradient` back through an activation of `x`, if there is one, and sum it."""

    def step(at: Expr, lanes: int) -> Expr:
        value = gradient.load(at, lanes)
        if x:
            value = code.let(times_slope(code, activation, x.load(at, lanes), value))
            gradient.store(at, value)
        return value

    def terms(row: Expr, channel: Expr, lanes: int) -> list[Expr]:
        return [step(code.let(row * shape[1] + channel), lanes)]

    if of_bias:
        for channel, _, (total,) in column_sums(code, cpu, shape, 1, terms):
            of_bias.store(channel, total)
    else:
        for at, _, lanes in each_vector(code, cpu, shape):
            step(at, lanes)


def gate(
    code: Code, cpu: Cpu, x: Pointer, factors: Pointer, y: Pointer, *, shape: Shape, samples: int
) -> None:
    rows, channels = shape
    for row in each_row(code, cpu, rows):
        own = factors + row // (rows // samples) * channels
        for channel, lanes in code.vectors(channels, cpu.lanes):
            at = code.let(row * channels + channel)
            y.store(at, x.load(at, lanes) * own.load(channel, lanes))


def gate_gradient(
    code: Code,
    cpu: Cpu,
    x: Pointer,
    factors: Pointer,
    gradient: Pointer,
    of_factors: Pointer,
    *,
    shape: Shape,
    samples: int,
) -> None:
    """`gradient` becomes that of `x`."""
    pixels, channels = shape[0] // samples, shape[1]
    for sample in each_row(code, cpu, samples):
        own, sums = factors + sample * channels, of_factors + sample * channels
        for channel, lanes in code.vectors(channels, cpu.lanes):
            sums.store(channel, code.constant(0, lanes))
        for row in code.loop(sample * pixels, (sample + 1) * pixels, name="row"):
            for channel, lanes in code.vectors(channels, cpu.lanes):
                at = code.let(row * channels + channel)
                value = code.let(gradient.load(at, lanes))
                sums.store(channel, value * x.load(at, lanes) + sums.load(channel, lanes))
                gradient.store(at, value * own.load(channel, lanes))
