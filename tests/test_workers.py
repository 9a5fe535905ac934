import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from tvmbench.errors import InputError, WorkerError
from tvmbench.workers.pool import Pool
from tvmbench.workers.worker import Worker


def test_a_worker_outlives_an_exception():
    with Worker("test", "math") as worker:
        with pytest.raises(WorkerError, match="ValueError"):
            worker.call("sqrt", -1)
        assert worker.call("sqrt", 4) == 2


def test_our_own_errors_keep_their_type():
    with Worker("test", "tvmbench.frontends.origin") as worker:
        assert worker.call("resolve", "resnet50").name == "resnet-50"
        with pytest.raises(InputError, match="resnet-50"):
            worker.call("resolve", "resnet-51")


def test_a_hang_ends_at_the_deadline():
    with Worker("test", "time") as worker:
        with pytest.raises(WorkerError, match="no answer"):
            worker.call("sleep", 600, timeout=0.5)
        assert not worker.alive


def test_a_crash_is_named():
    with Worker("test", "signal") as worker, pytest.raises(WorkerError, match="Segmentation"):
        worker.call("raise_signal", signal.SIGSEGV)


def test_a_pool_replaces_the_dead():
    with Pool("test", "signal", 1) as pool:
        calls = [(signal.SIGSEGV,), (signal.SIGCHLD,)]
        crashed, survived = pool.map("raise_signal", calls, timeout=60)
    assert isinstance(crashed, WorkerError)
    assert survived is None


def test_telemetry_is_off_whatever_the_caller_set(monkeypatch):
    switches = ("ORT_DISABLE_TELEMETRY", "OPENVINO_TELEMETRY_OPTOUT")
    for switch in switches:
        monkeypatch.setenv(switch, "0")
    with Worker("test", "os") as worker:
        assert [worker.call("getenv", switch) for switch in switches] == ["1", "1"]


def are_gone(processes):
    deadline = time.monotonic() + 10
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE:
                if time.monotonic() > deadline:
                    return False
                time.sleep(0.01)
    return True


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


LITTER = "import os, tempfile; tempfile.mkdtemp(); os.spawnlp(os.P_NOWAIT, 'sleep', 'sleep', '60')"


@pytest.mark.parametrize("crashes", [False, True])
def test_a_worker_leaves_no_process_or_file(temporary, crashes):
    with Worker("test", "builtins") as worker:
        worker.call("exec", LITTER)
        family = psutil.Process(worker.call("eval", "__import__('os').getpid()")).children()
        assert len(family) == len(list(temporary.glob("*/tmp*"))) == 1
        if crashes:
            with pytest.raises(WorkerError, match="Aborted"):
                worker.call("exec", "import os; os.abort()")
    assert are_gone(family)
    assert not list(temporary.iterdir())


@pytest.mark.parametrize("whole_family", [False, True])
def test_a_hung_worker_goes_with_its_parent(temporary, whole_family):
    """It hangs in a library that holds Python's lock."""
    hang = f"{LITTER}; import ctypes; open('hung', 'w'); ctypes.PyDLL(None).pause()"
    script = f"from {Worker.__module__} import *; Worker('', 'builtins').call('exec', {hang!r})"
    with psutil.Popen([sys.executable, "-c", script], cwd=temporary.parent) as parent:
        while not (temporary.parent / "hung").exists():
            assert parent.poll() is None
            time.sleep(0.01)
        family = parent.children(recursive=True)
        for process in [*family * whole_family, parent]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    assert are_gone(family)
    if whole_family:  # then the next worker tidies up
        os.utime(next(temporary.iterdir()), (0, 0))
        with Worker("test", "os") as worker:
            worker.call("getpid")
    assert not list(temporary.iterdir())


def test_a_worker_ends_although_its_parent_has_forked():
    with Worker("test", "os") as worker:
        stdin = worker._process.stdin.fileno()
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[stdin]):
            worker.kill()
        assert not worker.alive


def test_a_full_disk_is_not_the_fault_of_the_work():
    with Worker("test", "builtins") as worker, pytest.raises(OSError, match="No space"):
        worker.call("exec", "open('/dev/full', 'wb', buffering=0).write(b'1')")


@pytest.mark.slow
@pytest.mark.pitfall("TVM and a framework crashed each other on import")
def test_tvms_workers_load_no_framework():
    loaded = "__import__('tvmbench.kernels.cpu.build') and dict(__import__('sys').modules)"
    with Worker("test", "builtins") as worker:
        names = worker.call("eval", f"[name for name, module in ({loaded}).items() if module]")
    assert {"tvm", "torch", "tensorflow"}.intersection(names) == {"tvm"}
