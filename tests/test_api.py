"""`tvmbench.compile` and the models that it returns."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from models import onnxruntime_outputs, small_cnn, write

import tvmbench
from tvmbench.accuracy import limits, relative_error
from tvmbench.kernels import catalog
from tvmbench.logs import store
from tvmbench.logs.record import describe, timed
from tvmbench.workloads import Conv, Kernel

pytestmark = pytest.mark.slow


def image(batch=1, seed=1):
    return np.random.default_rng(seed).standard_normal((batch, 3, 20, 24), dtype=np.float32)


def agrees(model, path, x):
    return (
        relative_error([model(x)], onnxruntime_outputs(path, x=np.asarray(x)))
        < limits("float32").network
    )


@pytest.mark.usefixtures("warm")
def test_a_model_takes_arrays_and_tensors_and_refuses_the_rest(tmp_path):
    path = small_cnn(tmp_path / "a modèl.onnx", batch="N")
    model, x = tvmbench.compile(path, batch=3, no_logs=True), image(3)
    assert model.schedules == {"tuned": 0, "transferred": 0, "default": 3}
    for form in (x, np.asfortranarray(x), torch.from_numpy(x).clone(), x[::-1]):
        assert agrees(model, path, form)

    first = model(x=x)
    kept = first.copy()
    model(image(3, seed=2))
    np.testing.assert_array_equal(first, kept)
    np.testing.assert_array_equal(x, image(3))
    for bad in ([image(2)], [x.astype(np.float64)], [], [x, x]):
        with pytest.raises(tvmbench.InputError):
            model(*bad)


@pytest.mark.usefixtures("warm")
def test_models_with_different_threads_share_a_process(tmp_path, cpu):
    path, affinity = small_cnn(tmp_path / "model.onnx"), os.sched_getaffinity(0)
    models = [tvmbench.compile(path, threads=threads) for threads in (1, cpu.threads)]
    with ThreadPoolExecutor(3) as threads:
        assert all(threads.map(lambda i: agrees(models[i % 2], path, image(seed=i)), range(12)))
    assert os.sched_getaffinity(0) == affinity


def test_several_inputs_and_outputs(tmp_path):
    signature = "(int64[2, 5] ids, float[2, 5, 8] x) => (float[2, 5, 4] y, int64[2, 5, 1] best)"
    body = "e = Gather(table, ids) s = Add(e, x) y = MatMul(s, w) best = ArgMax <axis = 2> (y)"
    path = write(tmp_path / "model.onnx", signature, body, table=(30, 8), w=(8, 4))
    model = tvmbench.compile(path)
    ids, x = np.arange(20, 30).reshape(2, 5), np.ones((2, 5, 8), np.float32)
    assert (
        relative_error(model(ids, x), onnxruntime_outputs(path, ids=ids, x=x))
        < limits("float32").network
    )
    with pytest.raises(tvmbench.InputError, match="30 rows"):
        model(ids + 1, x)


def test_a_script_needs_no_main_guard_and_no_compiler(tmp_path):
    small_cnn(tmp_path / "model.onnx")
    (tmp_path / "onnx.py").write_text("raise SystemExit('workers must not import from here')")
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "script.py").write_text(
        "import tvmbench\n"
        "on = {'target': 'cpu', 'threads': 1}\n"
        "(tuned,) = tvmbench.tune('model.onnx', trials=4, **on)\n"
        "(row,) = tvmbench.compare(['model.onnx'], engines=['tvm'], repeat=2, **on).results\n"
        "print(tuned.trials, row.status, row.schedules['tuned'])\n"
    )
    done = subprocess.run(
        [sys.executable, "code/script.py"],
        cwd=tmp_path,
        env={**os.environ, "PATH": ""},
        capture_output=True,
        text=True,
    )
    assert done.stdout == "4 ok 3\n", done.stderr


@pytest.mark.parametrize(("node", "in_place"), [("MatMul(x, w)", True), ("Sin(x)", False)])
def test_a_template_reads_an_array_wherever_it_lies(tmp_path, node, in_place):
    path = write(tmp_path / "m.onnx", "(float[32, 64] x) => (float[] y)", f"y = {node}", w=(64, 32))
    x = np.random.default_rng(0).standard_normal(1 + 32 * 64, np.float32)[1:].reshape(32, 64)
    model = tvmbench.compile(path)
    assert relative_error([model(x)], onnxruntime_outputs(path, x=x)) < 1e-5
    assert np.shares_memory(model._executor._inputs[0], x) == in_place


@pytest.mark.parametrize("node", ["MatMul(x, w)", "MatMul(x, nearly)"])
def test_a_filter_bank_gives_a_quiet_band_beside_a_loud_one(tmp_path, node):
    """The sample's bands are all alike, so its check would not tell."""
    distance = abs(np.arange(256)[:, None] / 4 - np.arange(64))
    banks = {"w": np.maximum(1 - distance, 0), "nearly": np.exp(-(distance**2))}
    banks = {name: bank.astype(np.float32) for name, bank in banks.items()}
    path = write(tmp_path / "m.onnx", "(float[64, 256] x) => (float[] y)", f"y = {node}", **banks)
    x = np.tile(np.geomspace(1e6, 1e-6, 256, dtype=np.float32), (64, 1))
    (expected,) = onnxruntime_outputs(path, x=x)
    np.testing.assert_allclose(tvmbench.compile(path)(x), expected, rtol=1e-5)


def test_a_network_that_amplifies_rounding_gets_more_exact_kernels(tmp_path, cpu):
    """The input's large mean cancels in the sums, but not in Winograd's rounding errors."""
    weights = np.random.default_rng(0).standard_normal((64, 64, 3, 3)).astype(np.float32)
    weights -= weights.mean(axis=1, keepdims=True)
    signature, body = "(float[1, 64, 50, 50] x) => (float[] y)", "a = Add(x, k) y = Conv(a, w)"
    offsets = 60 * np.random.default_rng(1).standard_normal((50, 50)).astype(np.float32)
    path = write(tmp_path / "model.onnx", signature, body, w=weights, k=offsets)
    kernel = Kernel(Conv(batch=1, height=50, width=50, channels=64, filters=64, kernel=(3, 3)))
    largest = next(s for s in catalog.ranked(kernel.work, cpu) if s.knobs.get("patch_height") == 6)
    record = timed(describe(kernel, largest, cpu), [1.0], 1.0, checked=True, chosen=True)
    store.Writer(store.own_folder()).write([record])

    events = []
    model = tvmbench.compile(path, threads=cpu.threads, progress=events.append)
    assert any("amplifies rounding" in event.text for event in events)
    assert agrees(
        model, path, np.random.default_rng(2).standard_normal((1, 64, 50, 50), np.float32)
    )
    tvmbench.tune(path, threads=cpu.threads, trials=8)
    assert tvmbench.run(repeat=1).results[0].status == "ok"


def test_a_network_with_nothing_to_tune(tmp_path):
    path = write(tmp_path / "model.onnx", "(float[3] x) => (float[3] y)", "y = Identity(x)")
    assert tvmbench.tune(path)[0].kernels == 0
    np.testing.assert_array_equal(tvmbench.compile(path)(np.float32([1, 2, 3])), [1, 2, 3])


def test_a_row_names_the_precision_that_ran(tmp_path):
    path = write(tmp_path / "model.onnx", "(double[3] x) => (double[3] y)", "y = Exp(x)")
    (row,) = tvmbench.run(path, repeat=1).results
    assert (row.dtype, row.status) == ("float64", "ok")


def test_outputs_are_picked_by_name_and_real_inputs_give_the_shapes(tmp_path):
    signature = "(float[N, L] x, float[2, 2] other) => (float[N, L] y, float z)"
    body = "inner = Sqrt(x) y = Neg(inner) z = Det(other)"  # TVM has no Det
    path, data = write(tmp_path / "model.onnx", signature, body), tmp_path / "data.npz"
    np.savez(data, x=np.array([[4.0, 9.0, 16.0]]))
    model = tvmbench.compile(path, outputs=["inner", "y"], input_data=data)
    assert [spec.name for spec in model.inputs + model.outputs] == ["x", "inner", "y"]
    np.testing.assert_allclose(model(np.float32([[1, 25, 36]])), [[[1, 5, 6]], [[-1, -5, -6]]])
    with pytest.raises(tvmbench.InputError, match="no output 'w'"):
        tvmbench.compile(path, outputs=["w"], input_data=data)
    with pytest.raises(tvmbench.InputError, match="the model takes x, other"):
        tvmbench.compile(path, input_data=data)
    data.write_text("4,9,16")
    with pytest.raises(tvmbench.InputError, match=r"numpy\.savez"):
        tvmbench.compile(path, input_data=data)
