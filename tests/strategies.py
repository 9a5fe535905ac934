"""Draws workloads, tails, layouts and knobs for the templates' property tests."""

from dataclasses import replace

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

from tvmbench.kernels import catalog
from tvmbench.workloads import (
    Activation,
    Attention,
    BatchMatmul,
    Bias,
    Conv,
    Dense,
    Kernel,
    Norm,
    Pool,
    Scale,
    Tail,
    TrainedConv,
    WeightGradient,
)

sizes = st.integers
channels = st.one_of(sizes(1, 40), st.sampled_from([16, 48, 64, 70, 131, 192]))
activations = st.sampled_from(
    [
        None,
        Activation("relu"),
        Activation("clip", -0.5, 0.75),
        Activation("leaky_relu", 0.1),
        Activation("hard_sigmoid", 0.2, 0.5),
        Activation("hard_swish"),
        Activation("sigmoid"),
        Activation("silu"),
        Activation("gelu"),
        Activation("gelu_tanh"),
        Activation("quick_gelu"),
        Activation("mish"),
    ]
)


def pairs(low, high):
    return st.tuples(sizes(low, high), sizes(low, high))


@st.composite
def windows(draw, kernel=None, steps=3, padding_within_window=False):
    kernel = draw(pairs(1, 5) if kernel is None else kernel)
    dilation, stride = draw(pairs(1, min(steps, 2))), draw(pairs(1, steps))
    most = [taps - 1 if padding_within_window else 3 for taps in kernel]
    padding = tuple(draw(sizes(0, most[axis])) for axis in (0, 1, 0, 1))
    height, width = (
        (kernel[axis] - 1) * dilation[axis] + 1 + draw(sizes(-padding[axis], 22)) for axis in (0, 1)
    )
    assume(height > 0 and width > 0)
    window = {"kernel": kernel, "stride": stride, "dilation": dilation, "padding": padding}
    return {"batch": draw(sizes(1, 3)), "height": height, "width": width, **window}


@st.composite
def direct_convs(draw):
    groups = draw(st.sampled_from([1, 1, 2, 3]))
    per_group = {"channels": groups * draw(channels), "filters": groups * draw(channels)}
    planar = groups == 1 and draw(st.booleans())
    return Conv(groups=groups, planar=planar, **per_group, **draw(windows()))


@st.composite
def winograd_convs(draw):
    kernel = st.one_of(st.just((3, 3)), st.sampled_from([(5, 5), (1, 7), (7, 1), (3, 1), (2, 4)]))
    window = draw(windows(kernel, steps=1))
    return Conv(channels=8 + draw(channels), filters=8 + draw(channels), **window)


any_window = st.one_of(pairs(1, 5), st.tuples(sizes(1, 14), sizes(12, 14)))


@st.composite
def depthwise_convs(draw):
    count = 1 + draw(channels)
    return Conv(channels=count, filters=count, groups=count, **draw(windows(any_window)))


@st.composite
def pools(draw):
    window = draw(windows(any_window, padding_within_window=True))
    op = draw(st.sampled_from(["max_pool2d", "avg_pool2d"]))
    counted = tuple(draw(sizes(0, most)) for most in window["padding"])
    work = Pool(op=op, channels=draw(channels), counted_padding=counted, **window)
    assume(work.height >= work.dilation[0] and work.width >= work.dilation[1])  # no empty window
    return work


@st.composite
def attentions(draw):
    queries = draw(sizes(1, 40))
    rows = st.sampled_from([1, queries])
    return Attention(
        batch=draw(sizes(1, 2)),
        heads=draw(sizes(1, 3)),
        queries=queries,
        keys=draw(channels),
        depth=draw(sizes(1, 40)),
        value_depth=draw(sizes(1, 70)),
        scale=draw(st.sampled_from([0.125, 0.3])),
        bias=draw(st.none() | st.builds(Bias, count=sizes(1, 3), repeat=sizes(1, 3), rows=rows)),
        zeroes_nans=draw(st.booleans()),
    )


WORKLOADS = {
    "direct": direct_convs(),
    "pointwise": st.builds(
        Conv,
        batch=sizes(1, 2),
        height=sizes(1, 15),
        width=sizes(1, 15),
        channels=channels,
        filters=channels,
    ),
    "winograd": winograd_convs(),
    "depthwise": depthwise_convs(),
    "dense": st.builds(Dense, rows=sizes(1, 40), depth=sizes(1, 600), columns=channels),
    "batch_matmul": st.builds(
        BatchMatmul, batch=sizes(1, 5), rows=sizes(1, 40), depth=channels, columns=channels
    ),
    "pooling": pools(),
    "scale": st.builds(Scale, rows=sizes(1, 50), channels=channels),
    "norm": st.builds(
        Norm,
        op=st.sampled_from(["layer_norm", "rms_norm", "softmax"]),
        rows=sizes(1, 50),
        channels=channels | sizes(200, 1100),
        epsilon=st.just(1e-2),
    ),
    "attention": attentions(),
}


WORKLOADS |= {
    f"gpu_{name.replace('direct', 'implicit_gemm')}": works for name, works in WORKLOADS.items()
}


@st.composite
def paired_convs(draw):
    """Channels first, they are few and the window is large."""
    planar = draw(st.booleans())
    window = draw(windows(pairs(3, 7) if planar else None))
    count = draw(sizes(3, 5) if planar else wide)
    return Conv(channels=count, filters=draw(wide), planar=planar, **window)


@st.composite
def strided_convs(draw):
    window = {**draw(windows(pairs(7, 11), steps=1)), "stride": draw(pairs(2, 3))}
    return Conv(
        channels=draw(sizes(2, 20)), filters=draw(wide), planar=draw(st.booleans()), **window
    )


@st.composite
def grouped_convs(draw):
    groups, each = draw(st.sampled_from([4, 8])), st.sampled_from([4, 8, 16, 24, 32])
    sides = {"channels": groups * draw(each | sizes(5, 9)), "filters": groups * draw(each)}
    return replace(draw(winograd_convs()), groups=groups, **sides)


wide = channels.map(lambda count: 23 + count)
WORKLOADS |= {  # which only the CPU has
    "paired": paired_convs() | st.builds(Dense, rows=sizes(6, 70), depth=wide, columns=wide),
    "paired_winograd": strided_convs()
    | winograd_convs().map(lambda c: replace(c, channels=c.channels + 15, filters=c.filters + 15)),
    "winograd": winograd_convs() | strided_convs() | grouped_convs(),
}


def trained(convs):
    ops = st.sampled_from(["conv2d_forward", "conv2d_backward"])
    return st.builds(TrainedConv, op=ops, conv=convs, biased=st.booleans())


plain_convs = WORKLOADS["pointwise"] | direct_convs().map(
    lambda conv: replace(conv, groups=1, planar=False)
)
TRAINING_WORKLOADS = {  # which only the CPU has, in float32
    "trained_direct": trained(plain_convs),
    "trained_winograd": trained(winograd_convs()),
    "trained_depthwise": trained(depthwise_convs()),
    "direct_gradient": st.builds(WeightGradient, conv=plain_convs),
    "winograd_gradient": st.builds(WeightGradient, conv=winograd_convs()),
}
WORKLOADS |= TRAINING_WORKLOADS


@st.composite
def cases(draw, template, devices):
    """A kernel, a schedule of this template for it, and the device."""
    work, device = draw(WORKLOADS[template]), draw(devices)
    if template.startswith("paired"):
        device = replace(device, adders=draw(sizes(1, 2)))
    if (
        device.half
        and template not in ("gpu_winograd", *TRAINING_WORKLOADS)
        and draw(st.booleans())
    ):
        work = replace(work, dtype="float16")
    kernel = Kernel(work, Tail(draw(st.booleans()), draw(activations)))
    if draw(st.booleans()):
        gaps = [draw(sizes(0, 20) | st.just(8)) for _ in kernel.operand_pitches]
        gaps[0] *= not getattr(work, "planar", False)
        kernel = replace(kernel, pitches=tuple(np.add(kernel.operand_pitches, gaps).tolist()))
        if not device.addresses_slices:
            kernel = replace(kernel, offsets=tuple(draw(st.sampled_from([0, g])) for g in gaps))
    space = list(catalog.TEMPLATES[template].space(work, device))
    assume(space)
    return kernel, draw(st.randoms()).choice(space), device
