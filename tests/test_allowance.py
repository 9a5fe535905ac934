"""Threads and pinning under `taskset` and CPU quotas."""

import os
from functools import partial

import psutil
import pytest
from models import cli_json, small_cnn

from tvmbench.devices import allowance, cpu
from tvmbench.errors import InputError
from tvmbench.workers.worker import Worker

V1 = "4:memory:/a\n3:cpu,cpuacct:/docker/1f\n0::/\n"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Four cores with two threads each, of which CPU n and n + 4 share one."""

    def make(affinity=range(8), memberships="0::/\n", **quotas):
        files = {f"sys/fs/cgroup/{name}": text for name, text in quotas.items()}
        for n in range(8):
            files[f"sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list"] = str(n % 4)
        for name, text in {**files, "proc/self/cgroup": memberships}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        monkeypatch.setattr(allowance, "_ROOT", tmp_path)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(affinity))

    return make


@pytest.mark.parametrize(
    ("given", "default", "most"),
    [
        ({}, 4, 8),
        ({"affinity": [1, 5, 2, 6]}, 2, 4),
        ({"cpu.max": "max 100000\n"}, 4, 8),
        ({"cpu.max": "250000 100000\n"}, 2, 2),
        ({"cpu.max": "10000 100000\n"}, 1, 1),
        ({"cpu.max": "600000 100000\n", "affinity": [0, 4, 1]}, 2, 3),
        ({"memberships": "0::/a/b:c\n", "a/cpu.max": "3 1", "a/b:c/cpu.max": "max 1"}, 3, 3),
        ({"memberships": V1, "cpu/cpu.cfs_quota_us": "6\n", "cpu/cpu.cfs_period_us": "1\n"}, 4, 6),
        ({"memberships": V1, "cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "1\n"}, 4, 8),
    ],
)
def test_the_threads_follow_what_we_were_given(machine, given, default, most):
    machine(**given)
    assert (cpu.find(None).threads, cpu.find(most).threads) == (default, most)
    with pytest.raises(InputError, match=f"may use {most} CPUs"):
        cpu.find(most + 1)


@pytest.mark.pitfall("Two instances pinned themselves to the same cores")
@pytest.mark.slow
def test_tvms_threads_stay_on_the_cpus_given():
    """Left alone, TVM pins them to the machine's first CPUs."""
    last = {max(os.sched_getaffinity(0))}
    with Worker("test", "builtins") as worker:
        worker.call("exec", f"import os; os.sched_setaffinity(0, {last})")
        worker.call("exec", "from tvmbench.runtime import native; native.use_threads(1)")
        threads = psutil.Process(worker.call("eval", "__import__('os').getpid()")).threads()
        assert [os.sched_getaffinity(thread.id) for thread in threads] == [last] * len(threads)


@pytest.mark.usefixtures("warm")
@pytest.mark.slow
def test_the_last_tune_is_repeated_on_the_cpus_that_there_are(tmp_path):
    cli_json("tune", small_cnn(tmp_path / "model.onnx"), "--trials", 1)
    taskset = partial(os.sched_setaffinity, 0, {max(os.sched_getaffinity(0))})
    result = cli_json("run", "--repeat", 1, preexec_fn=taskset)
    assert (result["machine"]["cpus"], result["results"][0]["threads"]) == (1, 1)
