"""The GPU templates with no device: their spaces, and what the compilers report."""

import re
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from strategies import WORKLOADS, cases

from tvmbench.devices import presets
from tvmbench.devices.gpu import Gpu
from tvmbench.errors import InputError
from tvmbench.kernels import catalog, reference
from tvmbench.kernels.build import build
from tvmbench.kernels.gpu.tiling import VECTOR_BYTES, Tiling
from tvmbench.toolchains import cuda, rocm
from tvmbench.workloads import (
    Activation,
    Attention,
    BatchMatmul,
    Conv,
    Dense,
    Kernel,
    Norm,
    Pool,
    Tail,
)

GPU_TEMPLATES = [name for name in WORKLOADS if name.startswith("gpu_")]
H100, MI210 = presets.find("h100").gpu, presets.find("gfx90a").gpu
# The least that Vulkan promises.
SMALLEST = Gpu(target="vulkan", name="small", units=1, max_threads=128, shared_bytes=16 << 10)
gpus = st.sampled_from([H100, MI210, SMALLEST])


def image(size, channels, **others):
    return {"batch": 1, "height": size, "width": size, "channels": channels, **others}


def window(taps, stride=1):
    return {"kernel": (taps, taps), "stride": (stride, stride), "padding": (taps // 2,) * 4}


DEEP = Conv(**image(7, 512, filters=512), **window(3))
LAYERS = [
    Conv(**image(224, 3, filters=64, planar=True), **window(7, 2)),
    Conv(**image(56, 64, filters=256)),
    DEEP,
    Conv(**image(56, 144, filters=144, groups=144), **window(3)),
    Pool(op="max_pool2d", **image(112, 64), **window(3, 2)),
    Dense(rows=1, depth=2048, columns=1000),
    BatchMatmul(batch=12, rows=128, depth=64, columns=128),
    Norm(op="layer_norm", rows=128, channels=768, epsilon=1e-12),
    Attention(batch=1, heads=12, queries=197, keys=197, depth=64, value_depth=64, scale=0.125),
]


@pytest.fixture
def require(lacking):
    def check(toolchain):
        try:
            toolchain.require()
        except InputError as error:
            lacking(str(error))

    return check


@pytest.mark.pitfall("A tuned OpenCL kernel had an illegal work-group size")
@given(work=st.one_of(*(WORKLOADS[name] for name in GPU_TEMPLATES)), gpu=gpus, half=st.booleans())
def test_every_workload_has_schedules_and_all_are_within_the_limits(work, gpu, half):
    schedules = catalog.ranked(replace(work, dtype="float16") if half else work, gpu)
    assert schedules
    for schedule in schedules:
        assert getattr(schedule, "threads", 1) <= gpu.max_threads
        if isinstance(schedule, Tiling):
            assert VECTOR_BYTES * schedule.shared_vectors <= gpu.shared_bytes


@pytest.mark.parametrize("template", GPU_TEMPLATES)
@given(data=st.data())
def test_packed_size_and_estimate(template, data):
    kernel, schedule, gpu = data.draw(cases(template, gpus))
    pieces = schedule.pack(kernel.work, gpu, reference.random_operands(kernel)[1])
    assert sum(piece.size for piece in pieces) == schedule.packed_size(kernel.work, gpu)
    assert 0 < schedule.cost(kernel.work, gpu).cycles < np.inf


def test_a_small_layer_splits_its_reduction_to_fill_a_large_device():
    def direct(work):
        return next(s for s in catalog.ranked(work, H100) if s.template == "gpu_implicit_gemm")

    assert direct(DEEP).splits > 1
    assert direct(replace(DEEP, batch=256)).splits == 1


def test_attention_whose_scores_outgrow_a_buffer_is_refused():
    work = replace(LAYERS[-1], queries=1 << 15, keys=1 << 15)
    with pytest.raises(InputError, match=r"attention 12x32768.* holds 4080 MiB. Use a smaller"):
        build(Kernel(work), catalog.ranked(work, H100)[0], H100)


@pytest.mark.pitfall("The database returned another target's record")
def test_a_log_cannot_carry_a_template_to_the_other_kind_of_device(cpu):
    for device, other in ((cpu, H100), (H100, cpu)):
        schedule = catalog.ranked(DEEP, device)[0]
        assert catalog.find(DEEP, device, schedule.template, schedule.knobs) == schedule
        assert catalog.find(DEEP, other, schedule.template, schedule.knobs) is None


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("work", LAYERS, ids=str)
def test_defaults_become_cubins_with_no_spills(work, dtype, require):
    require(cuda)
    work = replace(work, dtype=dtype)
    schedule = catalog.ranked(work, H100)[0]
    for launch in build(Kernel(work, Tail(True, Activation("relu"))), schedule, H100).launches:
        assert (launch.code[:4], launch.spilled) == (b"\x7fELF", 0)
    if isinstance(schedule, Tiling) and not isinstance(work, Dense):
        assert schedule.tensor_cores == (dtype == "float16")


def test_a_kernel_with_too_many_sums_is_reported_as_spilling(require):
    require(cuda)
    work = Dense(rows=256, depth=64, columns=256)
    knobs = {"rows": 256, "columns": 256, "vectors": 2, "tile_rows": 16, "tile_columns": 16}
    greedy = replace(catalog.ranked(work, H100)[0], **knobs, slices=1, splits=1)
    assert build(Kernel(work), greedy, H100).launches[0].spilled > 0


@pytest.mark.parametrize("arch", ["gfx900", "gfx90a", "gfx942", "gfx1100", "gfx1201"])
def test_amd_threads_finish_with_shared_memory_before_a_barrier(arch, require, monkeypatch):
    require(rocm)
    listings, finish = [], rocm.finish

    def listen(module, gpu):
        listings.append(module.inspect_source("asm"))
        return finish(module, gpu)

    monkeypatch.setattr(rocm, "finish", listen)
    gpu, work = replace(MI210, arch=arch, warp=32 if arch.startswith("gfx1") else 64), LAYERS[1]
    build(Kernel(work), next(s for s in catalog.ranked(work, gpu) if s.slices > 1), gpu)
    events = re.findall(
        r"\bds_[a-z]+|lgkmcnt\(0\)|dscnt 0x0\b|\bs_barrier(?:_signal)?\b", listings[0]
    )
    before_barriers = [a for a, b in pairwise(events) if b.startswith("s_barrier")]
    assert len(before_barriers) >= 3
    assert not [event for event in before_barriers if event.startswith("ds_")]
