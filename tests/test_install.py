"""The package as strangers get it: built, and installed away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from models import small_cnn
from packaging.requirements import Requirement

ROOT = Path(__file__).parent.parent
ODD_NAME = "été à la plage"

# Python runs this as each process starts, the workers included.
SPY = """
import os, socket, sys

def spy(event, arguments):
    sends = event in ("socket.connect", "socket.sendto") and arguments[0].family != socket.AF_UNIX
    if sends or event in ("socket.getaddrinfo", "socket.gethostbyname"):
        print(event, arguments, file=open(os.environ["CONTACTS"], "a"), flush=True)
        raise OSError("no network")

sys.addaudithook(spy)
"""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """By way of a source archive, as for an index."""
    folder = tmp_path_factory.mktemp("build")
    private = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build")
    shutil.copytree(ROOT, folder / "source", symlinks=True, ignore=private)
    backend = "from setuptools import build_meta; build_meta.build_{}('..')"
    run(sys.executable, "-c", backend.format("sdist"), cwd=folder / "source")
    shutil.unpack_archive(archive := next(folder.glob("*.tar.gz")), folder, filter="data")
    run(sys.executable, "-c", backend.format("wheel"), cwd=str(archive).removesuffix(".tar.gz"))
    return next(folder.glob("*.whl"))


def first_steps(command, folder, network, engines, **environment):
    """`tune`, `compare` and `report`, with no compiler, network or home of ours to start from."""
    for name in ("work", "user", "spy", "temporary"):
        (folder / name).mkdir(exist_ok=True)
    (folder / "spy/sitecustomize.py").write_text(SPY)
    python_path = os.pathsep.join([str(folder / "spy"), *environment.pop("path", [])])
    places = {"HOME": "user", "TMPDIR": "temporary", "CONTACTS": "contacts"}
    environment |= {name: str(folder / place) for name, place in places.items()}
    options = {
        "cwd": folder / "work",
        "env": {"PATH": "", "PYTHONPATH": python_path, **environment},
    }

    assert "ms after" in run(*command, "tune", network, "--target", "cpu", "--trials", 4, **options)
    rows = json.loads(run(*command, "compare", "--repeat", 4, "--json", *engines, **options))
    run(*command, "report", "-o", "report.html", **options)
    assert "<svg" in (folder / "work/report.html").read_text()
    assert len(run(*command, "networks", **options).splitlines()) == len([*ROOT.glob("networks/*")])
    devices = json.loads(run(*command, "logs", "list", "--json", **options))["devices"]
    assert len(devices) >= len([*ROOT.glob("tuning_logs/*")])

    assert not (folder / "contacts").exists(), (folder / "contacts").read_text()
    assert [*folder.glob("work/*"), *folder.glob("temporary/*")] == [folder / "work/report.html"]
    assert list((folder / "user/.local/share/tvmbench/logs").glob("*.jsonl"))
    return {row["engine"]: row for row in rows["results"]}


@pytest.mark.slow
def test_the_wheel_has_all_that_it_needs_and_is_never_written_to(wheel, tmp_path):
    folder = tmp_path / ODD_NAME
    zipfile.ZipFile(wheel).extractall(installed := folder / "site")
    files = sorted(installed.rglob("*"))
    command = [sys.executable, "-m", "tvmbench"]
    settings = {"path": [str(installed)], "PYTHONDONTWRITEBYTECODE": "1"}
    where = "import tvmbench; print(tvmbench.__file__)"
    assert ODD_NAME in run(sys.executable, "-Bc", where, env={"PYTHONPATH": installed}, cwd=folder)
    model = small_cnn(folder / "un modèle.onnx")
    rows = first_steps(command, folder, model, ["--engines", "tvm,ort"], **settings)
    assert [row["status"] for row in rows.values()] == ["ok", "ok"]
    assert sorted(installed.rglob("*")) == files


@pytest.mark.pitfall("A new xgboost release broke tuning")
@pytest.mark.parametrize("name", ["apache-tvm", "apache-tvm-ffi", "xgboost-cpu", "wgpu"])
def test_fragile_libraries_stay_within_the_tested_versions(name):
    wanted = next(r for r in map(Requirement, metadata.requires("tvmbench")) if r.name == name)
    assert metadata.version(name) in wanted.specifier
    assert "999" not in wanted.specifier


MISSING = {
    "opencl": "run resnet-56 --target opencl",
    "vulkan": "run resnet-56 --target vulkan",
    "metal": "run resnet-56 --target metal",
    "tensorflow": "run keras:Xception",
    "transformers": "run hf:distilbert/distilgpt2",
}


@pytest.mark.slow
@pytest.mark.release
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip_installs_it_into_an_empty_environment(source, wheel, tmp_path):
    """First with no extra, and then with all. From git, it is the last commit that counts."""
    folder = tmp_path / ODD_NAME
    run(sys.executable, "-m", "venv", folder / "venv")
    pip, command = [folder / "venv/bin/python", "-m", "pip"], [folder / "venv/bin/tvmbench"]
    address = wheel.as_uri() if source == "wheel" else f"git+{ROOT.as_uri()}"
    try:
        run(*pip, "install", f"tvmbench @ {address}", cwd=folder)
        rows = first_steps(command, folder, "mobilenet", [])
        for name, row in rows.items():
            is_there = name in ("tvm", "torch", "onnxruntime")
            assert row["status"] == "ok" if is_there else f"[{name}]" in row["reason"], row
        for extra, words in MISSING.items():
            done = subprocess.run([*command, *words.split()], capture_output=True, text=True)
            assert (done.returncode, f"[{extra}]" in done.stderr) == (2, True), done.stderr
        words = ["compile", "resnet-56", "--model", "h100", "-o", "a.tvmb"]
        done = subprocess.run([*command, *words], capture_output=True, text=True, cwd=folder)
        assert done.returncode == 0 or "[cuda]" in done.stderr  # the machine may have a toolkit

        run(*pip, "install", f"tvmbench[all] @ {address}", cwd=folder)
        run(*pip, "check")
        rows = first_steps(command, folder, "mobilenet", [])
        assert [row["status"] for row in rows.values()] == ["ok"] * 7, rows
        run(*command, "doctor", cwd=folder)
        run(*command, *words, cwd=folder)
    finally:
        shutil.rmtree(folder / "venv")  # it takes 9 GB
