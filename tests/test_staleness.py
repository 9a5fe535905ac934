"""The cache answers only while nothing that a result depends on has changed."""

import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest
from models import onnxruntime_outputs, small_cnn

import tvmbench
from tvmbench import cache
from tvmbench.accuracy import limits, relative_error
from tvmbench.kernels import binary, catalog
from tvmbench.logs import store
from tvmbench.logs.record import describe, timed
from tvmbench.progress import Stage
from tvmbench.workloads import Conv, Dense, Kernel

ALL = ["Importing", "Lowering", "Compiling"]


@pytest.fixture
def versions():
    """Call it to have them read again, as the next process would."""
    yield cache.code_version.cache_clear
    cache.code_version.cache_clear()


@pytest.mark.slow
def test_a_model_follows_its_file_weights_logs_and_threads(tmp_path, cpu, versions, monkeypatch):
    path = tmp_path / "model.onnx"

    def save(seed, activation="Relu"):
        model = onnx.load(small_cnn(tmp_path / "whole.onnx", seed=seed))
        model.graph.node[1].op_type = activation
        (tmp_path / "weights").unlink(missing_ok=True)
        onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
        return path.read_bytes()

    def compiled(threads=cpu.threads):
        """The stages that it took, and the names of its kernels' code."""
        events, x = [], np.random.default_rng(1).standard_normal((1, 3, 20, 24), np.float32)
        model = tvmbench.compile(path, threads=threads, progress=events.append)
        assert (
            relative_error([model(x)], onnxruntime_outputs(path, x=x)) < limits("float32").network
        )
        stages = [event.text.split()[0] for event in events if isinstance(event, Stage)]
        return stages, set(model._source.plan().binaries)

    graph = save(seed=0)
    stages, code = compiled()
    assert (stages, compiled()) == (ALL, (["Compiling"], code))
    assert save(seed=1) == graph
    assert compiled() == (ALL, code)
    save(seed=1, activation="Sigmoid")
    stages, code = compiled()
    assert stages == ALL

    work = Conv(batch=1, height=20, width=24, channels=32, filters=32, kernel=(3, 3))
    work = replace(work, padding=(1, 1, 1, 1))
    record = describe(Kernel(work), catalog.ranked(work, cpu)[1], cpu)
    store.Writer(store.own_folder()).write([timed(record, [1], 1, checked=True, chosen=True)])
    assert len(compiled()[1] - code) == 1
    if cpu.threads > 1:
        assert not any(name.startswith("depthwise") for name in compiled(threads=1)[1] & code)

    installed = cache.metadata.version
    monkeypatch.setattr(cache.metadata, "version", lambda n: installed(n) + "1" * ("tvm" in n))
    versions()
    assert "Lowering" in compiled()[0]


def test_a_kernel_follows_its_template_tvm_and_the_cpu(tmp_path, cpu, versions, monkeypatch):
    kernel = Kernel(Dense(rows=8, depth=32, columns=32))
    schedule, names = catalog.ranked(kernel.work, cpu)[0], []

    def note(device=cpu):
        versions()
        names.append(binary.symbol_of(kernel, schedule, device))

    note()
    skipped = shutil.ignore_patterns("__pycache__", "shipped")
    monkeypatch.setattr(
        cache, "PACKAGE", shutil.copytree(cache.PACKAGE, tmp_path / "t", ignore=skipped)
    )
    note()
    assert names.pop() == names[0]
    for change in ({"threads": 99}, {"isa": "other"}, {"adders": 9}, {"l2_bytes": 1}):
        note(replace(cpu, **change))
    (cache.PACKAGE / "kernels/cpu/direct.py").write_text("")
    note()
    installed = cache.metadata.version
    monkeypatch.setattr(cache.metadata, "version", lambda n: installed(n) + "1" * ("tvm" in n))
    note()
    assert len(set(names)) == len(names)
