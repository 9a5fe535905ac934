"""Every CPU template, on drawn shapes, knobs, tails and devices, against the NumPy reference."""

import mmap
import re
from dataclasses import replace
from math import prod

import numpy as np
import pytest
import torch
import tvm
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided
from scipy.special import erf
from strategies import WORKLOADS, cases, depthwise_convs, direct_convs, sizes
from tvm import te, topi

from tvmbench.accuracy import limits, relative_error
from tvmbench.cache import PACKAGE
from tvmbench.devices.cpu import Cpu, supported_isas
from tvmbench.kernels import binary, catalog, cook_toom, reference
from tvmbench.kernels.build import build
from tvmbench.kernels.cpu import generic
from tvmbench.kernels.cpu.pieces import Pieces
from tvmbench.kernels.generated import definitions
from tvmbench.runtime import native
from tvmbench.tuning.check import check
from tvmbench.workloads import (
    Activation,
    Attention,
    BatchMatmul,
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

# Small caches make the templates split their reductions at these small sizes.
cpus = st.builds(
    Cpu,
    name=st.just("test"),
    isa=st.sampled_from(supported_isas()),
    threads=st.sampled_from([1, 2, 3, 4]),
    l1_bytes=st.sampled_from([2 << 10, 32 << 10]),
    l2_bytes=st.sampled_from([64 << 10, 1 << 20]),
)


CPU_TEMPLATES = [name for name in WORKLOADS if not name.startswith("gpu_")]


def test_every_template_is_drawn():
    assert WORKLOADS.keys() == catalog.TEMPLATES.keys()


@pytest.mark.slow
@pytest.mark.parametrize("template", CPU_TEMPLATES)
@given(data=st.data())
def test_template_matches_reference(template, data):
    kernel, schedule, cpu = data.draw(cases(template, cpus))
    error = check(kernel, (schedule, build(kernel, schedule, cpu)), cpu)
    assert error <= limits(kernel.work.dtype).kernel


@pytest.mark.parametrize("template", CPU_TEMPLATES)
@given(data=st.data())
def test_packed_size_and_estimate(template, data):
    kernel, schedule, cpu = data.draw(cases(template, cpus))
    _, constants = reference.random_operands(kernel)
    pieces = schedule.pack(kernel.work, cpu, constants)
    assert sum(piece.size for piece in pieces) == schedule.packed_size(kernel.work, cpu)
    assert 0 < schedule.cost(kernel.work, cpu).cycles < np.inf
    assert catalog.find(kernel.work, cpu, template, schedule.knobs) == schedule


IMAGE = {"batch": 1, "height": 15, "width": 17, "channels": 40}
EXAMPLES = {
    "direct": Conv(**IMAGE, filters=70, kernel=(3, 3), stride=(2, 2), padding=(1, 1, 1, 1)),
    "pointwise": Conv(**IMAGE, filters=70),
    "winograd": Conv(**IMAGE, filters=70, kernel=(3, 3)),
    "depthwise": Conv(**IMAGE, filters=40, groups=40, kernel=(3, 3)),
    "dense": Dense(rows=3, depth=100, columns=70),
    "batch_matmul": BatchMatmul(batch=2, rows=9, depth=33, columns=70),
    "pooling": Pool(op="avg_pool2d", **IMAGE, kernel=(3, 3)),
    "scale": Scale(rows=9, channels=70),
    "norm": Norm(op="layer_norm", rows=9, channels=70, epsilon=1e-5),
    "attention": Attention(
        batch=1, heads=2, queries=9, keys=21, depth=20, value_depth=20, scale=0.2
    ),
}
EXAMPLES |= {
    f"trained_{name}": TrainedConv(op="conv2d_forward", conv=EXAMPLES[name], biased=True)
    for name in ("direct", "winograd", "depthwise")
}
EXAMPLES |= {"paired": EXAMPLES["direct"], "paired_winograd": EXAMPLES["winograd"]}
EXAMPLES |= {f"{n}_gradient": WeightGradient(conv=EXAMPLES[n]) for n in ("direct", "winograd")}
X86_64, AARCH64 = 62, 183  # ELF machine numbers


def run(built, cpu, *operands):
    native.use_threads(cpu.threads)
    scratch = np.zeros(built.scratch[0], np.uint8)
    native.link([built.code])[built.symbol](*map(native.tensor, (*operands, scratch)))


@pytest.mark.parametrize("template", CPU_TEMPLATES)
@pytest.mark.parametrize(
    ("isa", "machine"), [("avx512", X86_64), ("avx2", X86_64), ("neon", AARCH64)]
)
def test_template_builds_for_every_instruction_set(template, isa, machine):
    cpu, work = Cpu(name="test", isa=isa, threads=2, adders=1), EXAMPLES[template]
    schedule = next(s for s in catalog.ranked(work, cpu) if s.template == template)
    built = build(Kernel(work, Tail(True, Activation("relu"))), schedule, cpu)
    assert built.code[:4] == b"\x7fELF"
    assert int.from_bytes(built.code[18:20], "little") == machine
    assert built.symbol.encode() in built.code


@pytest.mark.slow
@pytest.mark.parametrize("template", CPU_TEMPLATES)
def test_a_template_reaches_past_32_bit_indices(template, cpu):
    """The rows lie so far apart that they span 2^32 elements, and few of the pages are touched."""
    cpu, work = replace(cpu, adders=1), EXAMPLES[template]
    rows = [prod(shape[:-1]) for shape in Kernel(work).operand_shapes]
    kernel = Kernel(work, pitches=tuple(2**32 // max(count - 1, 1) + 1 for count in rows))
    schedule = next(s for s in catalog.ranked(work, cpu) if s.template == template)
    built, (inputs, constants) = build(kernel, schedule, cpu), reference.random_operands(kernel)

    flags = mmap.MAP_SHARED | mmap.MAP_NORESERVE
    flat = [np.frombuffer(mmap.mmap(-1, 4 * n, flags), np.float32) for n in kernel.operand_sizes]
    layouts = zip(flat, rows, kernel.operand_shapes, kernel.pitches, strict=True)
    *views, output = (as_strided(x, (n, shape[-1]), (4 * p, 4)) for x, n, shape, p in layouts)
    for view, values in zip(views, inputs, strict=True):
        view[:] = values.reshape(view.shape)
    packed = np.zeros(schedule.packed_size(work, cpu), np.float32)
    schedule.pack_into(packed, work, cpu, constants)
    run(built, cpu, *flat[:-1], packed, flat[-1])
    expected = reference.compute(kernel, inputs, constants).reshape(output.shape)
    assert relative_error([output], [expected]) <= limits("float32").kernel


def test_a_trace_is_refused_past_32_bit_indices():
    kernel = Kernel(EXAMPLES["dense"], pitches=(2**30, 70))
    definition = definitions.define(kernel)
    with pytest.raises(ValueError, match="32-bit indices cannot reach 2,147,483,748 elements"):
        definitions.bind(definition.function, kernel, definition.channel_axes)


def test_a_kernel_is_cached_by_all_of_the_device(cpu):
    """Even the layout of the weights may follow a number that is no part of the instruction set."""
    kernel = Kernel(EXAMPLES["winograd"])
    schedule = catalog.ranked(kernel.work, cpu)[0]
    others = [replace(cpu, **{n: getattr(cpu, n) + 1}) for n in ("threads", "adders", "l2_bytes")]
    assert len({binary.symbol_of(kernel, schedule, each) for each in (cpu, *others)}) == 4


def test_a_kernel_is_cached_by_all_the_source_that_it_comes_from():
    known = {path for pattern in binary.SOURCES for path in PACKAGE.glob(pattern)}
    writers = [path for path in known if path.parent.name != "devices"]
    imported = {n for p in writers for n in re.findall(r"from tvmbench\.(\w+)", p.read_text())}
    covered = {path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in known}
    assert imported - covered == {"errors"}


@given(work=st.one_of(direct_convs(), depthwise_convs()))
def test_reference_convolution_matches_pytorch(work):
    kernel = Kernel(work)
    (x,), (weights, bias) = reference.random_operands(kernel)
    top, left, bottom, right = work.padding
    image = torch.from_numpy(x if work.planar else x.transpose(0, 3, 1, 2))
    expected = torch.nn.functional.conv2d(
        torch.nn.functional.pad(image, (left, right, top, bottom)),
        *map(torch.from_numpy, (weights, bias)),
        stride=work.stride,
        dilation=work.dilation,
        groups=work.groups,
    )
    actual = reference.compute(kernel, [x], [weights, bias])
    assert relative_error([actual], [expected.permute(0, 2, 3, 1).numpy()]) < 1e-5


@pytest.mark.parametrize(
    ("outputs", "taps"), [(m, r) for r in range(2, 8) for m in range(1, 10 - r)]
)
def test_winograd_matrices_give_a_correlation(outputs, taps):
    rng = np.random.default_rng(0)
    samples, weights = rng.standard_normal(outputs + taps - 1), rng.standard_normal(taps)
    f = cook_toom.transforms(outputs, taps)
    result = f.output @ ((f.weights @ weights) * (f.input @ samples))
    np.testing.assert_allclose(result, np.correlate(samples, weights), atol=1e-10)


@given(total=sizes(1, 300), most=sizes(1, 14), unit=st.sampled_from([1, 8]), multiple=sizes(1, 4))
def test_pieces_cover_their_axis_evenly(total, most, unit, multiple):
    pieces = Pieces.of_at_most(total, most, unit, multiple)
    found = [pieces.size(piece) for piece in range(pieces.count)]
    assert sum(found) == total
    assert 0 < min(found) <= max(found) <= pieces.largest <= most * unit
    assert all(size >= pieces.largest - unit for size in found[:-1])


def paired_product(x, weights, cpu):
    cpu = replace(cpu, adders=1)
    work = Dense(rows=len(x), depth=x.shape[1], columns=len(weights))
    schedule = next(s for s in catalog.ranked(work, cpu) if s.template == "paired")
    built = build(Kernel(work), schedule, cpu)
    packed = np.zeros(schedule.packed_size(work, cpu), np.float32)
    schedule.pack_into(packed, work, cpu, [weights, np.zeros(len(weights), np.float32)])
    y = np.zeros(work.output_shape, np.float32)
    run(built, cpu, x, packed, y)
    return y


@pytest.mark.parametrize("uneven", ["rows", "columns", "inputs", "outliers", "positive"])
def test_pairs_are_exact_whatever_the_sizes(uneven, cpu):
    rng = np.random.default_rng(0)
    x, weights = rng.standard_normal((48, 1024)), rng.standard_normal((64, 1024))
    units = 10 ** rng.uniform(-32, 32, 1024)
    x, weights = {
        "rows": (x * units[:48, None], weights),
        "columns": (x, weights * units[:64, None]),
        "inputs": (x * units**0.5, weights / units**0.5),
        "outliers": (x * np.where(rng.random(x.shape) < 0.02, 1e4, 1), weights),
        "positive": (abs(x) + 3, weights),
    }[uneven]
    x, weights = x.astype(np.float32), weights.astype(np.float32)
    left, right = x.astype(np.float64), weights.T.astype(np.float64)
    error = abs(paired_product(x, weights, cpu) - left @ right)
    assert (error < 4e-6 * (abs(left) @ abs(right))).all()


def test_pairs_keep_zeros_and_keep_a_bad_row_to_itself(cpu):
    rng = np.random.default_rng(0)
    x, weights = (rng.standard_normal((rows, 50), np.float32) for rows in (24, 32))
    x[0], weights[3], weights[:, 7] = 0, 0, 0
    clean = paired_product(x, weights, cpu)
    assert not clean[0].any() and not clean[:, 3].any()
    x[1, 5], x[2, 6] = np.nan, np.inf
    spoilt = paired_product(x, weights, cpu)
    assert not np.isfinite(spoilt[[1, 2]]).any()
    np.testing.assert_array_equal(*(np.delete(y, [1, 2], axis=0) for y in (spoilt, clean)))


def test_check_notices_a_kernel_that_writes_between_the_rows(cpu):
    work = Scale(rows=4, channels=8)
    narrow = Kernel(work, pitches=(12, 12))
    (schedule,) = catalog.ranked(work, cpu)
    spilling = build(Kernel(replace(work, channels=9), pitches=(12, 12)), schedule, cpu)
    assert check(narrow, (schedule, spilling), cpu) == np.inf


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("name", "exact", "reach", "tolerance"), [("exp", np.exp, 87, 2.4e-7), ("erf", erf, 6, 1e-6)]
)
def test_vector_maths_is_right_over_its_whole_range(name, exact, reach, tolerance, dtype, cpu):
    edges = [0, 1e-9, -np.inf, np.inf, np.nan, -200, 88.7, 88.8]
    x = np.concatenate([edges, np.linspace(-reach, reach, 4088)]).astype(dtype)
    source = te.placeholder(x.shape, dtype, "x")
    code = generic.build(
        "test", te.create_prim_func([source, getattr(topi, name)(source)]), cpu
    ).code
    tensors = [tvm.runtime.tensor(x), tvm.runtime.tensor(np.zeros_like(x))]
    native.link([code])["test"](*tensors)
    with np.errstate(over="ignore"):
        expected = exact(x.astype(np.float64)).astype(dtype)
    np.testing.assert_allclose(tensors[1].numpy(), expected, rtol=tolerance)
    assert f"{name}f\0".encode() not in code


@pytest.mark.parametrize("kind", ["sigmoid", "silu", "gelu", "gelu_tanh", "quick_gelu", "mish"])
def test_an_activation_is_right_from_tiny_to_huge(kind, cpu):
    magnitudes = np.concatenate([np.linspace(0, 12, 2000), np.geomspace(1e-12, 1e30, 200)])
    x = np.concatenate([magnitudes, -magnitudes, [np.nan]]).astype(np.float32)
    kernel = Kernel(Scale(rows=1, channels=x.size), Tail(activation=Activation(kind)))
    built, y = build(kernel, catalog.ranked(kernel.work, cpu)[0], cpu), np.zeros_like(x)
    identity = np.repeat(np.float32([1, 0]), x.size)
    run(built, cpu, x, identity, y)
    expected = reference.activate(kernel.tail.activation, x.astype(np.float64))
    tolerance = 1e-6 * abs(expected) + 3e-7 * np.minimum(abs(x), 1)
    assert np.isnan(y[-1])
    assert (abs(y - expected) <= tolerance)[:-1].all()
