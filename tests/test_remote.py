"""A real tracker and real servers, on loopback."""

import socket
import subprocess
import time
from contextlib import ExitStack

import psutil
import pytest
from models import COMMAND, cli, cli_json, logged, small_cnn

import tvmbench
from tvmbench.progress import Note, TuningStatus
from tvmbench.remote.address import Address
from tvmbench.workers.worker import Worker

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("warm")]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture
def serve():
    def start(*arguments):
        command = [*COMMAND, "serve", *map(str, arguments)]
        process = stack.enter_context(psutil.Popen(command, stdout=subprocess.PIPE, text=True))
        stack.callback(lambda: process.poll() is None and process.kill())
        assert "Ctrl-C" in process.stdout.readline()
        return process

    with ExitStack() as stack:
        yield start


@pytest.fixture
def rpc(serve):
    serve("--port", port := free_port())
    return f"127.0.0.1:{port}/board"


def family(process):
    return [process, *process.children(recursive=True)]


def test_tuning_uses_both_servers_and_outlives_one(serve, rpc, tmp_path, home):
    servers = [serve("--rpc", rpc, "--port", free_port()) for _ in range(2)]
    listening = {
        connection.laddr.ip
        for process in psutil.Process().children(recursive=True)
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    }
    assert listening == {"127.0.0.1"}
    notes, killed = [], []

    def modules(server):
        return {word for process in family(server) for word in process.cmdline()}

    def progress(event):
        notes.extend([event.text] if isinstance(event, Note) else [])
        measuring = [s for s in servers if not killed and "tvmbench.tuning.measure" in modules(s)]
        if isinstance(event, TuningStatus) and len(measuring) == 2:
            victim = next(s for s in servers if "tvmbench.tuning.track" in modules(s))
            killed.extend(family(victim))
            victim.kill()

    path = small_cnn(tmp_path / "model.onnx")
    (tuned,) = tvmbench.tune(path, rpc=rpc, target="cpu", threads=1, trials=80, progress=progress)
    assert killed
    assert any("Lost a server" in note for note in notes)
    assert tuned.trials == 80
    assert {record["status"] for record in logged(home)} == {"ok"}
    _, left = psutil.wait_procs(killed, timeout=10)
    assert not [process for process in left if process.status() != psutil.STATUS_ZOMBIE]

    (row,) = cli_json("run", "--repeat", 2)["results"]  # as the last tune did
    assert (row["status"], row["schedules"]["tuned"]) == ("ok", 3)


def test_a_plan_driven_target_runs_where_only_the_server_has_it(
    serve, rpc, use_rig, tmp_path, monkeypatch
):
    rig, path = use_rig("opencl"), small_cnn(tmp_path / "model.onnx")
    serve("--rpc", rpc, "--port", free_port())
    (tmp_path / "no-drivers").mkdir()
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path / "no-drivers"))
    assert cli("run", path, "--target", "opencl").returncode == 2
    options = ("--target", "opencl", "--rpc", rpc)
    assert cli_json("tune", path, *options, "--trials", 2)["tuned"][0]["trials"] == 2
    ours, other = cli_json("compare", "--engines", "tvm,ort", "--repeat", 2)["results"]
    assert (ours["status"], ours["device"], other["status"]) == ("ok", rig.device.name, "skipped")


def test_a_server_outlives_a_session_that_is_killed(serve, rpc, tmp_path):
    server, path = serve("--rpc", rpc, "--port", free_port()), small_cnn(tmp_path / "model.onnx")
    (listener,) = server.children()[0].children()
    with Worker("link", "tvmbench.remote.link") as link:
        link.hold("Link", Address.parse(rpc))
        (session,) = listener.children()
        session.kill()
    deadline = time.monotonic() + 30
    while (done := cli("run", path, "--rpc", rpc, "--repeat", 1)).returncode:
        assert time.monotonic() < deadline, done.stderr


def test_what_is_missing_is_named_at_once(rpc, tmp_path):
    path, nobody = small_cnn(tmp_path / "model.onnx"), f"127.0.0.1:{free_port()}/board"
    for address, cause in [(rpc, "no server under"), (nobody, "No tracker"), ("board", "Write it")]:
        done = cli("run", path, "--rpc", address)
        assert (done.returncode, cause in done.stderr) == (2, True)
    taken = cli("serve", "--port", Address.parse(rpc).port)
    assert (taken.returncode, "in use" in taken.stderr) == (2, True)
