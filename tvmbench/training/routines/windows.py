"""What pools and depthwise convolutions need for training, beyond their templates."""

from itertools import product
from math import inf, prod

from tvmbench.devices.cpu import Cpu
from tvmbench.kernels.cpu.code import Code, Pointer
from tvmbench.kernels.cpu.padding import padded_image
from tvmbench.kernels.cpu.window import taps_inside
from tvmbench.kernels.writer import Expr
from tvmbench.training.routines.rows import column_sums, each_row
from tvmbench.workloads import Conv, Pool


def max_pool(code: Code, cpu: Cpu, x: Pointer, winners: Pointer, y: Pointer, *, pool: Pool) -> None:
    """`winners` gets the tap that has each maximum: of equals the first, as in PyTorch."""
    channels = pool.channels
    for line in each_row(code, cpu, pool.batch * pool.out_height):
        top = code.let(line % pool.out_height * pool.stride[0] - pool.padding[0])
        image = x + (line // pool.out_height * pool.height + top) * (pool.width * channels)
        for column in code.loop(pool.out_width, name="pixel"):
            left = code.let(column * pool.stride[1] - pool.padding[1])
            for channel, lanes in code.vectors(channels, cpu.lanes):
                best, winner = code.register(lanes), code.register(lanes)
                best.value, winner.value = code.constant(-inf, lanes), code.constant(0, lanes)
                for i in code.loop(*taps_inside(code, pool, 0, top, pool.height), name="row"):
                    for j in code.loop(*taps_inside(code, pool, 1, left, pool.width), name="tap"):
                        at = (i * pool.width + left + j) * channels + channel
                        cell = code.let(image.load(at, lanes))
                        tap = code.to_float(i * pool.kernel[1] + j, lanes)
                        winner.value = code.select(cell > best.value, tap, winner.value)
                        best.value = code.max(best.value, cell)
                at = code.let((line * pool.out_width + column) * channels + channel)
                y.store(at, best.value)
                winners.store(at, winner.value)


def pool_gradient(
    code: Code, cpu: Cpu, gradient: Pointer, winners: Pointer | None, of_x: Pointer, *, pool: Pool
) -> None:
    """Each line of the input collects from the windows that cover it, so threads never collide."""
    channels, (down, across) = pool.channels, pool.stride

    def counted(axis: int, start: Expr, size: int) -> Expr:
        before, after = pool.counted_padding[axis::2]
        first, stop = taps_inside(code, pool, axis, start + before, before + size + after)
        return stop - first

    for line in each_row(code, cpu, pool.batch * pool.height):
        sample, y = line // pool.height, code.let(line % pool.height + pool.padding[0])
        target = of_x + line * (pool.width * channels)
        for offset, lanes in code.vectors(pool.width * channels, cpu.lanes):
            target.store(offset, code.constant(0, lanes))
        lowest = code.max(y + down - pool.kernel[0], 0) // down
        for row in code.loop(lowest, code.min(y // down + 1, pool.out_height), name="row"):
            for column in code.loop(pool.out_width, name="pixel"):
                top, left = (
                    row * down - pool.padding[0],
                    code.let(column * across - pool.padding[1]),
                )
                at = code.let(
                    ((sample * pool.out_height + row) * pool.out_width + column) * channels
                )
                cells = counted(0, top, pool.height) * counted(1, left, pool.width)
                part = code.let(code.constant(1) / code.to_float(cells))
                for j in code.loop(*taps_inside(code, pool, 1, left, pool.width), name="tap"):
                    tap = code.let(code.to_float((y - row * down) * pool.kernel[1] + j))
                    cell = target + (left + j) * channels
                    for channel, lanes in code.vectors(channels, cpu.lanes):
                        value = gradient.load(at + channel, lanes)
                        if winners:
                            won = winners.load(at + channel, lanes).equal(code.spread(tap, lanes))
                            value = code.select(won, value, code.constant(0, lanes))
                        else:
                            value = value * code.spread(part, lanes)
                        cell.store(channel, cell.load(channel, lanes) + value)


def depthwise_weight_gradient(
    code: Code, cpu: Cpu, _: Pointer, gradient: Pointer, of_weights: Pointer, *, conv: Conv
) -> None:
    image, channels = padded_image(code, conv, conv.channels, cpu), conv.channels
    taps = [
        i * conv.dilation[0] * image.line + j * conv.dilation[1] * image.pixel
        for i, j in product(*map(range, conv.kernel))
    ]

    def along(line: Expr, channel: Expr, lanes: int) -> list[Expr]:
        sample, y = line // conv.out_height, line % conv.out_height
        start = image.start + (sample * image.sample + y * (conv.stride[0] * image.line) + channel)
        sums = [code.register(lanes) for _ in taps]
        for total in sums:
            total.value = code.constant(0, lanes)
        for x in code.loop(conv.out_width, name="pixel"):
            value = code.let(gradient.load((line * conv.out_width + x) * channels + channel, lanes))
            corner = start + x * (conv.stride[1] * image.pixel)
            for total, tap in zip(sums, taps, strict=True):
                total.value = corner.load(tap, lanes) * value + total.value
        return [total.value for total in sums]

    lines = conv.batch * conv.out_height, channels
    for channel, _lanes, sums in column_sums(code, cpu, lines, prod(conv.kernel), along, group=1):
        for tap, total in enumerate(sums):
            of_weights.store(tap * channels + channel, total)
