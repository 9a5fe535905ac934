"""Reading and planning the three kinds of suite file. Nothing is measured here."""

import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tvmbench import InputError, run_suite

EXAMPLES = sorted((Path(__file__).parents[1] / "suites").iterdir())

ORIGINAL = """\
flag:\t\tnightly\t\t#Flag of current experiment: None
tools:\t\tcaffe,torch\t#Tools to benchmark
experiments: #<network type>; <network name>; <device id>; ...
{
\tfc;\tfcn5;\t\t1;\t1;\t4096;\t2;\t60000;\t0.05
#\tfc;\tfcn5;\t\t0;\t1;\t2048;\t2;\t60000;\t0.05
\tcnn;\talexnet;\t-1;\t20;\t1024;\t2;\t50000;\t0.01
\tcnn;\tresnet;\t\t0,1;\t2;\t64;\t40;\t50000;\t0.01
}
host_file:\tNone
device_name:\tK80
"""
FORK = """\
tools: MXNet, TensorFlow
experiments:
{
gpu; fcn-r;      0;  1; 1024; 40; 60000; 0.05
cpu; alexnet-r; -1; 16; 1024;  2; 50000; 0.01
gpu; resnet-56;  0;  1;  128; 40; 50000; 0.01
cpu; lstm;      -1; 16;  128;  2;    -1;  0.1
}
"""
MNN = """[
  {"model": "net", "input_layers": ["x"], "input_shapes": ["2,3,20,24"], "input_dtypes": ["float"]},
  {
    "model": "other",
    "input_layers": ["x"],
    "input_shapes": [[1, 8]],
    "output_layers": ["y"]
  }
]"""


@pytest.fixture
def plan(tmp_path):
    def read(text, *fields, name="suite.toml", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        rows = run_suite(tmp_path / name, dry_run=True, **options).results
        return [tuple(getattr(row, field) for field in fields) for row in rows]

    return read


@pytest.fixture
def refusal(plan):
    def read(text, **options):
        with pytest.raises(InputError) as caught:
            plan(text, **options)
        return str(caught.value)

    return read


def test_a_matrix_is_the_product_of_its_axes(plan, home):
    text = """
        networks = ["resnet50", "lstm"]
        engines = ["TVM", "ort"]
        modes = ["infer", "train"]
        precisions = ["fp32", "float16"]
        batches = [1, 8]
        threads = [1, 64]
        streams = [1, 2]
    """
    rows = plan(text, "network", "engine", "mode", "dtype", "batch", "threads", "streams", "status")
    assert len(set(rows)) == len(rows) == 2**7
    assert rows[0] == ("resnet-50", "tvm", "infer", "float32", 1, 1, 1, "planned")
    assert rows[-1] == ("lstm", "onnxruntime", "train", "float16", 8, 64, 2, "planned")
    assert not home.exists()


def test_blocks_inherit_and_no_cell_comes_twice(plan):
    text = """
        networks = "fcn5"
        engines = "tvm"
        threads = [1, 2]
        [[matrix]]
        targets = ["llvm", "cuda"]
        [[matrix]]
        threads = 2
        batches = [4, 4]
    """
    expected = [("cpu", 1, 1), ("cpu", 1, 2), ("cuda", 1, 1), ("cpu", 4, 2)]
    assert plan(text, "target", "batch", "threads") == expected
    flags = {"engines": ["mnn"], "target": "cpu", "threads": "3"}
    assert plan(text, "engine", "batch", "threads", **flags) == [("mnn", 1, 3), ("mnn", 4, 3)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# a\n\nbatchs = [1]", "line 4: batchs: There is no key 'batchs'. Did you mean batches?"),
        ('engines = [\n  "tvm", # not trch\n  "trch",\n]', "line 4: engines: There is no engine"),
        ("batches = [\n  10,\n  0,\n]", "line 4: batches: It must be greater than or equal to 1"),
        ('threads = "two"', "line 2: threads: It must be a valid integer, not 'two'."),
        ("threads = true", "line 2: threads:"),
        ("streams = []", "line 2: streams: The list is empty"),
        ('modes = ["trian"]', "line 2: modes: There is no mode 'trian'. Did you mean train?"),
        ('precisions = ["int8"]', "line 2: precisions:"),
        ('targets = ["tpu"]', "line 2: targets: There is no target 'tpu'"),
        ('inputs = ["1x3"]', "line 2: inputs: Cannot read the input"),
        ("tune_seconds = inf", "line 2: tune_seconds:"),
        ("[[matrix]]\nrepeat = 1\n[[matrix]]\nrepeat = 0", "line 5: repeat:"),
        ('[matrix]\nnetworks = ["resnet-51"]', "line 3: networks: 'resnet-51' is neither"),
        ('[[matrix]]\nnetworks = ["gone.onnx"]', "line 3: networks: There is no file gone.onnx"),
        (
            "[[matrics]]\nrepeat = 1",
            "line 2: matrics: There is no key 'matrics'. Did you mean matrix",
        ),
        ("matrix = [\n{repeat = 1},\n{repeat = 0},\n]", "line 4: repeat:"),
        ("batches = 1\nthreads 2", "line 3: threads 2: This is not valid TOML"),
        ("matrix = 3", "line 2: matrix: It must be a table"),
        ("batches = [1, 2\n\nthreads = [1]", "line 2: batches: This is not valid TOML"),
        ("format = 2\nnews = 1", "line 2: format: This tvmbench reads format 1, not 2"),
        (f"batches = {list(range(1, 102))}\nstreams = {list(range(1, 101))}", "than 10,000 cells"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_named_with_its_key_and_line(refusal, text, message):
    assert message in refusal(f'networks = ["fcn5"]\n{text}\n')


def test_all_mistakes_are_shown_at_once(refusal):
    lines = refusal('thread = 1\nnetworks = ["fnc5"]\nrepeat = 1.5').splitlines()
    assert [line.split(": ")[1] for line in lines] == ["thread", "networks", "repeat"]
    assert "line 1: networks: It is missing" in refusal("")


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.toml", 'networks = [\n"fcn5"]\n'), ("a.CONFIG", ORIGINAL), ("config.json", MNN)],
    ids=["toml", "dlbench", "mnn"],
)
def test_files_saved_on_windows(plan, refusal, name, text):
    fields, saved = ("network", "engine", "batch", "status"), text.replace("\n", "\r\n")
    assert plan(saved.encode("utf-8-sig"), *fields, name=name) == plan(text, *fields, name=name)
    assert "not UTF-8" in refusal(saved.encode("utf-16"), name=name)


def test_paths_start_at_the_suite_and_keep_models_apart(plan, tmp_path):
    for folder in ("old", "new"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "model.onnx").touch()
    text = 'engines = "tvm"\nnetworks = ["old/model.onnx", "new/model.onnx"]'
    assert plan(text, "network") == [("old/model.onnx",), ("new/model.onnx",)]


def archive(path, member):
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w") as file:
        file.writestr(member, "")


@pytest.mark.parametrize("network", ["net.py:build", "script.onnx", "a.pt2", "a.keras", "saved"])
def test_code_needs_the_command_line(plan, refusal, tmp_path, network):
    (tmp_path / "net.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    archive(tmp_path / "script.onnx", "a/constants.pkl")  # TorchScript under another name
    archive(tmp_path / "a.pt2", "a/archive_format")
    archive(tmp_path / "a.keras", "config.json")
    archive(tmp_path / "saved" / "saved_model.pb", "any")
    text = f'engines = "tvm"\nnetworks = "{network}"'
    assert "line 2: networks:" in refusal(text) and "--allow-code" in refusal(text)
    assert "no key 'allow_code'" in refusal(f"{text}\nallow_code = true")
    assert plan(text, "status", allow_code=True) == [("planned",)]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "text",
    [
        'networks = "hf:some/model"',
        'networks = "timm:resnet18.a1_in1k"',
        'networks = "timm:timm/resnet18"',
        'networks = "timm:hf-hub:some/model"',
        'pretrained = true\nnetworks = "resnet-50"',
    ],
)
def test_a_download_needs_the_command_line(plan, refusal, text):
    text += '\nengines = "tvm"'
    assert re.search("line 1: .*--allow-download", refusal(text, allow_code=True))
    assert plan(text, "status", allow_download=True) == [("planned",)]


@pytest.mark.parametrize("key", ["allow_download", "rpc", "out", "logs"])
def test_a_suite_cannot_choose_a_server_or_a_folder(refusal, key):
    assert f"no key '{key}'" in refusal(f'networks = "fcn5"\n{key} = "127.0.0.1"')


def test_a_name_cannot_drive_the_terminal(plan):
    text = 'engines = "tvm"\nnetworks = "timm:a\\u001b[2J"'
    assert plan(text, "network") == [("timm:a\\x1b[2J",)]


def test_the_original_dialect_of_dlbench(plan):
    fields = "network", "engine", "target", "mode", "batch", "threads", "status"
    rows = plan(ORIGINAL, *fields, "reason", name="a.config")
    assert [row[:-1] for row in rows[1::2]] == [
        ("fcn5", "torch", "cuda", "train", 4096, 1, "planned"),
        ("alexnet-cifar", "torch", "cpu", "train", 1024, 20, "planned"),
        ("resnet-56", "torch", "cuda", "train", 64, 1, "skipped"),
    ]
    assert "2 GPUs" in rows[-1][-1]
    assert all(row[-2] == "skipped" and "Caffe is retired" in row[-1] for row in rows[::2])


def test_the_forks_dialect_of_dlbench(plan):
    assert plan(FORK, "network", "engine", "target", "status", name="a.config")[1::2] == [
        ("fcn5", "tensorflow", "cuda", "planned"),
        ("alexnet-cifar", "tensorflow", "cpu", "planned"),
        ("resnet-56", "tensorflow", "cuda", "planned"),
        ("lstm", "tensorflow", "cpu", "planned"),
    ]
    assert plan(FORK, "engine", name="a.config", engines=["tvm"]) == [("tvm",)] * 4


def test_cpu_count_is_not_ignored_in_silence(plan):
    notes = []
    assert plan(f"cpu_count: 8\n{FORK}", "threads", name="a.config", progress=notes.append)[2] == (
        16,
    )
    assert "cpu_count on line 1" in notes[0].text


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("tools:", "tols:", "line 2: tols: There is no key 'tols'. Did you mean tools?"),
        ("caffe,", "cafe,", "line 2: tools: There is no tool 'cafe'. Did you mean caffe?"),
        ("alexnet", "alexnt", "line 7: network: There is no network 'alexnt'"),
        ("4096", "4O96", "line 5: batch_size: It must be a valid integer"),
        ("0,1;", "0,a;", "line 8: device_id:"),
        ("\t1024;", "", "line 7: experiments: It has 7 fields"),
        ("}\n", "", "line 4: experiments: This { is never closed"),
        ("{\n", "", "line 4: fc;: Write it as KEY: VALUE"),
        ("tools:", "#", "names no tools"),
    ],
)
def test_a_mistake_in_a_dlbench_config(refusal, old, new, message):
    assert message in refusal(ORIGINAL.replace(old, new, 1), name="a.config")


def test_each_engine_gets_its_file_from_mnns_folder(plan, tmp_path):
    for file in ("onnx/net.onnx", "mnn/other.mnn"):
        (tmp_path / file).parent.mkdir()
        (tmp_path / file).touch()
    archive(tmp_path / "torch" / "net.pt", "a/constants.pkl")
    rows = plan(MNN, "network", "engine", "batch", "threads", "reason", name="config.json")
    assert rows[:2] == [("net", "tvm", 2, 1, None), ("net", "mnn", 2, 1, None)]
    assert "--allow-code" in rows[2][-1] and "no pb/net.pb" in rows[3][-1]
    assert "a .mnn file's outputs cannot be checked" in rows[5][-1]
    allowed = run_suite(tmp_path, dry_run=True, allow_code=True).results
    assert (allowed[2].engine, allowed[2].status) == ("torch", "planned")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MNN.replace("output_layers", "output_layer"), "line 7: output_layer: There is no key"),
        (MNN.replace("[[1, 8]]", "[[1, 8], [2]]"), "line 6: input_shapes: It has 2 entries"),
        (MNN.replace('"float"', '"flaot"'), "line 2: input_dtypes:"),
        (MNN.replace('"model": "other",', ""), "line 3: model: It is missing"),
        (MNN.replace('"other",', '"other"'), "line 5: syntax: This is not valid JSON"),
        (json.dumps({"model_type": "bert"}), "not MNN's config.json"),
    ],
    ids=range(6),
)
def test_a_mistake_in_mnns_config(refusal, text, message):
    assert message in refusal(text, name="config.json")


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_the_examples_plan(path):
    assert {row.status for row in run_suite(path, dry_run=True).results} == {"planned"}


def test_planning_loads_no_framework():
    plans = f"[tvmbench.run_suite(path, dry_run=True) for path in {list(map(str, EXAMPLES))}]"
    script = f"import sys, tvmbench; {plans}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"tvm", "torch", "tensorflow", "onnx", "onnxruntime"}.isdisjoint(loaded)
