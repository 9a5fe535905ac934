"""What every device must do. `scripts/gpu-check` runs this on real GPUs, through `--targets`."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from models import (
    cli_json,
    logged,
    mixed_network,
    onnxruntime_outputs,
    small_cnn,
    small_transformer,
    write,
)
from strategies import WORKLOADS, cases

import tvmbench
from tvmbench.accuracy import limits, relative_error
from tvmbench.kernels import catalog
from tvmbench.workers.worker import Worker
from tvmbench.workloads import Activation, Conv, Kernel, Tail

GPU_TEMPLATES = [name for name in WORKLOADS if name.startswith("gpu_")]
QUICKLY = ("--repeat", 2, "--warmup", 0)


@pytest.mark.slow
@pytest.mark.parametrize("template", GPU_TEMPLATES)
# A driver compiles each example, so there are few, and a failure is not shrunk.
@settings(max_examples=settings.default.max_examples // 10, phases=[Phase.generate])
@given(data=st.data())
def test_template_matches_reference(gpu_rig, template, data):
    # With more units, the spaces have the splits of a large device.
    devices = st.sampled_from([132, 2]).map(lambda units: replace(gpu_rig.device, units=units))
    kernel, schedule, _ = data.draw(cases(template, devices))
    assert gpu_rig.error(kernel, schedule) <= limits(kernel.work.dtype).kernel


@pytest.mark.slow
def test_a_reduction_shared_among_threads_and_blocks(gpu_rig):
    gpu = replace(gpu_rig.device, units=132)
    window = {"kernel": (3, 3), "stride": (2, 2), "padding": (1, 1, 1, 1)}
    for dtype in ["float32", "float16"][: 1 + gpu.half]:
        work = Conv(batch=1, height=13, width=11, channels=72, filters=70, dtype=dtype, **window)
        schedule = next(s for s in catalog.ranked(work, gpu) if min(s.slices, s.splits) > 1)
        assert schedule.tensor_cores == (dtype == "float16" and gpu.tensor_cores)
        kernel = Kernel(work, Tail(True, Activation("silu")))
        assert gpu_rig.error(kernel, schedule) <= limits(dtype).kernel


@pytest.mark.pitfall("Tuned records were silently not applied")
@pytest.mark.release_with("nvptx-interpreted")
@pytest.mark.slow
def test_a_network_is_tuned_timed_and_labelled(any_rig, tmp_path, home):
    path, device = small_cnn(tmp_path / "model.onnx"), any_rig.device
    (tuned,) = cli_json("tune", path, "--target", any_rig.target, "--trials", 3)["tuned"]
    assert (tuned["trials"], tuned["kernels"]) == (3, 3)
    assert 0 < tuned["after_ms"] <= tuned["before_ms"]
    assert {(r["device"]["target"], r["device"]["name"], r["status"]) for r in logged(home)} == {
        (any_rig.target, device.name, "ok")
    }

    ours, theirs = cli_json("compare", "--engines", "tvm,mnn", *QUICKLY)["results"]
    assert (ours["status"], ours["schedules"]["tuned"]) == ("ok", 3)
    assert (ours["target"], ours["device"]) == (any_rig.target, device.name)
    assert min(ours["evaluator_ms"], ours["median_ms"]) > 0
    if any_rig.target != "cpu":
        assert (theirs["status"], theirs["median_ms"]) == ("skipped", None)


_USE_WITHOUT_TORCH = """
import json, sys
sys.modules["torch"] = None
import numpy as np, tvmbench
model = tvmbench.load("model.tvmb")
inputs = dict(np.load("inputs.npz"))
model(**{name: 0 * x for name, x in inputs.items()})
np.savez("outputs.npz", *model(**inputs))
model.save("again.tvmb")
print(json.dumps([spec.name for spec in model.outputs]))
"""


@pytest.mark.pitfall("Vulkan lacked float16, and ROCm failed deep inside LLVM")
@pytest.mark.release_with("nvptx-interpreted")
@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_compiled_file_runs_on_new_inputs_with_nothing_else(any_rig, dtype, tmp_path, home):
    path, file = mixed_network(tmp_path / "model.onnx"), tmp_path / "model.tvmb"
    if dtype == "float16" and not any_rig.device.half:
        with pytest.raises(tvmbench.InputError, match="no float16 on"):
            tvmbench.export(path, file, target=any_rig.target, dtype=dtype)
        return
    made = cli_json("compile", path, "-o", file, "--target", any_rig.target, "--dtype", dtype)
    assert (made["dtype"], made["target"]) == (dtype, any_rig.target)
    assert (made["rel_error"] > 1e-5) == (dtype == "float16")

    rng = np.random.default_rng(1)
    inputs = {"x": rng.random((2, 3, 17, 20), "float32"), "gain": rng.random((2, 1), "float32")}
    expected = onnxruntime_outputs(path, **inputs)
    np.savez(tmp_path / "inputs.npz", **inputs)
    path.unlink()
    (home / "cache").rename(home / "elsewhere")
    command = [sys.executable, "-c", _USE_WITHOUT_TORCH]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == ["y", "pooled"]
    outputs = list(np.load(tmp_path / "outputs.npz").values())
    assert relative_error(outputs, expected) <= limits(dtype).network

    (row,) = cli_json("run", tmp_path / "again.tvmb", *QUICKLY)["results"]
    assert (row["status"], row["dtype"], row["target"]) == ("ok", dtype, any_rig.target)


@pytest.mark.pitfall("Untuned GPU kernels had no threads bound")
@pytest.mark.slow
def test_operators_with_no_template(gpu_rig, tmp_path):
    """Reductions across threads, maths, and a kernel that reads and writes slices of one tensor."""
    body = """
        a = Conv (x, w1)
        b = Conv (a, w2)
        c = Concat <axis = 1> (a, b)
        d = Reshape(c, shape)
        e = LayerNormalization(d, gamma)
        f = Erf(e)
        g = Tanh(e)
        h = Mul(f, g)
        i = Transpose <perm = [1, 0]> (h)
        y = LogSoftmax(i)
    """
    weights = {"w1": (8, 5, 1, 1), "w2": (4, 8, 1, 1), "gamma": (70,), "shape": np.array([12, 70])}
    signature = "(float[1, 5, 7, 10] x) => (float[70, 12] y)"
    path = write(tmp_path / "model.onnx", signature, body, **weights)
    made = tvmbench.export(path, tmp_path / "model.tvmb", target=gpu_rig.target)
    assert made.rel_error <= limits("float32").network


@pytest.mark.release_with("nvptx-interpreted")
@pytest.mark.slow
def test_a_transformer_with_token_ids_and_a_mask(any_rig, tmp_path):
    path, file = small_transformer(tmp_path / "model.onnx"), tmp_path / "model.tvmb"
    for dtype in ["float32", "float16"][: 1 + any_rig.device.half]:
        made = tvmbench.export(path, file, target=any_rig.target, dtype=dtype)
        assert made.rel_error <= limits(dtype).network
        ids, mask = np.arange(14).reshape(2, 7) % 11, np.int64([[1] * 5 + [0] * 2, [0] * 7])
        with Worker("model", "models") as worker:
            outputs = worker.call("call_saved", file, ids, mask)
            with pytest.raises(tvmbench.InputError, match=r"out of range in Gather.*make_placed"):
                worker.call("call_saved", file, ids, mask + 10**6)
        expected = onnxruntime_outputs(path, ids=ids, mask=mask)
        seen = 2 if dtype == "float32" else 1  # a row with every key masked only stays finite
        assert relative_error([outputs[0][:seen]], [expected[0][:seen]]) <= limits(dtype).network
        assert np.isfinite(outputs[0]).all()
        np.testing.assert_array_equal(outputs[1], expected[1], strict=True)
