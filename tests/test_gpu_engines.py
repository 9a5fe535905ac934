"""The GPU baselines, as far as they can be tested with no GPU."""

from contextlib import nullcontext
from dataclasses import replace
from unittest import mock

import pytest
import torch
from models import small_cnn

from tvmbench.accuracy import relative_error
from tvmbench.devices import presets
from tvmbench.engines import engine, onnxruntime
from tvmbench.engines import torch as torch_engine
from tvmbench.engines.engine import ENGINES, Job, UnavailableError, Variant
from tvmbench.frontends import importer, origin
from tvmbench.frontends.network import Shapes
from tvmbench.frontends.torch_sources import Opened
from tvmbench.progress import silent

H100 = presets.find("h100").gpu


@pytest.fixture
def network(tmp_path):
    return importer.load(origin.resolve(small_cnn(tmp_path / "model.onnx")), Shapes(), silent)


def test_pytorch_has_a_row_for_each_way_that_the_device_can_run_it(network):
    network = replace(network, origin=origin.resolve("resnet-18"))

    def rows(model, precision):
        return [str(j.variant) for j in ENGINES["torch"].jobs(Job(network, model.gpu, precision))]

    h100, t4 = presets.find("h100"), presets.find("t4")
    assert rows(h100, "float32") == ["", "TF32", "CUDA graphs", "CUDA graphs, TF32"]
    assert rows(h100, "float16") == rows(t4, "float32") == ["", "CUDA graphs"]
    assert ENGINES["tensorrt"] in engine.usual(H100)


def test_an_engine_that_always_copies_has_end_to_end_rows(network, cpu):
    def scopes(device):
        jobs = (ENGINES[name].jobs(Job(network, device, "float32")) for name in ("tvm", "ncnn"))
        return [job.end_to_end for (job,) in jobs]

    assert scopes(replace(H100, target="vulkan")) == [False, True]
    assert scopes(cpu) == [False, False]


def test_an_engine_with_no_gpu_support_does_not_take_the_cpu(network, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(UnavailableError):
        torch_engine.load(Job(network, H100, "float32"))

    # ONNX Runtime lists its CUDA provider even where that cannot load, and then only warns.
    library = onnxruntime.onnxruntime
    session = library.InferenceSession(network.onnx_path, providers=["CPUExecutionProvider"])
    monkeypatch.setattr(library, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(library, "InferenceSession", lambda *_, **__: session)
    with pytest.raises(UnavailableError, match="would run on the CPU"):
        onnxruntime.load(Job(network, H100, "float32"))


def test_the_float16_model_for_other_engines(network, cpu):
    loaded = onnxruntime.load(Job(network, cpu, "float16"))
    loaded.run()
    assert 1e-5 < relative_error(loaded.outputs(), network.reference_outputs()) < 5e-3


@pytest.mark.pitfall("time_evaluator and a Python loop disagreed")
@pytest.mark.parametrize("variant", [Variant(), Variant(graphs=True, tf32=True)], ids=str)
def test_pytorch_is_strict_unless_asked_and_waits_for_the_device(network, variant, monkeypatch):
    cuda, module = mock.MagicMock(), mock.MagicMock()
    cuda.stream = cuda.graph = lambda _: nullcontext()
    for owner, name, value in [
        (torch, "cuda", cuda),
        (torch, "from_numpy", mock.MagicMock()),
        (torch, "set_num_threads", mock.MagicMock()),
        (torch.version, "cuda", "13.0"),
        (torch.backends.cudnn, "version", lambda: 9),
        (torch_engine, "open_source", lambda _: Opened(module, module)),
    ]:
        monkeypatch.setattr(owner, name, value)
    network = replace(network, origin=origin.resolve("resnet-18"))
    loaded = torch_engine.load(Job(network, replace(H100, index=1), "float32", variant=variant))
    loaded.settle()
    cuda.set_device.assert_called_once_with(1)
    module.to.assert_called_once_with("cuda")
    assert torch.backends.cudnn.conv.fp32_precision == ("tf32" if variant.tf32 else "ieee")

    eager, replay = module, cuda.CUDAGraph.return_value.replay
    wait = cuda.current_stream.return_value.synchronize
    for each in (eager, replay, wait):
        each.reset_mock()
    loaded.run()
    assert (eager.called, replay.called) == (not variant.graphs, variant.graphs)
    wait.assert_called_once()
