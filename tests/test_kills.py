"""`kill -9` at random moments loses nothing that was finished, and leaves nothing behind."""

import json
import os
import random
import shutil
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest
from models import COMMAND, cli, logged, small_cnn

from tvmbench import cache
from tvmbench.logs import store
from tvmbench.logs.record import Record

pytestmark = [pytest.mark.slow, pytest.mark.release_with(20)]


class Victim:
    """One command. `reset` puts back what it starts from, and `finished` reads what it has done."""

    def __init__(self, home, arguments, reset, finished):
        self._home, self._arguments = home, list(map(str, arguments))
        self._reset, self._finished = reset, finished
        self._temporary = home.parent / "temporary"
        self._temporary.mkdir()
        self._environment = {**os.environ, "TMPDIR": str(self._temporary)}
        reset()
        began = time.monotonic()
        self.whole = self._run_to_the_end()
        self._seconds = time.monotonic() - began

    def trials(self, kills):
        """What was finished just before each kill, just after it, and after one more run."""
        lot = random.Random(0)
        for number in range(kills):
            moment = self._seconds * (number + lot.random()) / kills
            while not (states := self._kill_at(moment)):
                moment *= 0.9
            yield *states, self._run_to_the_end()

    def _kill_at(self, moment):
        """None if the command ended first."""
        self._reset()
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([*COMMAND, *self._arguments], env=self._environment, **quiet) as run:
            time.sleep(moment)
            run.send_signal(signal.SIGSTOP)
            before = self._finished()
            run.kill()
        deadline = time.monotonic() + 20
        while survivors := list(self._survivors()):
            assert time.monotonic() < deadline, survivors
            time.sleep(0.05)
        assert not list(self._temporary.iterdir())
        for draft in self._home.parent.rglob(".draft-*"):
            os.utime(draft, (0, 0))  # one that is under a second old may be a living process's
        return (before, self._finished()) if run.returncode else None

    def _survivors(self):
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if str(self._temporary) in process.environ().get("TMPDIR", ""):
                    yield process.cmdline()

    def _run_to_the_end(self):
        command = [*COMMAND, *self._arguments]
        done = subprocess.run(command, env=self._environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert not [*self._home.parent.rglob(".draft-*"), *self._temporary.iterdir()]
        return self._finished()


def records(home):
    return {json.dumps(record, sort_keys=True) for record in logged(home)}


@pytest.fixture
def large_log(tmp_path):
    """Many trials of each kernel, so that the command spends its time on them."""
    lines = min((cache.SHIPPED / "tuning_logs").glob("*.jsonl")).read_text().splitlines()[:300]
    trials = [
        record.model_copy(update={"chosen": False, "score_ms": 99.0 - number})
        for record in map(Record.model_validate_json, lines)
        for number in range(60)
    ]
    (tmp_path / "large.jsonl").write_bytes(store.serialise(trials))
    return tmp_path / "large.jsonl"


@pytest.mark.parametrize("kills", [1, 20])
def test_tune(kills, tmp_path, home):
    def reset():
        shutil.rmtree(home, ignore_errors=True)

    command = "tune", small_cnn(tmp_path / "model.onnx"), "--target", "cpu", "--trials", 24
    victim = Victim(home, command, reset, lambda: records(home))
    for before, after, resumed in victim.trials(kills):
        assert before <= after <= resumed
        assert len(resumed - after) == len(victim.whole) == 24 + 3


@pytest.mark.parametrize("kills", [20])
def test_suite(kills, tmp_path, home):
    small_cnn(tmp_path / "net.onnx", batch="N")
    suite, out = tmp_path / "suite.toml", tmp_path / "out"
    suite.write_text(
        'networks = "net.onnx"\nengines = ["tvm", "ort"]\nbatches = [1, 2]\n'
        'targets = "cpu"\nrepeat = 3'
    )

    def reset():
        for folder in (home, out):
            shutil.rmtree(folder, ignore_errors=True)

    def rows():
        with suppress(FileNotFoundError):
            return json.loads((out / "result.json").read_text())["results"]
        return []

    victim = Victim(home, ("suite", suite, "--out", out), reset, rows)
    for before, after, resumed in victim.trials(kills):
        assert before == after == resumed[: len(after)]
        assert [row["status"] for row in resumed] == ["ok"] * 4


@pytest.mark.parametrize("kills", [20])
def test_logs_import(kills, large_log, home):
    earlier = large_log.with_name("earlier.jsonl")
    earlier.write_text("".join(large_log.read_text().splitlines(keepends=True)[:50]))

    def reset():
        shutil.rmtree(home, ignore_errors=True)
        (home / "logs").mkdir(parents=True)
        shutil.copy(earlier, home / "logs")

    victim = Victim(home, ("logs", "import", large_log), reset, lambda: records(home))
    for before, after, resumed in victim.trials(kills):
        assert len(before) >= 50
        assert before <= after <= resumed == victim.whole


@pytest.mark.parametrize("kills", [1, 20])
def test_logs_prune(kills, large_log, home):
    lines = large_log.read_text().splitlines(keepends=True)

    def reset():
        shutil.rmtree(home, ignore_errors=True)
        (home / "logs").mkdir(parents=True)
        for number in range(100):
            (home / f"logs/{number}.jsonl").write_text("".join(lines[number::100]))

    victim = Victim(home, ("logs", "prune"), reset, lambda: records(home))
    assert 0 < len(victim.whole) < len(lines) / 10
    for _, after, resumed in victim.trials(kills):
        assert after >= resumed == victim.whole
    assert cli("logs", "list").returncode == 0
