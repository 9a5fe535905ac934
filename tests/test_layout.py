"""Transposes, reshapes and slices: that they cost nothing where they can, and stay right."""

import itertools
from math import prod

import numpy as np
import onnx_ir as ir
import pytest
from hypothesis import given
from hypothesis import strategies as st
from models import ints

from tvmbench.graph.views import Frame, View

shapes = st.lists(st.sampled_from([1, 2, 3, 4, 6]), min_size=1, max_size=4).map(tuple)


@st.composite
def regroupings(draw, shape):
    """Another shape with as many elements."""
    remaining, sizes = prod(shape), []
    for _ in range(draw(st.integers(0, 3))):
        sizes.append(
            draw(st.sampled_from([n for n in range(1, remaining + 1) if remaining % n == 0]))
        )
        remaining //= sizes[-1]
    return (*sizes, remaining)


def positions(view):
    grids = np.meshgrid(*(np.arange(size) * stride for size, stride in view.runs), indexing="ij")
    return np.reshape(sum(grids), view.shape)


@given(data=st.data(), shape=shapes)
def test_views_and_frames_agree_with_numpy(data, shape):
    view, array = View.of(ir.val("x", shape=shape)), np.arange(prod(shape)).reshape(shape)
    for _ in range(3):
        order = data.draw(st.permutations(range(array.ndim)))
        if moved := view.transpose(order):
            view, array = moved, array.transpose(order)
        array = array.reshape(data.draw(regroupings(shape)))
        view = view.reshape(array.shape)
        np.testing.assert_array_equal(positions(view), array)
        if view.runs_by_axis():
            frame = Frame.of(view)
            assert frame.enter(view).is_plain
            np.testing.assert_array_equal(positions(frame.leave(view.base)), array)


class Chain:
    """Draws a model a step at a time. Later steps may read any earlier value that fits."""

    def __init__(self, draw, shape):
        self.draw, self.lines, self.constants = draw, [], {}
        self.values, self.names = [("x", shape)], (f"v{i}" for i in itertools.count())

    def constant(self, value):
        self.constants[name := next(self.names)] = value
        return name

    def emit(self, call, shape):
        self.values.append((next(self.names), tuple(shape)))
        self.lines.append(f"{self.values[-1][0]} = {call}")

    def step(self):
        (x, shape), draw, constant = self.values[-1], self.draw, self.constant
        axis = draw(st.integers(0, len(shape) - 1))
        twin = draw(st.sampled_from([name for name, other in self.values if other == shape]))

        def resized(size):
            return (*shape[:axis], size, *shape[axis + 1 :])

        match draw(st.sampled_from("TTTRRDDABSCGMPNF")):
            case "T":
                order = draw(st.permutations(range(len(shape))))
                self.emit(f"Transpose <perm = {order}> ({x})", [shape[i] for i in order])
            case "R":
                new = draw(regroupings(shape))
                self.emit(f"Reshape({x}, {constant(ints(*new))})", new)
            case "D":
                self.emit(f"MatMul({x}, {constant((shape[-1], 4))})", (*shape[:-1], 4))
            case "A":
                self.emit(f"Add({twin}, {x})", shape)
            case "B":
                thin = tuple(draw(st.sampled_from([1, size])) for size in shape[axis:])
                self.emit(f"Mul({x}, {constant(thin)})", shape)
            case "S":
                start, step = draw(st.integers(0, shape[axis] - 1)), draw(st.integers(1, 2))
                bounds = ", ".join(constant(ints(n)) for n in (start, 99, axis, step))
                self.emit(f"Slice({x}, {bounds})", resized(len(range(shape[axis])[start:99:step])))
            case "C":
                self.emit(f"Concat <axis = {axis}> ({x}, {twin})", resized(2 * shape[axis]))
            case "G":
                self.emit(f"Gather <axis = {axis}> ({x}, {constant(ints(-1, 0, 0))})", resized(3))
            case "M":
                self.emit(f"ReduceMean({x}, {constant(ints(axis))})", resized(1))
                self.emit(f"Add({x}, {self.values[-1][0]})", shape)
            case "P":
                pads = np.zeros((2, len(shape)), np.int64)
                pads[:, axis] = 1, 2
                self.emit(f"Pad({x}, {constant(pads.ravel())})", resized(shape[axis] + 3))
            case "N":
                self.emit(f"Softmax <axis = {axis}> ({x})", shape)
            case "F":
                self.emit(f"Sigmoid({x})", shape)


@pytest.mark.slow
@given(data=st.data(), shape=shapes)
def test_any_chain_of_moves_and_operators_stays_right(lower, data, shape):
    chain = Chain(data.draw, shape)
    for _ in range(8):
        chain.step()
    body = " ".join([*chain.lines, f"y = Identity({chain.values[-1][0]})"])
    assert lower(body, f"float{list(shape)} x", **chain.constants).error < 1e-5


def test_an_image_becomes_tokens_and_an_image_again_for_nothing(lower):
    body = """
        a = Conv(x, w)
        b = Reshape(a, flat)
        c = Transpose <perm = [0, 2, 1]> (b)
        d = LayerNormalization(c, gamma)
        e = MatMul(d, matrix)
        f = Transpose <perm = [0, 2, 1]> (e)
        g = Reshape(f, square)
        h = Add(g, a)
        y = GlobalAveragePool(h)
    """
    shapes = {"flat": ints(2, 8, 20), "square": ints(2, 8, 4, 5)}
    weights = {"w": (8, 3, 1, 1), "gamma": (8,), "matrix": (8, 8)}
    lowering = lower(body, "float[2, 3, 4, 5] x", **shapes, **weights)
    assert lowering.ops == ["conv2d", "layer_norm", "dense", "avg_pool2d"]
    assert lowering.generic == []


def test_a_channel_shuffle_is_one_copy(lower):
    body = """
        a = Conv(x, w)
        b = Reshape(a, split)
        c = Transpose <perm = [0, 2, 1, 3, 4]> (b)
        d = Reshape(c, whole)
        e = Conv(d, square)
        y = GlobalMaxPool(e)
    """
    shapes = {"split": ints(2, 2, 4, 4, 5), "whole": ints(2, 8, 4, 5)}
    lowering = lower(body, "float[2, 3, 4, 5] x", w=(8, 3, 1, 1), square=(8, 8, 1, 1), **shapes)
    assert len(lowering.generic) == 1


@pytest.mark.parametrize("joined", ["c, b", "b, c, a", "c, c"])
def test_templates_read_split_channels_in_place(lower, joined):
    body = f"""
        whole = Conv(x, w)
        a, b = Split <axis = 1, num_outputs = 2> (whole)
        shifted = Conv(b, half)
        c = Add(shifted, a)
        d = Concat <axis = 1> ({joined})
        y = GlobalAveragePool(d)
    """
    lowering = lower(body, "float[2, 3, 4, 5] x", w=(10, 3, 1, 1), half=(5, 5, 1, 1))
    assert lowering.generic == []
    assert lowering.kernels[1].operand_pitches[:2] == (10, 10)
