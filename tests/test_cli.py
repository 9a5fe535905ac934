"""The commands, as a user types them."""

import json
import subprocess
import sys

import pytest
from models import cli, cli_json, mixed_network, small_cnn, write

from tvmbench.cli.options import duration
from tvmbench.frontends import builtin


def refusal(*arguments):
    done = cli(*arguments)
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    assert "Traceback" not in done.stderr
    return done.stderr


@pytest.mark.pitfall("TVM and a framework crashed each other on import")
@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("tvmbench.cli.app", {"numpy", "pydantic"}),
        ("tvmbench.api, tvmbench.cli.terminal", {"tvm", "torch", "onnx", "onnxruntime", "xgboost"}),
    ],
)
def test_the_parent_process_loads_no_framework(module, absent):
    script = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert absent.isdisjoint(loaded)


def test_networks_are_listed():
    names = [network["name"] for network in cli_json("networks")["networks"]]
    assert len(names) == 27
    assert [line.split()[0] for line in cli("networks").stdout.splitlines()] == names


@pytest.mark.parametrize("spelling", ["resnet-50", "resnet50", "ResNet_50"])
def test_names_are_forgiving(spelling):
    assert builtin.find(spelling).name == "resnet-50"


def test_durations():
    assert list(map(duration, ["90", "90s", "1.5m", "2 min", "1H"])) == [90, 90, 90, 120, 3600]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tune resnet-500", "Did you mean resnet-50"),
        ("run resnet-18 mobilnet", "Did you mean mobilenet"),
        ("run missing.onnx", "no file missing.onnx"),
        ("run resnet-18 --target tpu", "no target 'tpu'"),
        ("run resnet-18 --device 1", "--device needs a GPU"),
        ("compile resnet-18 -o a.tvmb --model 9090", "The models are 1080ti"),
        ("compile resnet-18 -o a.tvmb --model h100 --target cpu", "--model needs a GPU"),
        ("compile resnet-18 -o nowhere/a.tvmb", "Cannot write"),
        ("run missing.tvmb", "No such file"),
        ("tune a.tvmb", "is a compiled file"),
        ("run resnet-18 --dtype int8", "no dtype 'int8'"),
        ("run resnet-18 --threads 0", "--threads from 1"),
        ("run resnet-18 --batch 0", "batch size"),
        ("run resnet-18 --batch 1,0", "batch size"),
        ("run resnet-18 --batch 1,many", "whole numbers"),
        ("run resnet-18 --batch ,", "lists no value"),
        ("run resnet-18 --dtype fp32,int8", "no dtype 'int8'"),
        ("run resnet-18 --streams 0", "--streams must be 1 or more"),
        ("run resnet-18 --streams 4096", "would share cores"),
        ("run resnet-18 --mode train --end-to-end", "is for inference"),
        ("run resnet-18 --repeat 0", "--repeat"),
        ("run resnet-18 --input 1x3", "data:1x3x224x224"),
        ("run resnet-18 --frontend tensorflow", "Keras has no resnet-18"),
        ("run resnet-18 --input-data nowhere.npz", "no file"),
        ("run google/bert", "pass hf:google/bert"),
        ("run resnet-18 --logs nowhere", "no tuning log"),
        ("compare resnet-18 --engines tvm,caffe", "no engine 'caffe'"),
        ("tune resnet-18 --time soon", "90s"),
        ("tune resnet-18 --trials 0", "trials"),
        ("tune resnet-18 --tuner magic", "no tuner 'magic'"),
    ],
)
def test_bad_usage_is_refused_before_any_work(arguments, message, home):
    assert message in refusal(*arguments.split())
    assert not (home / "cache").exists()


@pytest.mark.slow
@pytest.mark.parametrize("damage", [lambda _: b"", lambda _: b"[a] hello\n", lambda b: b[:-900]])
def test_a_file_that_is_not_onnx(tmp_path, damage):
    path = small_cnn(tmp_path / "[red]model.onnx")
    path.write_bytes(damage(path.read_bytes()))
    assert "[red]model.onnx is not an ONNX model" in refusal("run", path)


@pytest.mark.slow
@pytest.mark.parametrize("operator", ["acme.Frobnicate", "Det"])
def test_an_unsupported_operator_is_named_with_its_node(tmp_path, operator):
    body = f"a = Relu(x) y = {operator}(a)"
    path = write(tmp_path / "model.onnx", "(float[2, 3, 3] x) => (float[2] y)", body)
    assert f"{operator} (node 'make_y'" in refusal("run", path)


@pytest.mark.pitfall("ONNX files with dynamic axes failed to import")
@pytest.mark.slow
def test_axes_are_bound_by_the_flags(tmp_path):
    path = write(tmp_path / "free.onnx", "(float[N, L] x) => (float[N, L] y)", "y = Relu(x)")
    assert "--input x:NxN" in refusal("run", path)
    assert "no input 'z'" in refusal("run", path, "--input", "z:2x3")
    (row,) = cli_json("run", path, "--input", "x:2x3", "--repeat", 2)["results"]
    assert (row["batch"], row["input_shapes"]) == (2, {"x": [2, 3]})
    assert "fixed at 1" in refusal("run", small_cnn(tmp_path / "fixed.onnx"), "--batch", 2)


@pytest.mark.usefixtures("warm")
@pytest.mark.slow
def test_run_repeats_the_last_tune_from_anywhere(tmp_path, home):
    small_cnn(tmp_path / "model.onnx", batch="N")
    options = "--tuner", "autotvm", "--trials", 12, "--batch", 2, "--threads", 1
    tuned = cli("tune", "model.onnx", *options, cwd=tmp_path)
    assert "ms before" in tuned.stdout, tuned.stderr
    assert "kernels" in tuned.stderr

    (log,) = home.glob("logs/*.jsonl")
    log.write_bytes(log.read_bytes() + b'{"format":1,"workl')
    done = cli("run", "--repeat", 7, "--json")
    assert "Repeating the last tune" in done.stderr
    assert "cut short" in done.stderr
    document = json.loads(done.stdout)
    (row,) = document["results"]
    assert (row["batch"], row["threads"], row["status"]) == (2, 1, "ok")
    assert row["schedules"] == {"tuned": 3, "transferred": 0, "default": 0}
    assert len(row["samples_ms"]) == len(row["evaluator_samples_ms"]) == 7
    assert row["throughput"] == pytest.approx(2000 / row["median_ms"])
    assert [json.loads(path.read_text()) for path in home.glob("results/*")] == [document]

    assert "0 tuned, 0 transferred, 3 default" in cli("run", "--no-logs", "--repeat", 2).stdout


@pytest.mark.pitfall("The official demo ran slower than PyTorch and ONNX Runtime")
@pytest.mark.slow
def test_a_plain_compare_takes_the_engines_that_start_quickly():
    shape = ("--input", "input:2x3x64x80")
    rows = cli_json("compare", "squeezenet1.1", *shape, "--repeat", 10)["results"]
    names = ["tvm", "torch", "tensorflow", "onnxruntime", "openvino", "mnn", "ncnn"]
    assert [row["engine"] for row in rows] == names
    assert rows.pop(2)["reason"] == "Keras has no squeezenet_v1.1"
    for row in rows:
        assert (row["status"], row["batch"], len(row["samples_ms"])) == ("ok", 2, 10), row
        assert row["rel_error"] < 1e-3  # so none of them has picked a lower precision
        assert row["version"]
        times = [row[f"{name}_ms"] for name in ("min", "median", "p90", "p99", "max")]
        assert times == sorted(times)
        assert min(row["load_ms"], row["first_call_ms"], row["peak_memory_mb"]) > 0
    for row in rows[1:]:
        assert row["tvm_speedup"]["value"] == pytest.approx(row["median_ms"] / rows[0]["median_ms"])


@pytest.mark.usefixtures("warm")
@pytest.mark.slow
def test_a_sweep_has_a_table_for_each_setting(tmp_path, home):
    path = small_cnn(tmp_path / "[red]m.onnx", batch="N")
    done = cli(
        "compare", path, "--engines", "ort", "--batch", "1, 3", "--end-to-end", "--repeat", 2
    )
    headings = [line for line in done.stdout.splitlines() if line.startswith("[red]m.onnx: batch")]
    assert [heading.split(",")[0][-1] for heading in headings] == ["1", "3"], done.stderr
    assert all("end to end" in heading for heading in headings)
    (saved,) = home.glob("results/*")
    rows = json.loads(saved.read_text())["results"]
    assert [(row["batch"], row["end_to_end"]) for row in rows] == [(1, True), (3, True)]


@pytest.mark.slow
def test_an_engine_that_cannot_run_the_model_spoils_only_its_row(tmp_path):
    body = "n = IsNaN(x) y = Where(n, zero, x)"  # MNN's converter has no IsNaN
    path = write(tmp_path / "m.onnx", "(float[2, 4] x) => (float[2, 4] y)", body, zero=(4,))
    done = cli("compare", path, "--repeat", 4)
    assert done.returncode == 0, done.stderr
    assert "PyTorch, skipped" in done.stdout
    assert "MNN, failed" in done.stdout
    assert cli("compare", path, "--repeat", 4, "--engines", "tvm,mnn").returncode == 1


@pytest.mark.pitfall("The official demo ran slower than PyTorch and ONNX Runtime")
@pytest.mark.slow
@pytest.mark.parametrize("target", ["cpu", "vulkan"])
def test_profile_accounts_for_every_kernel(target, use_rig, tmp_path):
    use_rig(target)
    path = mixed_network(tmp_path / "model.onnx")
    profile = cli_json("profile", path, "--target", target, "--no-logs")
    kernels = {kernel["name"]: kernel for kernel in profile["kernels"]}
    assert sum(kernel["share"] for kernel in kernels.values()) == pytest.approx(1)
    assert min(profile[name] for name in ("latency_ms", "limit_gflops", "limit_gbps")) > 0
    assert kernels["multiply"]["origin"] == "generic"
    assert kernels["softmax 2x40"]["shapes"] == [[2, 40]] * 2
    conv = kernels["conv 3x3/2 17x20 3>16 +relu"]
    assert conv["origin"] == "default"
    assert conv["gflops"] * conv["ms"] * 1e6 == pytest.approx(2 * (2 * 9 * 10 * 16) * (9 * 3))
