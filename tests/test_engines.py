"""What every engine must do, and what is particular to some."""

from dataclasses import replace
from pathlib import Path

import pytest
from models import small_cnn

from tvmbench.api import select
from tvmbench.bench import cores
from tvmbench.engines.engine import ENGINES, NO_HALF, Job, UnavailableError
from tvmbench.frontends import importer, origin
from tvmbench.frontends.network import Shapes
from tvmbench.progress import silent
from tvmbench.settings import Settings
from tvmbench.workers.worker import Worker

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def job(tmp_path_factory, cpu):
    options = {"target": "cpu", "threads": 1, "inputs": ["input:2x3x32x40"]}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TVMBENCH_HOME", str(tmp_path_factory.mktemp("home")))
        chosen = Settings.resolve(["resnet-18"], options, silent)
        network = chosen.load(chosen.sources[0], silent)
        build = select(network, chosen, chosen.history(silent), silent).build
    return Job(network, chosen.device, "float32", build, streams=cpu.threads)


def examine(name, job):
    entry, tests = ENGINES[name], str(Path(__file__).parent)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", tests, prepend=":")
        with Worker(name, "engine_probe", needs_torch=bool(entry.framework)) as worker:
            return worker.call("examine", entry.module(job), *entry.jobs(job))


@pytest.mark.release_with("torch-compile")
@pytest.mark.parametrize("name", [n for n, entry in ENGINES.items() if "cpu" in entry.targets])
def test_every_engine_meets_the_contract(name, job, tmp_path, monkeypatch):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    monkeypatch.setenv("HOME", str(elsewhere))
    assert ENGINES[name].cannot_run(job) is None
    loaded, (on_other_inputs, on_the_same), cpus = examine(name, job)
    assert loaded.error < 1e-4  # so it has our weights, and has not picked a lower precision
    assert loaded.description
    assert loaded.note is None
    assert on_the_same < 1e-6 < 1e-2 < on_other_inputs
    assert cpus == cores.share(job.streams, 1)[-1]
    assert ("XLA" in loaded.description) == name.endswith("xla")
    written = {path.parent.name for path in elsewhere.rglob("*") if path.is_file()}
    assert written <= {".keras", "matplotlib"}  # Keras's download cache, and what Keras imports


@pytest.mark.parametrize("name", ["torch", "tensorflow"])
def test_float16_on_the_cpu_is_real(name, job):
    loaded, _, _ = examine(name, replace(job, precision="float16"))
    assert 1e-4 < loaded.error < 5e-2


def test_float16_in_name_only_is_skipped(job):
    job = replace(job, precision="float16", device=replace(job.device, isa="avx2"))
    assert {ENGINES[name].cannot_run(job) for name in ("onnxruntime", "mnn", "ncnn")} == {NO_HALF}
    try:
        assert examine("openvino", job)[0].error > 1e-4  # on a CPU that has the arithmetic
    except UnavailableError as error:
        assert str(error) == NO_HALF


def test_ncnn_runs_on_vulkan(use_rig, tmp_path):
    gpu = use_rig("vulkan").device
    network = importer.load(origin.resolve(small_cnn(tmp_path / "m.onnx")), Shapes(), silent)
    loaded, _, _ = examine("ncnn", Job(network, gpu, "float16"))
    assert 1e-4 < loaded.error < 2e-2  # its CPU kernels would be exacter
    assert "copying" in loaded.note
    with pytest.raises(UnavailableError, match="does not find"):
        examine("ncnn", Job(network, replace(gpu, name="Voodoo"), "float32"))
