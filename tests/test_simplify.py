"""Operators that are restated in terms of others."""

import numpy as np
import pytest
from models import ints


@pytest.mark.parametrize(
    ("attributes", "kernel"),
    [
        ("strides = [2, 2]", (2, 2)),
        ("strides = [2, 2], pads = [1, 1, 1, 1]", (4, 4)),
        ("strides = [2, 3], pads = [1, 0, 2, 1], output_padding = [1, 2], group = 2", (3, 2)),
        ("strides = [1, 2], pads = [4, 5, 0, 1], dilations = [2, 3]", (3, 3)),
        ("strides = [4, 2], pads = [5, 3, 0, 0], group = 8", (1, 2)),
        ('strides = [2, 2], auto_pad = "SAME_UPPER"', (3, 5)),
        ('strides = [2, 2], auto_pad = "SAME_LOWER"', (3, 5)),
        ("strides = [2, 2], output_shape = [18, 20]", (3, 3)),
    ],
)
def test_a_transposed_convolution_runs_on_a_template(lower, attributes, kernel):
    groups = int(attributes.partition("group = ")[2] or 1)
    lowering = lower(
        f"y = ConvTranspose <{attributes}> (x, w, b)", w=(8, 3, *kernel), b=(3 * groups,)
    )
    assert lowering.ops == ["conv2d"]


@pytest.mark.parametrize(
    ("attributes", "moves"),
    [
        ("strides = [2, 2]", True),
        ("strides = [2, 2], ceil_mode = 1, pads = [1, 0, 0, 1]", True),
        ("strides = [2, 2], pads = [1, 0, 0, 1], count_include_pad = 1", False),  # the bias
        ("pads = [1, 0, 0, 1]", False),
    ],
)
def test_an_average_moves_ahead_of_a_pointwise_convolution(lower, attributes, moves):
    body = f"a = Conv(x, w, b) y = AveragePool <kernel_shape = [2, 2], {attributes}> (a)"
    ops = lower(body, w=(5, 8, 1, 1), b=(5,)).ops
    assert ops == (["avg_pool2d", "conv2d"] if moves else ["conv2d", "avg_pool2d"])


def test_one_dimensional_windows_run_on_templates(lower):
    body = """
        a = Conv <strides = [2], pads = [2, 1], dilations = [2]> (x, w, b)
        c = Relu(a)
        d = MaxPool <kernel_shape = [3], strides = [2]> (c)
        e = ConvTranspose <strides = [3], pads = [1, 0]> (d, w)
        y = GlobalAveragePool(e)
    """
    lowering = lower(body, "float[2, 6, 31] x", w=(8, 6, 3), b=(8,))
    assert lowering.ops == ["conv2d", "max_pool2d", "conv2d", "avg_pool2d"]
    assert len(lowering.generic) == 2  # the input's transpose, and the interleaving


@pytest.mark.slow
@pytest.mark.parametrize("target", [", , scales", ", , , sizes"])
@pytest.mark.parametrize(
    "attributes",
    [
        'mode = "nearest", coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"',
        'mode = "nearest"',
        'mode = "linear", coordinate_transformation_mode = "align_corners"',
        'mode = "linear", antialias = 1',
        'mode = "cubic", exclude_outside = 1',
    ],
)
def test_a_resize_stays_channels_last(lower, attributes, target):
    body = f"a = Conv(x, w) b = Resize <{attributes}> (a{target}) y = GlobalMaxPool(b)"
    constants = {"scales": np.float32([1, 1, 1.3, 0.6]), "sizes": ints(2, 8, 13, 4)}
    lowering = lower(body, "float[2, 3, 10, 11] x", w=(8, 3, 1, 1), **constants)
    assert not [
        symbol for symbol in lowering.generic if "transpose" in symbol or "resize" in symbol
    ]


@pytest.mark.parametrize(
    ("equation", "weights", "op"),
    [
        ("abcd,dce->abe", (11, 9, 5), "dense"),
        ("abcd,aed->eacb", (2, 5, 11), "batch_matmul"),
    ],
)
def test_an_einsum_is_a_product(lower, equation, weights, op):
    assert lower(f'y = Einsum <equation = "{equation}"> (x, w)', w=weights).ops == [op]


@pytest.mark.parametrize("groups", [1, 2, 8])
def test_a_group_norm_needs_no_transpose(lower, groups):
    body = """
        a = Conv(x, w)
        b = Reshape(a, grouped)
        c = InstanceNormalization(b, gamma, beta)
        d = Reshape(c, whole)
        y = GlobalMaxPool(d)
    """
    constants = {"grouped": ints(2, groups, -1), "whole": ints(2, 8, 9, 11), "w": (8, 3, 1, 1)}
    lowering = lower(body, "float[2, 3, 9, 11] x", gamma=(groups,), beta=(groups,), **constants)
    assert not [symbol for symbol in lowering.generic if "transpose" in symbol]


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_depth_to_space_is_one_copy(lower, mode):
    body = f'a = Conv(x, w) y = DepthToSpace <blocksize = 2, mode = "{mode}"> (a)'
    assert len(lower(body, "float[2, 3, 4, 5] x", w=(12, 3, 1, 1)).generic) == 1


@pytest.mark.parametrize(
    "node",
    [
        "Conv <pads = [1, 1, 0, 2, 1, 1]> (x, cube, b)",
        "Conv <strides = [2, 1, 2], dilations = [2, 1, 1], group = 2> (x, half)",
        "Conv <strides = [3, 1, 1]> (x, flat)",
        "Conv <strides = [2, 1, 1], pads = [1, 0, 0, 2, 0, 0]> (x, long, b)",
        "MaxPool <kernel_shape = [3, 2, 2], strides = [2, 2, 1], pads = [1, 0, 1, 1, 0, 0]> (x)",
        "AveragePool <kernel_shape = [2, 3, 3], pads = [1, 1, 1, 0, 1, 1]> (x)",
        "GlobalAveragePool(x)",
    ],
)
def test_a_volume_runs_on_templates(lower, node):
    weights = {"cube": (5, 6, 3, 3, 2), "half": (4, 3, 2, 1, 3), "flat": (5, 6, 1, 3, 3), "b": (5,)}
    weights["long"] = (5, 6, 3, 1, 1)
    lowering = lower(f"y = {node}", "float[2, 6, 7, 5, 8] x", **weights)
    assert not [symbol for symbol in lowering.generic if "conv" in symbol or "pool" in symbol]
    assert lowering.kernels


@pytest.mark.parametrize(
    "node",
    [
        "Gemm <transA = 1, alpha = 0.5> (x, x, vector)",
        "Gemm <transB = 1, beta = 2.0> (x, x, x)",
        "MatMul(x, stack)",
        "MatMul(x, vector)",
        "MatMul(vector, z)",
        "MatMul(stack, z)",
    ],
)
def test_any_product_runs_on_a_template(lower, node):
    inputs = "float[4, 4] x, float[2, 1, 4, 5] z"
    assert len(lower(f"y = {node}", inputs, vector=(4,), stack=(3, 4, 4)).kernels) == 1


@pytest.mark.parametrize(
    ("attributes", "kernel", "dilation"),
    [
        ("dilations = [2, 3], pads = [2, 3, 2, 3]", (3, 3), (1, 1)),
        ("dilations = [2, 2], pads = [0, 4, 2, 0]", (3, 3), (1, 1)),
        ("dilations = [2, 2], pads = [1, 1, 1, 1]", (3, 3), (2, 2)),
        ("dilations = [9, 12], pads = [9, 12, 9, 12]", (1, 1), (1, 1)),
        ("dilations = [8, 11], pads = [8, 11, 8, 11], strides = [1, 2]", (3, 1), (8, 1)),
        ("dilations = [9, 4], pads = [18, 4, 0, 4]", (1, 3), (1, 4)),
    ],
)
def test_a_dilated_convolution_does_less_work(lower, attributes, kernel, dilation):
    lowering = lower(f"y = Conv <{attributes}> (x, w)", "float[2, 64, 9, 11] x", w=(64, 64, 3, 3))
    assert [(k.work.kernel, k.work.dilation) for k in lowering.kernels] == [(kernel, dilation)]
