import os
import shutil

import models
import pytest
import rigs
from hypothesis import HealthCheck, settings

import tvmbench
from tvmbench.accuracy import limits
from tvmbench.devices import allowance, discovery
from tvmbench.devices import cpu as devices
from tvmbench.workers.worker import ENVIRONMENT

os.environ.update(ENVIRONMENT)  # some tests import ONNX Runtime themselves

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("thorough", settings.get_profile("seeded"), max_examples=600)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("TVMBENCH_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def warm_cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("warm")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TVMBENCH_HOME", str(folder))
        for batch, threads in (("1", 1), ("1", None), ("N", None)):
            model = models.small_cnn(folder / "model.onnx", batch)
            tvmbench.export(model, folder / "model.tvmb", target="cpu", threads=threads)
    return folder / "cache"


@pytest.fixture
def warm(warm_cache, home):
    """`small_cnn` is compiled already, in the test's own cache."""
    shutil.copytree(warm_cache, home / "cache")


@pytest.fixture(autouse=True)
def cpu_by_default(monkeypatch):
    """Even beside a GPU."""
    monkeypatch.setattr(discovery, "_GPU_FILES", ())


@pytest.fixture(scope="session")
def cpu():
    return devices.find(min(2, allowance.usable_cpus()))


@pytest.fixture
def lower(tmp_path, cpu):
    """Call it with a model in ONNX's text form. It checks the outputs against ONNX Runtime's."""

    def run(body, inputs="float[2, 8, 9, 11] x", outputs="float[] y", **weights):
        path = models.write(tmp_path / "model.onnx", f"({inputs}) => ({outputs})", body, **weights)
        lowering = models.Lowering(path, cpu)
        assert lowering.error < limits("float32").network
        return lowering

    return run


def pytest_addoption(parser):
    parser.addoption(
        "--targets",
        help="Run the device contract on these targets' real devices, like cuda,vulkan.",
    )
    parser.addoption(
        "--no-skips",
        action="store_true",
        help="Fail where PoCL, lavapipe, lld, NVRTC or a C compiler is missing.",
    )


@pytest.hookimpl(tryfirst=True)  # before `-m` picks among them
def pytest_collection_modifyitems(items):
    for item in items:
        for mark in item.iter_markers("release_with"):
            if any(value in mark.args for value in item.callspec.params.values()):
                item.add_marker("release")


def pytest_generate_tests(metafunc):
    named = metafunc.config.getoption("--targets")
    names = named.split(",") if named else rigs.WITHOUT_A_GPU
    if "any_rig" in metafunc.fixturenames:
        metafunc.parametrize("any_rig", names if named else ["cpu", *names], indirect=True)
    if "gpu_rig" in metafunc.fixturenames:
        metafunc.parametrize("gpu_rig", [name for name in names if name != "cpu"], indirect=True)


@pytest.fixture(scope="session")
def lacking(request):
    """Call it with the reason why a test cannot run here."""
    strict = request.config.getoption("--no-skips") or request.config.getoption("--targets")
    return pytest.fail if strict else pytest.skip


@pytest.fixture(scope="session")
def workshop(tmp_path_factory, lacking):
    with rigs.Workshop(tmp_path_factory.mktemp("standins"), lacking) as made:
        yield made


@pytest.fixture
def use_rig(workshop, monkeypatch):
    """Call it with a rig's name. The processes that the test then starts find that device."""

    def use(name):
        rig = workshop.rig(name)
        for variable, value in rig.environment.items():
            monkeypatch.setenv(variable, value)
        return rig

    return use


@pytest.fixture
def any_rig(request, use_rig):
    return use_rig(request.param)


@pytest.fixture
def gpu_rig(request, use_rig):
    return use_rig(request.param)
