"""The native Keras models of the built-in networks, and TensorFlow on its own sources."""

from pathlib import Path

import numpy as np
import pytest
import torch

import tvmbench
from tvmbench.accuracy import relative_error
from tvmbench.engines.engine import Job
from tvmbench.frontends import origin, torch_sources
from tvmbench.frontends.network import Network, Signature, TensorSpec

pytestmark = pytest.mark.slow


def native_model(name, shape, cpu):
    from tvmbench.engines import keras_models  # the quick tier does without TensorFlow's import

    signature = Signature(inputs=(TensorSpec("input", shape, "float32"),), outputs=(), batch=1)
    network = Network(name, Path(), signature, origin.resolve(name))
    return keras_models.native_model(Job(network, cpu, "float32"))


@pytest.mark.parametrize("name", ["resnet-50", "resnet-56", "mobilenet_v2"])
def test_a_native_model_computes_what_ours_does(name, cpu):
    x = np.random.default_rng(0).standard_normal((1, 3, 64, 32), np.float32)
    native = native_model(name, x.shape, cpu)
    module = torch_sources.open_source(origin.resolve(name)).module
    expected = module(torch.from_numpy(x)).numpy()
    assert relative_error([native.model(native.image(x)).numpy()], [expected]) < 1e-4
    assert native.note is None
    for key, parameter in module.named_parameters():
        ours = parameter.movedim((1, 0), (-2, -1)) if parameter.ndim > 1 else parameter
        np.testing.assert_array_equal(native.ours(key, native.variables[key].numpy()), ours)


def test_a_model_that_differs_is_marked(cpu):
    """At this size the MobileNets' padding is no longer a mirror image of ours."""
    native = native_model("mobilenet", (1, 3, 40, 40), cpu)
    assert "weights of its own" in native.note
    assert not native.variables


def test_tensorflow_runs_its_own_sources(tmp_path):
    import keras

    image, gain = keras.Input((6, 6, 3), name="image"), keras.Input((4,), name="gain")
    features = keras.layers.GlobalAveragePooling2D()(keras.layers.Conv2D(4, 3)(image))
    keras.Model([image, gain], [features * gain, features]).save(path := tmp_path / "m.keras")
    options = {"engines": ["tf", "xla", "torch"], "outputs": ["output_1"], "repeat": 2}
    rows = tvmbench.compare(path, end_to_end=True, **options).results
    assert [row.status for row in rows] == ["ok", "ok", "skipped"], rows
    assert max(row.rel_error for row in rows[:2]) < 1e-5
