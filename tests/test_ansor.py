"""MetaSchedule's search spaces, and its traces in our logs."""

from dataclasses import replace

import pytest
from models import cli_json, logged, small_cnn, write

import tvmbench
from tvmbench.accuracy import limits
from tvmbench.compiler.compiler import Compiler
from tvmbench.frontends import importer, origin
from tvmbench.frontends.network import Shapes
from tvmbench.kernels import binary
from tvmbench.kernels.build import build
from tvmbench.kernels.generated.schedules import Generic, Trace
from tvmbench.kernels.generated.spaces import space_of, trace_of
from tvmbench.logs import record, store
from tvmbench.progress import Note, silent
from tvmbench.tuning.check import check
from tvmbench.tuning.evolution import Evolution
from tvmbench.workloads import Activation, BatchMatmul, Conv, Dense, Kernel, Pool, Tail

IMAGE = {"batch": 2, "height": 7, "width": 6, "kernel": (3, 2), "padding": (1, 0, 1, 1)}
DENSE = Dense(rows=8, depth=20, columns=64)
WORKS = [
    Conv(**IMAGE, channels=3, filters=10, stride=(2, 1), planar=True),
    Conv(**IMAGE, channels=8, filters=48, groups=2, dilation=(2, 2)),
    Conv(**IMAGE, channels=24, filters=24, groups=24),
    DENSE,
    BatchMatmul(batch=4, rows=8, depth=12, columns=16),
]
TRACE = Trace(7, ((1, 2, 3), (0,), (-1,)))


def traces(kernel, device, count=2):
    return Evolution(device, 8).propose(kernel, [])[:count]


def chosen(kernel, trace, device):
    return record.timed(record.describe(kernel, trace, device), [1], 1, checked=True, chosen=True)


def kernels_of(path, cpu):
    with Compiler(cpu, silent) as compiler:
        return compiler.lower(importer.load(origin.resolve(path), Shapes(), silent)).program


def untemplated(path):
    body = "y = ReduceSum <keepdims = 0> (x, axes)"
    return write(path, "(float[300, 8, 250] x) => (float[8, 250] y)", body, axes=[0])


def test_a_trace_goes_through_a_log_as_plain_numbers(cpu):
    found = record.parse(store.serialise([chosen(Kernel(DENSE), TRACE, cpu)]))
    assert found.knobs == {"sketch": 7, "0.0": 1, "0.1": 2, "0.2": 3, "1.0": 0, "2.0": -1}
    assert found.schedule(cpu) == TRACE


@pytest.mark.parametrize("extra", [{"4.0": 1}, {"1.2": 1}, {"rows": 1}, {"1.0": 1 << 40}])
def test_knobs_that_are_no_trace_are_illegal(extra):
    assert Trace.of(DENSE, TRACE.knobs | extra) is None
    assert Trace.of(Pool(op="max_pool2d", **IMAGE, channels=8), TRACE.knobs) is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "work"),
    [
        *(("cpu", work) for work in WORKS),
        ("opencl", WORKS[0]),
        ("opencl", WORKS[-1]),
        ("vulkan", WORKS[1]),
        ("vulkan", DENSE),
        ("cuda-interpreted", replace(DENSE, dtype="float16")),
    ],
    ids=str,
)
def test_one_trace_serves_every_kernel_of_its_workload(name, work, use_rig):
    rig = use_rig(name)
    plain, fused = Kernel(work), Kernel(work, Tail(True, Activation("silu")))
    gaps = [3 * (not getattr(work, "planar", False)), *[5] * (len(fused.operand_pitches) - 1)]
    pitches = tuple(pitch + gap for pitch, gap in zip(fused.operand_pitches, gaps, strict=True))
    sliced = replace(fused, pitches=pitches, offsets=() if name == "cpu" else tuple(gaps))
    first, second = traces(plain, rig.device)
    for kernel, trace in ((plain, first), (sliced, first), (sliced, second)):
        assert rig.error(kernel, trace) < limits(work.dtype).kernel


def test_a_replay_makes_the_same_decisions(cpu):
    space = space_of(Kernel(DENSE), cpu)
    proposed = traces(Kernel(DENSE), cpu, 8)
    assert len(set(proposed)) > 4
    assert [trace_of(space.replay(trace)) for trace in proposed] == proposed
    with pytest.raises(ValueError, match="shorter"):
        space.replay(replace(proposed[0], decisions=proposed[0].decisions[:-1]))


@pytest.mark.slow
def test_a_fused_kernel_is_checked_and_runs_on_its_trace(tmp_path, cpu):
    path = untemplated(tmp_path / "model.onnx")
    (kernel,) = kernels_of(path, cpu).fused.values()
    trace, _ = traces(kernel, cpu)
    for schedule in (Generic(), trace):
        assert check(kernel, (schedule, build(kernel, schedule, cpu)), cpu) < 3e-5
    store.Writer(store.own_folder()).write([chosen(kernel, trace, cpu)])
    (timed,) = tvmbench.profile(path, threads=cpu.threads).kernels
    assert (timed.origin, timed.schedule) == ("tuned", str(trace))


@pytest.mark.usefixtures("warm")
@pytest.mark.slow
@pytest.mark.parametrize("fault", ["sketch", "outputs"])
def test_a_bad_trace_is_skipped_with_a_note(fault, tmp_path, cpu):
    path, events = small_cnn(tmp_path / "model.onnx"), []
    kernel = next(k for k in kernels_of(path, cpu).kernels if k.tail.residual)
    trace, _ = traces(kernel, cpu)
    if fault == "outputs":
        other = build(replace(kernel, tail=Tail(True, Activation("relu"))), trace, cpu)
        symbol = binary.symbol_of(kernel, trace, cpu)
        code = other.code.replace(other.symbol.encode(), symbol.encode())
        binary.save(replace(other, symbol=symbol, code=code))
    else:
        trace = replace(trace, sketch=1)
    store.Writer(store.own_folder()).write([chosen(kernel, trace, cpu)])
    (row,) = tvmbench.run(path, threads=cpu.threads, repeat=1, progress=events.append).results
    assert (row.status, row.schedules["tuned"]) == ("ok", 0)
    assert ["trace" in event.text for event in events if isinstance(event, Note)] == [True]


@pytest.mark.release_with("opencl")
@pytest.mark.usefixtures("warm")
@pytest.mark.slow
@pytest.mark.parametrize("name", ["cpu", "opencl"])
def test_ansor_searches_through_our_logs_and_resumes(name, tmp_path, home, use_rig):
    path, target = small_cnn(tmp_path / "model.onnx"), use_rig(name).target
    runs = 2 if name == "cpu" else 1
    for _ in range(runs):
        arguments = path, "--target", target, "--tuner", "ansor", "--trials", 6
        (tuned,) = cli_json("tune", *arguments)["tuned"]
        assert (tuned["trials"], tuned["after_ms"] <= tuned["before_ms"]) == (6, True)
    trials = [r for r in logged(home) if r["template"] == "ansor" and not r["chosen"]]
    assert len({str((r["workload"], r["knobs"])) for r in trials}) == len(trials) >= 5 * runs
    assert {r["status"] for r in trials} == {"ok"}


@pytest.mark.slow
def test_auto_gives_ansor_the_hot_kernels_that_have_no_template(tmp_path, home):
    path = untemplated(tmp_path / "model.onnx")
    assert tvmbench.tune(path, tuner="autotvm", trials=4)[0].kernels == 0
    assert tvmbench.tune(path, trials=4)[0].kernels == 1
    assert {r["template"] for r in logged(home)} == {"generic", "ansor"}
    (covered,) = tvmbench.list_logs(path).networks
    assert covered.schedules == {"tuned": 1, "transferred": 0, "default": 0}
