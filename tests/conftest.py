import os

import pytest
from hypothesis import HealthCheck, settings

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
def cpu():
    return devices.find(min(2, devices.usable_cpus()))
