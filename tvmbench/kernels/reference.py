"""What each kernel must compute, in NumPy and float64. It shares nothing with the templates."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import assert_never

import numpy as np
from scipy import special

from tvmbench.workloads import (
    Activation,
    Attention,
    BatchMatmul,
    Conv,
    Dense,
    Fused,
    Kernel,
    Norm,
    Pool,
    Scale,
    Templated,
    TrainedConv,
    WeightGradient,
)


def random_operands(kernel: Kernel, seed: int = 0) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Inputs and constants that give results of about unit size, and are exact in its dtype."""
    rng = np.random.default_rng(seed)

    def draw(shape: tuple[int, ...], fan_in: int = 1) -> np.ndarray:
        values = rng.random(shape, dtype=np.float32)
        values -= 0.5
        values *= (12 / fan_in) ** 0.5
        return values.astype(kernel.work.dtype, copy=False).astype(np.float32, copy=False)

    inputs = [draw(shape) for shape in kernel.operand_shapes[:-1]]
    if isinstance(kernel.work, Fused):  # it may take roots and logarithms
        inputs = [np.abs(values) + np.float32(0.01) for values in inputs]
    return inputs, [draw(shape, prod(shape[1:])) for shape in kernel.work.constant_shapes]


def compute(
    kernel: Kernel, inputs: Sequence[np.ndarray], constants: Sequence[np.ndarray]
) -> np.ndarray:
    if isinstance(kernel.work, Fused):
        return _run_unscheduled(kernel, inputs)
    result = _compute(kernel.work, [array.astype(np.float64) for array in inputs], constants)
    if kernel.tail.residual:
        result = result + inputs[-1]
    return activate(kernel.tail.activation, result)


def _run_unscheduled(kernel: Kernel, inputs: Sequence[np.ndarray]) -> np.ndarray:
    """NumPy does not know these, so TVM's plain loops on this CPU stand in."""
    import tvm

    from tvmbench.kernels.generated.definitions import define

    function = define(kernel).function.with_attr("global_symbol", "main")
    arrays = [*inputs, np.empty(kernel.work.output_shape, np.float32)]
    tensors = [
        tvm.runtime.tensor(array.reshape([int(size) for size in parameter.shape]))
        for array, parameter in zip(arrays, function.params, strict=True)
    ]
    tvm.tirx.build(function, "llvm")(*tensors)
    return np.asarray(tensors[-1].numpy().reshape(kernel.work.output_shape))


def _compute(
    work: Templated,
    inputs: Sequence[np.ndarray],
    constants: Sequence[np.ndarray],
) -> np.ndarray:
    x = inputs[0]
    match work:
        case Conv():
            return _convolve(work, x.transpose(0, 2, 3, 1) if work.planar else x, *constants)
        case Pool(op="max_pool2d"):
            return np.asarray(np.max(list(_taps(work, _pad(x, work.padding, -np.inf))), axis=0))
        case Pool():
            counted = _pad(np.ones_like(x[:1, :, :, :1]), work.counted_padding, 1)
            uncounted = np.subtract(work.padding, work.counted_padding).tolist()
            cells = sum(_taps(work, _pad(counted, uncounted, 0)))
            return np.asarray(sum(_taps(work, _pad(x, work.padding, 0))) / cells)
        case Dense():
            weights, bias = constants
            parts = np.array_split(weights, 1 + weights.size // 2**22)  # bounds the float64 copy
            return np.asarray(np.hstack([x @ part.T for part in parts]) + bias)
        case BatchMatmul():
            return np.asarray(x @ inputs[1])
        case Scale():
            return np.asarray(x * constants[0] + constants[1])
        case Norm():
            normal = normalise(work, x)
            return np.asarray(normal * constants[0] + constants[1]) if constants else normal
        case Attention():
            return _attend(work, *inputs[: len(work.input_shapes)])
        case TrainedConv(conv=conv):
            weights = inputs[1].reshape(*conv.kernel, -1, conv.filters).transpose(3, 2, 0, 1)
            return _convolve(conv, x, weights, inputs[2] if work.biased else np.zeros(1))
        case WeightGradient(conv=conv):
            taps, gradient = _taps(conv, _pad(x, conv.padding, 0)), inputs[1]
            return np.vstack(
                [np.tensordot(cells, gradient, ((0, 1, 2), (0, 1, 2))) for cells in taps]
            )
        case _:
            assert_never(work)


def normalise(work: Norm, x: np.ndarray) -> np.ndarray:
    if work.op == "softmax":
        return np.asarray(special.softmax(x, axis=-1))
    if work.op == "layer_norm":
        x = x - x.mean(axis=-1, keepdims=True)
    return np.asarray(x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + work.epsilon))


def _attend(work: Attention, *inputs: np.ndarray) -> np.ndarray:
    queries, keys, values = (
        side.reshape(*side.shape[:2], work.heads, -1).swapaxes(1, 2) for side in inputs[:3]
    )
    scores = work.scale * queries @ keys.swapaxes(2, 3)
    if work.bias:
        picked = np.arange(work.matrices) // work.bias.repeat % work.bias.count
        scores += inputs[3][picked.reshape(work.batch, work.heads)]
    weights = special.softmax(scores, axis=-1)
    weights = np.nan_to_num(weights) if work.zeroes_nans else weights
    return np.asarray((weights @ values).swapaxes(1, 2).reshape(work.output_shape))


def _convolve(conv: Conv, x: np.ndarray, weights: np.ndarray, bias: np.ndarray) -> np.ndarray:
    if conv.is_depthwise:
        taps = zip(
            _taps(conv, _pad(x, conv.padding, 0)), weights.reshape(conv.channels, -1).T, strict=True
        )
        return np.asarray(sum(cells * factors for cells, factors in taps) + bias)
    by_tap = weights.reshape(conv.groups, conv.filters // conv.groups, weights.shape[1], -1)
    total = np.zeros((conv.groups, conv.out_pixels, conv.filters // conv.groups))
    for tap, cells in enumerate(_taps(conv, _pad(x, conv.padding, 0))):
        by_group = cells.reshape(conv.out_pixels, conv.groups, -1).transpose(1, 0, 2)
        total += by_group @ by_tap[..., tap].transpose(0, 2, 1).astype(np.float64, order="C")
    return np.asarray(total.transpose(1, 0, 2).reshape(conv.output_shape) + bias)


def _pad(x: np.ndarray, padding: Sequence[int], value: float) -> np.ndarray:
    top, left, bottom, right = padding
    return np.pad(x, [(0, 0), (top, bottom), (left, right), (0, 0)], constant_values=value)


def _taps(work: Conv | Pool, padded: np.ndarray) -> Iterator[np.ndarray]:
    """For each cell of the window, what lies under it at every output position."""
    for row, column in product(*map(range, work.kernel)):
        shifted = padded[:, row * work.dilation[0] :, column * work.dilation[1] :]
        yield shifted[:, :: work.stride[0], :: work.stride[1]][
            :, : work.out_height, : work.out_width
        ]


def activate(activation: Activation | None, x: np.ndarray) -> np.ndarray:
    if activation is None:
        return x
    match activation.kind:
        case "relu":
            return np.asarray(np.maximum(x, 0))
        case "clip":
            return np.asarray(np.clip(x, activation.alpha, activation.beta))
        case "leaky_relu":
            return np.where(x < 0, activation.alpha * x, x)
        case "hard_sigmoid":
            return np.asarray(np.clip(activation.alpha * x + activation.beta, 0, 1))
        case "hard_swish":
            return np.asarray(x * np.clip(x + 3, 0, 6) / 6)
        case "sigmoid":
            return np.asarray(special.expit(x))
        case "silu":
            return np.asarray(x * special.expit(x))
        case "quick_gelu":
            return np.asarray(x * special.expit(1.702 * x))
        case "mish":
            return np.asarray(x * np.tanh(np.logaddexp(0, x)))
        case "gelu":
            return np.asarray(x * special.ndtr(x))
        case "gelu_tanh":
            return np.asarray(x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))))
        case _:
            assert_never(activation.kind)
