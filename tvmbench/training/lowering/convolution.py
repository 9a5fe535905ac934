"""The gradients of a convolution.

Its input's gradient is a convolution too: of the output's gradient, with the window mirrored and
channels and filters swapped. With a stride, each phase of the input's pixels meets only some of the
taps. So each phase gets a small convolution of its own, and none multiplies by inserted zeros.
"""

from dataclasses import dataclass, replace
from itertools import product
from math import gcd

from tvmbench.graph.dataflow import Tensor
from tvmbench.integers import ceil_div
from tvmbench.training.lowering.tape import Tape, new
from tvmbench.training.routines import moving, windows
from tvmbench.workloads import Conv, TrainedConv, WeightGradient


def weight_gradient(tape: Tape, conv: Conv, x: Tensor, gradient: Tensor) -> Tensor:
    work = WeightGradient(conv=conv)
    if not conv.is_depthwise:
        return tape.call(work, [x, gradient])
    result = new(*work.output_shape)
    tape.run(windows.depthwise_weight_gradient, [x, gradient], [result], conv=conv)
    return result


def input_gradient(
    tape: Tape, conv: Conv, weights: Tensor, gradient: Tensor, earlier: Tensor | None
) -> Tensor:
    """Added to `earlier`."""
    parts, placed = [], []
    for down, across in product(phases(conv, 0), phases(conv, 1)):
        work = _mirrored(conv, down, across)
        turned, width = new(*work.input_shapes[1]), conv.kernel[1]
        picks = range(down.taps.start * width, down.taps.stop * width, down.taps.step * width)
        shape = {"rows": conv.channels // conv.groups, "columns": conv.filters}
        tape.run(moving.transpose, [weights], [turned], picks=(picks, across.taps), **shape)
        size = work.conv.out_height, work.conv.out_width
        if conv.stride == (1, 1) and size == (conv.height, conv.width):
            return tape.call(work, [gradient, turned], residual=earlier)
        parts.append(tape.call(work, [gradient, turned]))
        placed.append(moving.Phase((down.first, across.first), (down.skip, across.skip), size))
    result = (
        tape.own(earlier) if earlier else new(conv.batch * conv.height * conv.width, conv.channels)
    )
    tape.run(moving.interleave, parts, [result], conv=conv, phases=tuple(placed), add=bool(earlier))
    return result


@dataclass(frozen=True)
class Phase:
    """Along one axis, the input's pixels from `first` on, a stride apart."""

    first: int
    taps: range  # those that meet them, mirrored
    dilation: int
    before: int  # padding
    after: int
    skip: int  # results ahead of the first pixel's, since padding cannot be negative


def phases(conv: Conv, axis: int) -> list[Phase]:
    """Those that any tap meets."""
    stride, dilation = conv.stride[axis], conv.dilation[axis]
    size, outputs = ((conv.height, conv.out_height), (conv.width, conv.out_width))[axis]
    common, found = gcd(stride, dilation), []
    for first in range(min(stride, size)):
        reach = [first + conv.padding[axis] - tap * dilation for tap in range(conv.kernel[axis])]
        if taps := [tap for tap, distance in enumerate(reach) if distance % stride == 0]:
            lowest, highest = reach[taps[-1]] // stride, reach[taps[0]] // stride
            after = ceil_div(size - first, stride) + highest - outputs
            mirrored = range(taps[-1], -1, -stride // common)
            padding = max(-lowest, 0), max(after, 0)
            found.append(Phase(first, mirrored, dilation // common, *padding, max(lowest, 0)))
    return found


def _mirrored(conv: Conv, down: Phase, across: Phase) -> TrainedConv:
    mirrored = replace(
        conv,
        height=conv.out_height,
        width=conv.out_width,
        channels=conv.filters,
        filters=conv.channels,
        kernel=(len(down.taps), len(across.taps)),
        stride=(1, 1),
        dilation=(down.dilation, across.dilation),
        padding=(down.before, across.before, down.after, across.after),
    )
    return TrainedConv(op="conv2d_backward", conv=mirrored)
