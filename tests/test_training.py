"""Training steps of small networks, against PyTorch in float64."""

from dataclasses import replace
from itertools import count

import learners
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from learners import grouped, medley, one_score, overwriting, resnet, small, words
from strategies import depthwise_convs, plain_convs

import tvmbench
from tvmbench import accuracy
from tvmbench.devices.cpu import supported_isas
from tvmbench.engines.engine import Job
from tvmbench.errors import InputError
from tvmbench.frontends import origin, torch_sources
from tvmbench.frontends.network import SIGNATURE_FILE, Network, Shapes, Signature
from tvmbench.graph.program import Program
from tvmbench.kernels import catalog
from tvmbench.kernels.build import build
from tvmbench.progress import silent
from tvmbench.runtime import executor
from tvmbench.runtime.build import Build
from tvmbench.settings import Settings, recall
from tvmbench.training.engines import torch as torch_engine
from tvmbench.training.importer import Importer
from tvmbench.training.lowering import convolution
from tvmbench.training.lowering.joint import lower_step
from tvmbench.training.objective import Objective


def source(factory):
    return f"{learners.__file__}:{factory.__name__}"


@pytest.fixture
def imported(tmp_path):
    """Call it with a factory. It does in this process what a worker would."""
    numbers = count()

    def run(factory):
        named = origin.resolve(factory if not callable(factory) else source(factory))
        (folder := tmp_path / f"network-{next(numbers)}").mkdir()
        Importer(named, Shapes()).convert(folder)
        signature = Signature.model_validate_json((folder / SIGNATURE_FILE).read_bytes())
        return Network(named.name, folder, signature, named)

    return run


def compiled(network, cpu):
    folder = network.folder
    lower_step(network, cpu, "float32", folder)
    schedules = {k: catalog.ranked(k.work, cpu)[0] for k in Program.read(folder).kernels}
    return Build(network, folder, cpu, {k: (s, build(k, s, cpu)) for k, s in schedules.items()})


def losses_in_pytorch(network, steps):
    training = network.signature.training
    objective = Objective(torch_sources.open_source(network.origin), training.logits)
    optimiser = torch.optim.SGD(objective.module.parameters(), training.learning_rate)
    for _ in range(steps):
        optimiser.zero_grad()
        loss = objective.loss(list(map(torch.from_numpy, network.sample_inputs())))
        loss.backward()
        optimiser.step()
        yield loss.item()


@pytest.mark.slow
@pytest.mark.parametrize(("factory", "isa", "threads"), [(resnet, 0, 2), (medley, -1, 3)])
def test_tvm_has_pytorch_s_gradients_and_then_learns_as_it_does(
    factory, isa, threads, imported, cpu
):
    network = imported(factory)
    step = executor.load(
        compiled(network, replace(cpu, isa=supported_isas()[isa], threads=threads))
    )
    assert step.error() < 2e-4
    losses = [step.outputs()[0]]
    for _ in range(300):
        step.run()
        losses.append(step.outputs()[0])
    np.testing.assert_allclose(losses[:5], list(losses_in_pytorch(network, 5)), rtol=1e-4)
    assert 0 < losses[-1] < 0.9 * losses[0]
    assert all(np.isfinite(output).all() for output in step.outputs())


@settings(max_examples=200)
@given(conv=plain_convs | depthwise_convs())
def test_the_phases_of_a_gradient_pair_each_pixel_with_its_own_taps(conv):
    for axis, (size, outputs) in enumerate(
        [(conv.height, conv.out_height), (conv.width, conv.out_width)]
    ):
        stride, dilation, padding = conv.stride[axis], conv.dilation[axis], conv.padding[axis]
        forward = {
            (output * stride + tap * dilation - padding, tap, output)
            for output in range(outputs)
            for tap in range(conv.kernel[axis])
        }
        backward = set()
        for phase in convolution.phases(conv, axis):
            for number, pixel in enumerate(range(phase.first, size, stride)):
                for position, tap in enumerate(phase.taps):
                    output = number + phase.skip + position * phase.dilation - phase.before
                    assert -phase.before <= output < outputs + phase.after
                    backward |= {(pixel, tap, output)} if 0 <= output < outputs else set()
        assert backward == {each for each in forward if 0 <= each[0] < size}


def test_one_wrong_gradient_shows_however_small_and_a_vanishing_one_does_not():
    exact = [np.array(2.0), np.full(1000, 5.0), np.full(4, 0.01), np.full(4, 1e-17)]
    assert accuracy.gradient_error([*exact[:3], np.full(4, 1e-7)], exact) < 1e-6
    for position in range(3):
        wrong = [-y if i == position else y for i, y in enumerate(exact)]
        assert accuracy.gradient_error(wrong, exact) > 1e-2
    assert accuracy.gradient_error(exact[:3], exact) == np.inf


@pytest.mark.parametrize(("own", "limit"), [(1e-6, 1e-3), (2e-3, 6e-3)])
def test_the_limit_follows_pytorch_s_own_error(own, limit):
    assert accuracy.gradient_limits(own).network == pytest.approx(limit)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("factory", "precision"), [(resnet, "float32"), (resnet, "float16"), (words, "float32")]
)
def test_pytorch_passes_its_check_and_changes_its_weights(factory, precision, imported, cpu):
    job = Job(imported(factory), replace(cpu, threads=1), precision, mode="train")
    trainer = torch_engine.load(job)
    error, limit = trainer.check()
    assert (1e-6 if precision == "float16" else 0) < error < limit
    for _ in range(30):
        trainer.run()
    assert min(trainer.phases()) > 0
    assert trainer.check()[0] > (limit if factory is resnet else 1e-3)  # it has moved on


@pytest.mark.slow
def test_an_operator_without_a_gradient_kernel_is_named(imported):
    network = imported(words)
    assert network.signature.training.obstacle.endswith("no gradient kernel for embedding")
    assert len(np.unique(network.sample_inputs()[0])) > 5
    assert imported(grouped).signature.training.obstacle.endswith("conv2d in groups")
    assert imported(overwriting).signature.training.obstacle.endswith("relu in place on a view")


@pytest.mark.slow
def test_an_exported_model_s_batch_norms_train(imported, tmp_path):
    torch.manual_seed(0)
    module, example = resnet()
    torch.export.save(torch.export.export(module.eval(), (example,)), tmp_path / "model.pt2")
    exported, built = imported(tmp_path / "model.pt2"), imported(resnet)
    assert exported.signature.training.obstacle is None
    assert built.error(exported.reference_outputs()) < 1e-6


def test_a_model_with_one_score_is_refused(imported):
    with pytest.raises(InputError, match="two classes or more"):
        imported(one_score)


@pytest.mark.parametrize(
    ("network", "mode", "message"),
    [("resnet-18", "learn", "no mode 'learn'"), (None, "train", "cannot take model.onnx")],
)
def test_a_bad_mode_or_source_is_refused_at_once(network, mode, message, tmp_path):
    (path := tmp_path / "model.onnx").touch()
    with pytest.raises(InputError, match=message):
        Settings.resolve([network or path], {"mode": mode}, silent)


def test_a_training_step_cannot_be_compiled_to_a_model():
    with pytest.raises(InputError, match="run --mode train"):
        tvmbench.compile("resnet-18", mode="train")


@pytest.mark.slow
def test_tune_profile_and_compare_take_a_training_step():
    options = {"mode": "train", "threads": 1}
    (tuned,) = tvmbench.tune(source(small), trials=6, **options)
    assert tuned.trials >= 6
    assert recall({}, silent)[1]["mode"] == "train"
    names = [kernel.name for kernel in tvmbench.profile(source(small), **options).kernels]
    assert {"conv 3x3 9x9 8>16 weights", "batch_norm_gradient"} <= set(names)

    ours, theirs = tvmbench.compare(engines=["tvm", "torch"], repeat=2).results
    for row in (ours, theirs):
        assert (row.status, row.mode) == ("ok", "train")
        assert row.rel_error < 1e-3 and row.forward_ms > 0 and row.backward_ms > 0
    assert ours.schedules["tuned"] > 0
    (half,) = tvmbench.run(dtype="float16").results
    assert (half.status, half.reason) == ("skipped", "TVM trains in float32 alone")


@pytest.mark.release
@pytest.mark.slow
def test_tensorflow_has_pytorch_s_gradients():
    options = {"mode": "train", "threads": 1, "inputs": ["x:2x3x48x48"], "repeat": 1, "warmup": 1}
    (row,) = tvmbench.compare("resnet-18", engines=["tensorflow"], **options).results
    assert (row.status, row.note) == ("ok", None)
    assert row.rel_error < 1e-2 and row.forward_ms > 0
