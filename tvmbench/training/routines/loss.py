"""Softmax cross-entropy, and its gradient."""

from tvm import tirx

from tvmbench.devices.cpu import Cpu
from tvmbench.kernels.activations import LOG2_E
from tvmbench.kernels.cpu.code import Code, Pointer
from tvmbench.training.routines.rows import column_sums, each_row

_LOWEST_POWER = -60.0  # of two; the gradients of likelihoods below it would go denormal, and slow


def cross_entropy(
    code: Code,
    cpu: Cpu,
    logits: Pointer,
    labels: Pointer,
    loss: Pointer,
    gradient: Pointer,
    *,
    rows: int,
    classes: int,
) -> None:
    """Of the mean over the rows. A label is a class's number, as a float."""
    losses = code.shared_scratch(rows)
    for row in each_row(code, cpu, rows):
        scores, slopes = logits + row * classes, gradient + row * classes
        highest, total = code.register(1), code.register(1)
        highest.value, total.value = scores.load(0, 1), code.constant(0)
        for i in code.loop(classes):
            highest.value = code.max(highest.value, scores.load(i, 1))
        for i in code.loop(classes):
            power = (scores.load(i, 1) - highest.value) * code.constant(LOG2_E)
            slopes.store(i, code.exp2(code.max(code.constant(_LOWEST_POWER), power), bounded=True))
            total.value = total.value + slopes.load(i, 1)
        for i in code.loop(classes):
            slopes.store(i, slopes.load(i, 1) / (total.value * code.constant(rows)))
        label = code.let(tirx.Cast(code.index_type, labels.load(row, 1)))
        slopes.store(label, slopes.load(label, 1) - code.constant(1 / rows))
        losses.store(row, highest.value - scores.load(label, 1) + tirx.log(total.value))
    for _, _, (all_,) in column_sums(code, cpu, (rows, 1), 1, lambda i, *_: [losses.load(i, 1)]):
        loss.store(0, all_ / code.constant(rows))
