"""For each kind of layer: its forward kernels, and a function that adds its backward ones."""

from collections.abc import Callable
from itertools import accumulate

from tvmbench.graph.dataflow import Tensor
from tvmbench.training.layers import Kind, Layer
from tvmbench.training.lowering import convolution
from tvmbench.training.lowering.tape import Tape, new
from tvmbench.training.routines import elementwise, moving, norm, windows
from tvmbench.workloads import Conv, Pool, TrainedConv

# The layer's result, and what to do with that result's gradient.
Traced = tuple[Tensor, Callable[[Tensor], None]]


def _conv(
    tape: Tape, layer: Layer, x: Tensor, weights: Tensor, bias: Tensor | None = None
) -> Traced:
    conv, function = layer.work, layer.activation
    assert isinstance(conv, Conv)
    work = TrainedConv(op="conv2d_forward", conv=conv, biased=bias is not None)
    y = tape.call(work, [x, weights, *filter(None, [bias])], activation=function)

    def backward(gradient: Tensor) -> None:
        if function or bias:
            gradient = _through_activation(tape, layer, y if function else None, gradient, bias)
        if weights in tape.learning:
            tape.give(weights, convolution.weight_gradient(tape, conv, x, gradient))
        if x in tape.learning:
            tape.give(x, convolution.input_gradient(tape, conv, weights, gradient, tape.take(x)))

    return y, backward


def _activation(tape: Tape, layer: Layer, x: Tensor) -> Traced:
    y = tape.scale(x, activation=layer.activation)
    return y, lambda gradient: tape.give(x, _through_activation(tape, layer, x, gradient, None))


def _through_activation(
    tape: Tape, layer: Layer, x: Tensor | None, gradient: Tensor, bias: Tensor | None
) -> Tensor:
    """The same pass sums the gradient of a bias before it."""
    gradient, sums = tape.own(gradient) if x else gradient, bias and new(*bias.shape)
    numbers = {"shape": layer.shape, "activation": layer.activation}
    tape.run(elementwise.activation_gradient, [x], [gradient, sums], **numbers)
    if bias and sums:
        tape.give(bias, sums)
    return gradient


def _batch_norm(
    tape: Tape,
    layer: Layer,
    x: Tensor,
    factor: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    residual: Tensor | None = None,
) -> Traced:
    y, saved = new(*layer.shape), new(norm.SAVED_ROWS, layer.shape[1])
    numbers = {"shape": layer.shape, "activation": layer.activation}
    settings = {"epsilon": layer.epsilon, "momentum": layer.momentum}
    outputs = [mean, variance, saved, y]
    tape.run(norm.batch_norm, [x, factor, bias, residual], outputs, **numbers, **settings)

    def backward(gradient: Tensor) -> None:
        gradient, of_factor, of_bias = tape.own(gradient), new(*factor.shape), new(*bias.shape)
        of_x = new(*layer.shape) if residual else None
        outputs = [gradient, of_factor, of_bias, of_x]
        tape.run(norm.batch_norm_gradient, [x, saved, residual and y], outputs, **numbers)
        tape.give(factor, of_factor)
        tape.give(bias, of_bias)
        tape.give(x, of_x or gradient)
        if residual:
            tape.give(residual, gradient)

    return y, backward


def _pool(tape: Tape, layer: Layer, x: Tensor) -> Traced:
    pool = layer.work
    assert isinstance(pool, Pool)
    if pool.op == "max_pool2d":
        y, winners = new(*layer.shape), new(*layer.shape)
        tape.run(windows.max_pool, [x], [winners, y], pool=pool)
    else:
        y, winners = tape.call(pool, [x]), None

    def backward(gradient: Tensor) -> None:
        of_x = new(*x.shape)
        tape.run(windows.pool_gradient, [gradient, winners], [of_x], pool=pool)
        tape.give(x, of_x)

    return y, backward


def _add(tape: Tape, layer: Layer, a: Tensor, b: Tensor) -> Traced:
    def backward(gradient: Tensor) -> None:
        tape.give(a, gradient)
        tape.give(b, gradient)

    return tape.scale(a, residual=b), backward


def _gate(tape: Tape, layer: Layer, x: Tensor, factors: Tensor) -> Traced:
    y, numbers = new(*layer.shape), {"shape": layer.shape, "samples": factors.shape[0]}
    tape.run(elementwise.gate, [x, factors], [y], **numbers)

    def backward(gradient: Tensor) -> None:
        gradient, of_factors = tape.own(gradient), new(*factors.shape)
        tape.run(elementwise.gate_gradient, [x, factors], [gradient, of_factors], **numbers)
        tape.give(x, gradient)
        tape.give(factors, of_factors)

    return y, backward


def _concat(tape: Tape, layer: Layer, *parts: Tensor) -> Traced:
    def slices(whole: Tensor) -> list[tuple[Tensor, Tensor]]:
        starts = accumulate((part.shape[1] for part in parts), initial=0)
        return [
            (p, new(*p.shape).make_slice(whole, s)) for p, s in zip(parts, starts, strict=False)
        ]

    def backward(gradient: Tensor) -> None:
        for part, own in slices(gradient):
            tape.give(part, own)

    y = new(*layer.shape)
    for part, own in slices(y):
        tape.scale(part, into=own)
    return y, backward


def _flatten(tape: Tape, layer: Layer, x: Tensor) -> Traced:
    samples, channels = layer.shape[0], x.shape[1]
    pixels = layer.shape[1] // channels
    y = _transposed(tape, x, (samples, pixels, channels), layer.shape)
    return y, lambda g: tape.give(x, _transposed(tape, g, (samples, channels, pixels), x.shape))


def _channels_last(tape: Tape, layer: Layer, x: Tensor) -> Traced:
    """Nothing before an input learns, so this has no backward pass."""
    samples, (rows, channels) = x.shape[0], layer.shape
    if channels == 1 or rows == samples:
        return Tensor(layer.shape, x.dtype, parent=x), lambda _: None
    return _transposed(tape, x, (samples, channels, rows // samples), layer.shape), lambda _: None


def _transposed(
    tape: Tape, x: Tensor, matrices: tuple[int, int, int], shape: tuple[int, ...]
) -> Tensor:
    (count, rows, columns), result = matrices, new(*shape)
    picks = range(count), range(1)
    tape.run(moving.transpose, [x], [result], picks=picks, rows=rows, columns=columns)
    return result


RULES: dict[Kind, Callable[..., Traced]] = {
    "conv": _conv,
    "batch_norm": _batch_norm,
    "activation": _activation,
    "pool": _pool,
    "add": _add,
    "gate": _gate,
    "concat": _concat,
    "flatten": _flatten,
    "channels_last": _channels_last,
}
