"""What a kernel computes, named by its meaning.

These types are the keys of the tuning logs, so their fields are part of the log format. Images are
channels-last, and a matrix is an image whose pixels are its rows.
"""

from dataclasses import dataclass
from math import prod
from typing import Annotated, Literal

from pydantic import Field

Precision = Literal["float32", "float16"]  # of operands and weights; sums are always float32
Pair = tuple[int, int]
Padding = tuple[int, int, int, int]  # top, left, bottom, right
NO_PADDING: Padding = (0, 0, 0, 0)


@dataclass(frozen=True, kw_only=True)
class Windowed:
    """An operator that slides a window over an image."""

    batch: int
    height: int
    width: int
    channels: int
    kernel: Pair = (1, 1)
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    padding: Padding = NO_PADDING
    dtype: Precision = "float32"

    @property
    def padded_height(self) -> int:
        return self.padding[0] + self.height + self.padding[2]

    @property
    def padded_width(self) -> int:
        return self.padding[1] + self.width + self.padding[3]

    @property
    def out_height(self) -> int:
        return self._positions(self.padded_height, axis=0)

    @property
    def out_width(self) -> int:
        return self._positions(self.padded_width, axis=1)

    @property
    def out_pixels(self) -> int:
        return self.batch * self.out_height * self.out_width

    @property
    def input_shapes(self) -> tuple[tuple[int, ...], ...]:
        return ((self.batch, self.height, self.width, self.channels),)

    def _positions(self, padded: int, axis: int) -> int:
        reach = (self.kernel[axis] - 1) * self.dilation[axis] + 1
        return (padded - reach) // self.stride[axis] + 1

    def _describe(self, name: str) -> str:
        window = f"{self.kernel[0]}x{self.kernel[1]}"
        stride = f"/{max(self.stride)}" if max(self.stride) > 1 else ""
        return f"{name} {window}{stride} {self.height}x{self.width} {self.channels}"


@dataclass(frozen=True, kw_only=True)
class Conv(Windowed):
    """A 2-D convolution with a bias. Its weights arrive as [filters][channels][rows][columns]."""

    op: Literal["conv2d"] = "conv2d"
    filters: int
    groups: int = 1
    planar: bool = False  # the input is channels-first, as a network's own input usually is
    sparse: bool = False  # some results ignore many inputs, which must then not affect them

    @property
    def input_shapes(self) -> tuple[tuple[int, ...], ...]:
        if self.planar:
            return ((self.batch, self.channels, self.height, self.width),)
        return super().input_shapes

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (self.batch, self.out_height, self.out_width, self.filters)

    @property
    def constant_shapes(self) -> tuple[tuple[int, ...], ...]:
        return ((self.filters, self.channels // self.groups, *self.kernel), (self.filters,))

    @property
    def is_depthwise(self) -> bool:
        return 1 < self.groups == self.channels == self.filters and not self.planar

    @property
    def is_pointwise(self) -> bool:
        """Whether this is a plain matrix product over all pixels."""
        plain = self.kernel == self.stride == (1, 1) and self.padding == NO_PADDING
        return plain and self.groups == 1 and not self.planar

    def __str__(self) -> str:
        if self.is_depthwise:
            return self._describe("depthwise")
        return f"{self._describe('conv')}>{self.filters}"


@dataclass(frozen=True, kw_only=True)
class Pool(Windowed):
    """Max or average pooling. An average divides by the image's and `counted_padding`'s cells."""

    op: Literal["max_pool2d", "avg_pool2d"]
    counted_padding: Padding = NO_PADDING

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (self.batch, self.out_height, self.out_width, self.channels)

    @property
    def constant_shapes(self) -> tuple[tuple[int, ...], ...]:
        return ()

    def __str__(self) -> str:
        return self._describe(self.op.removesuffix("2d"))


@dataclass(frozen=True, kw_only=True)
class Dense:
    """A matrix times constant weights, which arrive as [columns][depth], plus a bias."""

    op: Literal["dense"] = "dense"
    rows: int
    depth: int
    columns: int
    dtype: Precision = "float32"
    sparse: bool = False  # as a convolution's

    @property
    def input_shapes(self) -> tuple[tuple[int, ...], ...]:
        return ((self.rows, self.depth),)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (self.rows, self.columns)

    @property
    def constant_shapes(self) -> tuple[tuple[int, ...], ...]:
        return ((self.columns, self.depth), (self.columns,))

    def __str__(self) -> str:
        return f"dense {self.rows}x{self.depth}>{self.columns}"


@dataclass(frozen=True, kw_only=True)
class BatchMatmul:
    """Products of pairs of matrices, neither of them constant."""

    op: Literal["batch_matmul"] = "batch_matmul"
    batch: int
    rows: int
    depth: int
    columns: int
    dtype: Precision = "float32"

    @property
    def input_shapes(self) -> tuple[tuple[int, ...], ...]:
        return ((self.batch, self.rows, self.depth), (self.batch, self.depth, self.columns))

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (self.batch, self.rows, self.columns)

    @property
    def constant_shapes(self) -> tuple[tuple[int, ...], ...]:
        return ()

    def __str__(self) -> str:
        return f"matmul {self.batch}x{self.rows}x{self.depth}>{self.columns}"


@dataclass(frozen=True, kw_only=True)
class RowWise:
    """An operator that maps each row of a matrix to one as long."""

    rows: int
    channels: int
    dtype: Precision = "float32"

    @property
    def input_shapes(self) -> tuple[tuple[int, ...], ...]:
        return (self.output_shape,)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (self.rows, self.channels)


@dataclass(frozen=True, kw_only=True)
class Scale(RowWise):
    """A factor and a bias per channel: a batch norm with nothing to fold into, or a copy."""

    op: Literal["scale"] = "scale"

    @property
    def constant_shapes(self) -> tuple[tuple[int, ...], ...]:
        return ((self.channels,), (self.channels,))

    def __str__(self) -> str:
        return f"scale {self.rows}x{self.channels}"


@dataclass(frozen=True, kw_only=True)
class Norm(RowWise):
    """Normalises each row. All but softmax then apply a factor and a bias per channel."""

    op: Literal["layer_norm", "rms_norm", "softmax"]
    epsilon: float = 0.0

    @property
    def constant_shapes(self) -> tuple[tuple[int, ...], ...]:
        return () if self.op == "softmax" else ((self.channels,), (self.channels,))

    def __str__(self) -> str:
        return f"{self.op} {self.rows}x{self.channels}"


@dataclass(frozen=True, kw_only=True)
class Bias:
    """Matrices added to attention's scores, in a cycle. Each serves `repeat` heads in a row."""

    count: int
    repeat: int
    rows: int  # one for each query, or one for all


@dataclass(frozen=True, kw_only=True)
class Attention:
    """softmax(scale Q K' + bias) V for each head. A token's row holds its heads side by side."""

    op: Literal["attention"] = "attention"
    batch: int
    heads: int
    queries: int
    keys: int
    depth: int
    value_depth: int
    scale: float
    bias: Bias | None = None
    zeroes_nans: bool = False  # among the weights, as where every key is masked
    dtype: Precision = "float32"

    @property
    def input_shapes(self) -> tuple[tuple[int, ...], ...]:
        sides = (self.queries, self.depth), (self.keys, self.depth), (self.keys, self.value_depth)
        shapes = tuple((self.batch, tokens, self.heads * depth) for tokens, depth in sides)
        return (*shapes, (self.bias.count, self.bias.rows, self.keys)) if self.bias else shapes

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (self.batch, self.queries, self.heads * self.value_depth)

    @property
    def constant_shapes(self) -> tuple[tuple[int, ...], ...]:
        return ()

    @property
    def matrices(self) -> int:
        return self.batch * self.heads

    def __str__(self) -> str:
        return f"attention {self.matrices}x{self.queries}x{self.keys}x{self.depth}"


@dataclass(frozen=True, kw_only=True)
class Fused:
    """Operators that have no template, which TVM fused into one function."""

    op: Literal["fused"] = "fused"
    operators: str
    input_shapes: tuple[tuple[int, ...], ...]
    output_shape: tuple[int, ...]
    variant: int = 0  # among a network's functions that agree in all else
    dtype: Precision = "float32"

    @property
    def constant_shapes(self) -> tuple[tuple[int, ...], ...]:
        return ()

    def __str__(self) -> str:
        return f"{self.operators} {'x'.join(map(str, self.output_shape))}"


@dataclass(frozen=True, kw_only=True)
class OfConv:
    """A part of a convolution's training. Weights are [row][column][channel][filter]."""

    conv: Conv
    dtype: Precision = "float32"

    @property
    def has_kernels(self) -> bool:
        return self.dtype == self.conv.dtype == "float32" and not self.conv.planar

    @property
    def weights_shape(self) -> tuple[int, ...]:
        filters, *window = self.conv.constant_shapes[0]
        return prod(window), filters

    @property
    def constant_shapes(self) -> tuple[tuple[int, ...], ...]:
        return ()


@dataclass(frozen=True, kw_only=True)
class TrainedConv(OfConv):
    """A convolution whose weights and bias are inputs: a layer's own, or its input's gradient."""

    op: Literal["conv2d_forward", "conv2d_backward"]
    biased: bool = False

    @property
    def input_shapes(self) -> tuple[tuple[int, ...], ...]:
        return *self.conv.input_shapes, self.weights_shape, *[(self.conv.filters,)] * self.biased

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.conv.output_shape

    def __str__(self) -> str:
        return f"{self.conv} {self.op.removeprefix('conv2d_')}"


@dataclass(frozen=True, kw_only=True)
class WeightGradient(OfConv):
    """The gradient of a convolution's weights, from its input and its output's gradient."""

    op: Literal["conv2d_weight_gradient"] = "conv2d_weight_gradient"

    @property
    def input_shapes(self) -> tuple[tuple[int, ...], ...]:
        return *self.conv.input_shapes, self.conv.output_shape

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.weights_shape

    def __str__(self) -> str:
        return f"{self.conv} weights"


Templated = (
    Conv | Pool | Dense | BatchMatmul | Scale | Norm | Attention | TrainedConv | WeightGradient
)
Workload = Annotated[Templated | Fused, Field(discriminator="op")]

ActivationKind = Literal[
    "relu",
    "clip",
    "leaky_relu",
    "hard_sigmoid",
    "hard_swish",
    "sigmoid",
    "silu",
    "gelu",
    "gelu_tanh",
    "quick_gelu",
    "mish",
]


@dataclass(frozen=True)
class Activation:
    """An elementwise function. `alpha` and `beta` are as in ONNX; for clip, the bounds."""

    kind: ActivationKind
    alpha: float = 0.0
    beta: float = 0.0


@dataclass(frozen=True)
class Tail:
    """What happens to a result on its way out of the registers: an addition, then an activation."""

    residual: bool = False
    activation: Activation | None = None


@dataclass(frozen=True)
class Kernel:
    """A workload as one place in a network needs it. Kernels of one workload share their tuning.

    A pitch is the distance from one pixel to the next, in elements. It exceeds the channel count
    where a tensor is a slice of a concatenation. `pitches` has the inputs' and then the output's,
    and is empty when nothing is a slice. On a GPU an operand is a whole buffer, and `offsets` has
    the element at which each slice starts.
    """

    work: Workload
    tail: Tail = Tail()
    pitches: tuple[int, ...] = ()
    offsets: tuple[int, ...] = ()
    source: str = ""  # the function of a fused workload

    @property
    def operand_shapes(self) -> tuple[tuple[int, ...], ...]:
        """The workload's inputs, the residual if there is one, and last the output."""
        outputs = (self.work.output_shape,) * (2 if self.tail.residual else 1)
        return self.work.input_shapes + outputs

    @property
    def operand_pitches(self) -> tuple[int, ...]:
        return self.pitches or tuple(shape[-1] for shape in self.operand_shapes)

    @property
    def operand_offsets(self) -> tuple[int, ...]:
        return self.offsets or (0,) * len(self.operand_shapes)

    @property
    def operand_sizes(self) -> tuple[int, ...]:
        """The elements up to each operand's last, gaps included."""
        layouts = zip(self.operand_shapes, self.operand_pitches, self.operand_offsets, strict=True)
        return tuple(
            offset + (prod(shape[:-1]) - 1) * pitch + shape[-1] for shape, pitch, offset in layouts
        )


def itemsize(work: Workload) -> int:
    return 2 if work.dtype == "float16" else 4


def operations(work: Workload) -> int:
    """Those of the plain algorithm."""
    if isinstance(work, OfConv):
        return operations(work.conv)
    outputs = prod(work.output_shape)
    if isinstance(work, Conv):
        return 2 * outputs * prod(work.constant_shapes[0][1:])
    if isinstance(work, Pool):
        return outputs * prod(work.kernel)
    if isinstance(work, Attention):
        return 2 * work.matrices * work.queries * work.keys * (work.depth + work.value_depth)
    if isinstance(work, Norm):
        return 7 * outputs
    return 2 * outputs * (1 if isinstance(work, Scale | Fused) else work.depth)
