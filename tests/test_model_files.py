"""What a model and its inputs may be: sizes, side files, and what the caches know of them."""

import io
import shutil
import zipfile
from dataclasses import replace
from importlib import metadata

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from models import ints, write

from tvmbench import cache
from tvmbench.engines.engine import ENGINES, Job
from tvmbench.errors import InputError
from tvmbench.frontends import importer, origin, versions
from tvmbench.frontends import onnx as frontend
from tvmbench.frontends.data import read_arrays
from tvmbench.frontends.network import Network, Shapes, TensorSpec
from tvmbench.progress import silent

LIMIT = "limit for a tensor is 2,147,483,647 elements"


def convert(path, **shapes):
    """In this process. It returns the reference outputs."""
    (folder := path.parent / "converted").mkdir(exist_ok=True)
    frontend.Importer(origin.resolve(path), Shapes(**shapes)).convert(folder)
    return Network("", folder, None).reference_outputs()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x:99999x99999x99999", f"'x' is 99999x99999x99999, and the {LIMIT}"),
        ("x:2147483648", LIMIT),
        ("x:" + "1x" * 99 + "1", "100 axes, and the limit is 32"),
        ("x:" + "9" * 5000, "Cannot read"),
        ("x\udc80:1", "Cannot read"),
        ("x:1:object", "no dtype 'object'"),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_an_input_that_cannot_be(text, message):
    with pytest.raises(InputError, match=message):
        TensorSpec.parse(text)


def test_an_input_is_named_once():
    with pytest.raises(InputError, match="twice"):
        Shapes(inputs=(TensorSpec.parse("x:1"), TensorSpec.parse("x:2")))


def test_a_huge_batch(tmp_path):
    with pytest.raises(InputError, match=f"resnet-50 is 1000000000x3x224x224, and the {LIMIT}"):
        importer.load(origin.resolve("resnet-50"), Shapes(batch=10**9), silent)
    path = write(tmp_path / "m.onnx", "(float[N, 9] x) => (float[] y)", "y = Relu(x)")
    with pytest.raises(InputError, match=f"'x' is 1000000000x9, and the {LIMIT}"):
        convert(path, batch=10**9)


@pytest.mark.parametrize(
    "steps",
    [
        "huge = ConstantOfShape(size)",
        "huge = Expand(x, size)",
        "huge = Tile(x, size)",
        "root = Sqrt(squares) whole = Cast <to = 7> (root) huge = ConstantOfShape(whole)",
        "root = Sqrt(squares) whole = Cast <to = 7> (root) huge = Expand(x, whole)",
        "row = Expand(x, long) column = Transpose(row) huge = Add(row, column)",
    ],
)
def test_a_small_file_that_computes_a_huge_tensor(tmp_path, steps):
    constants = {"size": ints(2**20, 2**20), "long": ints(1, 2**20)}
    constants["squares"] = np.float32([2**40] * 2)
    body = f"{steps} total = ReduceSum(huge) y = Add(x, total)"
    path = write(tmp_path / "m.onnx", "(float[1, 1] x) => (float[] y)", body, **constants)
    with pytest.raises(InputError, match=f"'huge' is 1048576x1048576, and the {LIMIT}"):
        convert(path)


def test_a_small_file_that_declares_huge_weights(tmp_path):
    path = write(tmp_path / "m.onnx", "(float[1] x) => (float[] y)", "y = Add(x, w)", w=(1,))
    model = onnx.load(path)
    model.graph.initializer[0].dims[0] = 2**31
    onnx.save(model, path)
    with pytest.raises(InputError, match=f"'w' is 2147483648, and the {LIMIT}"):
        convert(path)


@pytest.mark.parametrize(
    ("shapes", "dtype", "message"),
    [
        ([(99999, 99999)], "<f4", f"'0' of .* is 99999x99999, and the {LIMIT}"),
        ([(2**30,)] * 3, "<f4", "3,221,225,472 numbers"),
        ([(9,)], "|V999999999", "no plain numbers"),
        ([(0, 3)], "<f4", "no plain numbers"),
    ],
)
def test_input_data_is_judged_by_its_headers(tmp_path, shapes, dtype, message):
    with zipfile.ZipFile(tmp_path / "x.npz", "w") as archive:
        for number, shape in enumerate(shapes):
            header = {"descr": dtype, "fortran_order": False, "shape": shape}
            with archive.open(f"{number}.npy", "w") as file:
                np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(InputError, match=message):
        read_arrays(tmp_path / "x.npz")


@given(st.sampled_from([np.save, np.savez, np.savez_compressed]), st.integers(0), st.binary())
def test_input_data_is_read_and_damage_is_an_input_error(tmp_path, save, position, damage):
    save(saved := io.BytesIO(), array := np.arange(6.0).reshape(2, 3).T)
    (path := tmp_path / "x").write_bytes(content := saved.getvalue())
    np.testing.assert_array_equal(read_arrays(path)["arr_0"], array, strict=True)
    position %= len(content)
    path.write_bytes(content[:position] + damage + content[position + len(damage) :])
    try:
        assert all(each.dtype.kind in "fiub" for each in read_arrays(path).values())
    except InputError as error:
        assert str(path) in str(error)


def with_side_file(folder, place, location="weights"):
    """A model that gives its four external weights, which are ones."""
    folder.mkdir(parents=True, exist_ok=True)
    np.ones(4, np.float32).tofile(folder / "weights")
    tensor = onnx.TensorProto(name="w", dims=[4], data_type=1, data_location="EXTERNAL")
    tensor.external_data.add(key="location", value=str(location))
    path = write(folder / "m.onnx", "(float[4] x) => (float[] y)", "a = Sub(x, x) y = Add(a, w)")
    model, constant = onnx.load(path), onnx.helper.make_node("Constant", [], ["w"], value=tensor)
    if place == "initializer":
        model.graph.initializer.append(tensor)
    elif place == "node":
        model.graph.node.insert(0, constant)
    else:
        function = onnx.helper.make_function("acme", "W", [], ["w"], [constant], model.opset_import)
        model.functions.append(function)
        model.graph.node.insert(0, onnx.helper.make_node("W", [], ["w"], domain="acme"))
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize("place", ["initializer", "node", "function"])
def test_side_files_are_known_and_lie_in_the_models_folder(tmp_path, place):
    path = with_side_file(tmp_path, place)
    assert frontend.data_files(path) == ["weights"]
    np.testing.assert_array_equal(convert(path), [[1] * 4])
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/link").symlink_to(tmp_path / "weights")
    for location in ("../weights", tmp_path / "weights", "link"):
        with pytest.raises(InputError, match="outside its own folder"):
            convert(with_side_file(tmp_path / "inner", place, location))
    with pytest.raises(InputError, match=r"gone, which holds m\.onnx's weights"):
        convert(with_side_file(tmp_path, place, "gone"))


def test_a_model_and_its_weights_may_be_links_into_one_folder(tmp_path):
    with_side_file(tmp_path / "blobs", "initializer")
    (tmp_path / "snapshot").mkdir()
    for name in ("m.onnx", "weights"):
        blob = (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / name[::-1])
        (tmp_path / "snapshot" / name).symlink_to(blob)
    np.testing.assert_array_equal(convert(tmp_path / "snapshot/m.onnx"), [[1] * 4])


def test_a_folder_is_known_by_all_its_files_wherever_it_lies(tmp_path):
    folder, variables = tmp_path / ".git/saved", tmp_path / "variables"
    for each in (folder / ".git", variables):
        each.mkdir(parents=True)
    (folder / "saved_model.pb").touch()
    (folder / "variables").symlink_to(variables)

    def after_writing(file):
        file.write_text("new")
        return cache.key(importer._content(origin.of_file(folder)))

    files = folder / "assets", folder / ".git/HEAD", variables / "data"
    first, with_history, with_weights = map(after_writing, files)
    assert first == with_history != with_weights


@pytest.mark.parametrize(
    ("usual", "other"), [("onnxruntime", "onnxruntime-gpu"), ("tensorflow-cpu", "tensorflow")]
)
def test_a_library_counts_under_any_of_its_names(tmp_path, monkeypatch, usual, other):
    def key_with(name, number):
        shutil.rmtree(site := tmp_path / "site", ignore_errors=True)
        (info := site / f"{name.replace('-', '_')}-{number}.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {name}\nVersion: {number}\n")
        with monkeypatch.context() as patch:
            patch.setattr("sys.path", [str(site)])
            patch.setattr(cache, "code_version", cache.code_version.__wrapped__)
            metadata.FastPath.__new__.cache_clear()
            return versions.version("tensorflow")

    assert len({key_with(usual, 1), key_with(usual, 2), key_with(other, 3)}) == 3


@pytest.mark.parametrize(
    ("source", "missing", "extra"),
    [
        ("keras:Xception", "tensorflow", "tensorflow"),
        ("keras:Xception", "tf2onnx", "tensorflow"),
        ("hf:some/model", "transformers", "transformers"),
    ],
)
def test_a_source_names_its_missing_extra(monkeypatch, source, missing, extra):
    found = origin.resolve(source)  # as a live model's is, with no check
    monkeypatch.setattr(origin, "find_spec", lambda name: None if name == missing else name)
    for attempt in (lambda: origin.resolve(source), lambda: importer.load(found, Shapes(), silent)):
        with pytest.raises(InputError, match=rf"needs {missing}: pip install .*\[{extra}\]"):
            attempt()


@pytest.mark.parametrize("name", ["tensorflow-xla", "openvino", "mnn", "ncnn", "tensorrt"])
def test_an_engine_names_its_missing_extra(cpu, name):
    entry = replace(ENGINES[name], package="not_installed", targets=("cpu",))
    reason = entry.cannot_run(Job(Network("", None, None), cpu, "float32"))
    assert "pip install" in reason and f"[{name.removesuffix('-xla')}]" in reason


def test_a_download_that_fails_says_that_it_is_one():
    with (
        pytest.raises(InputError, match=r"(?s)Name or service not known.*network connection"),
        origin.opening(origin.resolve("resnet-18", pretrained=True)),
    ):
        raise OSError("Name or service not known")
