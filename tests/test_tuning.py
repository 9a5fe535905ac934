"""Real tuning runs on a small model: wrong kernels, crashes and interruptions."""

import json
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import pytest
from models import COMMAND, cli, cli_json, logged, small_cnn

import tvmbench
from tvmbench.compiler.compiler import Compiler
from tvmbench.errors import WorkerError
from tvmbench.frontends import importer, origin
from tvmbench.frontends.network import Shapes
from tvmbench.kernels import binary, catalog
from tvmbench.kernels.build import build
from tvmbench.logs import store
from tvmbench.logs.history import History
from tvmbench.logs.record import describe, timed
from tvmbench.progress import Note, silent
from tvmbench.tuning import trials
from tvmbench.tuning.task import make_tasks
from tvmbench.tuning.trials import Lab

pytestmark = pytest.mark.slow


@pytest.fixture
def path(tmp_path, warm):
    return small_cnn(tmp_path / "model.onnx")


@pytest.fixture
def compiler(cpu):
    with Compiler(cpu, silent) as made:
        yield made


@pytest.fixture
def task(path, compiler, cpu):
    """That of the model's second convolution."""
    lowered = compiler.lower(importer.load(origin.resolve(path), Shapes(), silent))
    kernels = lowered.program.kernels
    starts = {kernel.work: catalog.ranked(kernel.work, cpu)[0] for kernel in kernels}
    return next(t for t in make_tasks(kernels, starts, cpu, History()) if t.kernel.tail.residual)


def plant(kernel, schedule, cpu, fault):
    """Put faulty code in the cache, under the name of the real kernel."""

    def emit(self, code, kernel, cpu):
        match fault:
            case "idle":  # faster than any right kernel
                code.output.store(0, code.constant(1, 1))
            case "off":
                type(schedule).emit(self, code, kernel, cpu)
                code.output.store(5, code.output.load(5, 1) + code.constant(1, 1))
            case "slow":
                for _ in code.loop(300):
                    type(schedule).emit(self, code, kernel, cpu)
            case "crash":
                code.output.store(1 << 44, code.constant(1, 1))
            case "hang":
                for _ in code.loop(1 << 30):
                    for _ in code.loop(1 << 30):
                        type(schedule).emit(self, code, kernel, cpu)

    faulty = type("Faulty", (type(schedule),), {"emit": emit})(**schedule.knobs)
    built = build(kernel, faulty, cpu)
    symbol = binary.symbol_of(kernel, schedule, cpu)
    code = built.code.replace(built.symbol.encode(), symbol.encode())
    binary.save(replace(built, symbol=symbol, code=code))


@pytest.mark.pitfall("Outputs were wrong after tuning")
def test_run_and_the_tuner_refuse_a_wrong_kernel(path, task, cpu, home):
    plant(task.kernel, task.start, cpu, "off")
    threads = ("--threads", cpu.threads)

    done = cli("run", path, *threads, "--json")
    (row,) = json.loads(done.stdout)["results"]
    assert (done.returncode, row["status"], row["samples_ms"]) == (1, "wrong", [])
    with pytest.raises(tvmbench.WrongOutputError):
        tvmbench.compile(path, threads=cpu.threads)

    (tuned,) = cli_json("tune", path, *threads, "--trials", 6)["tuned"]
    assert tuned["before_ms"] is None
    planted = [r for r in logged(home) if r["tail"]["residual"] and r["knobs"] == task.start.knobs]
    assert [(r["status"], r["chosen"]) for r in planted] == [("wrong", False)]
    (row,) = cli_json("run", path, *threads, "--repeat", 2)["results"]
    assert (row["status"], row["schedules"]["tuned"]) == ("ok", 3)


@pytest.mark.pitfall("Tuning hung, or one task crashed the whole run")
def test_a_fast_wrong_candidate_and_a_crash_each_cost_one_trial(task, compiler, cpu, home):
    schedules = task.space[:4]
    plant(task.kernel, schedules[1], cpu, "idle")
    plant(task.kernel, schedules[2], cpu, "crash")
    with Lab(compiler, store.Writer(store.own_folder())) as lab:
        lab.run(task, *lab.build([(task, schedules)]))
    status = {tuple(r["knobs"].values()): r["status"] for r in logged(home)}
    assert [status[tuple(s.knobs.values())] for s in schedules] == ["ok", "wrong", "failed", "ok"]
    assert task.best in (schedules[0], schedules[3])


@pytest.mark.pitfall("Tuning hung, or one task crashed the whole run")
def test_a_hang_costs_one_trial(task, compiler, cpu, home, monkeypatch):
    hanging, healthy = task.space[:2]
    plant(task.kernel, hanging, cpu, "hang")
    with Lab(compiler, store.Writer(store.own_folder())) as lab:
        with monkeypatch.context() as impatient:
            impatient.setattr(trials, "_PATIENCE", 0.5)
            impatient.setattr(trials, "_MOST_COMPILES", 0)
            lab.run(task, *lab.build([(task, [hanging])]))
        lab.run(task, *lab.build([(task, [healthy])]))
    first, second = logged(home)
    assert ("no answer" in first["reason"], second["status"]) == (True, "ok")


@pytest.mark.pitfall("Tuning ended quietly with no valid schedule")
def test_a_search_in_which_nothing_works_says_so(path, monkeypatch):
    def build(lab, plan):
        return [dict.fromkeys(schedules, WorkerError("out of luck")) for _, schedules in plan]

    monkeypatch.setattr(Lab, "build", build)
    events = []
    (tuned,) = tvmbench.tune(path, trials=5, progress=events.append)
    assert Note("All candidates were refused, most often as failed: out of luck") in events
    assert tuned.after_ms == tuned.before_ms


def test_two_tuners_share_a_store_while_it_is_pruned(path, home):
    with ThreadPoolExecutor() as threads:
        tuners = [threads.submit(cli_json, "tune", path, "--trials", 24) for _ in range(2)]
        dropped = 0
        while not all(tuner.done() for tuner in tuners):
            dropped += tvmbench.prune_logs().dropped
            time.sleep(0.2)
    assert [tuner.result()["tuned"][0]["trials"] for tuner in tuners] == [24, 24]
    assert dropped > 0
    assert dropped + len(logged(home)) == 2 * (24 + 3)  # the trials, and the races' winners
    assert tvmbench.compile(path).schedules["tuned"] == 3


@pytest.mark.pitfall("The tuned network was slower than the untuned one")
def test_the_race_keeps_the_start_when_the_search_is_misled(path, task, cpu, home):
    """A log claims a tiny time for a schedule that is really hundreds of times slower."""
    liar = task.space[1]
    plant(task.kernel, liar, cpu, "slow")
    claim = timed(describe(task.kernel, liar, cpu), [1e-6], 1e-6, checked=True)
    current = timed(describe(task.kernel, task.start, cpu), [1.0], 1.0, checked=True, chosen=True)
    store.Writer(store.own_folder()).write([claim, current])

    (tuned,) = tvmbench.tune(path, threads=cpu.threads, trials=1)
    assert tuned.after_ms <= tuned.before_ms
    chosen = [r["knobs"] for r in logged(home) if r["chosen"] and r["tail"]["residual"]]
    assert len(chosen) == 2
    assert liar.knobs not in chosen


@pytest.mark.release_with(signal.SIGKILL)
@pytest.mark.pitfall("Tuning took 17 hours for 14 tasks")
@pytest.mark.parametrize(("stop", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_interrupted_run_is_continued(path, home, stop, code):
    command = [*COMMAND, "tune", str(path), "--target", "cpu", "--time", "10m"]
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job ignores it
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heed) as tuning:
        while len(seen := logged(home)) < 10 and tuning.poll() is None:
            time.sleep(0.1)
        tuning.send_signal(stop)
        assert "Traceback" not in tuning.stderr.read()
    assert tuning.returncode == code
    kept = logged(home)
    assert len(seen) >= 10
    assert kept[: len(seen)] == seen

    assert cli_json("tune", path, "--trials", 10)["tuned"][0]["trials"] == 10
    tried = [
        str((r["workload"], r["template"], r["knobs"])) for r in logged(home) if not r["chosen"]
    ]
    assert len(set(tried)) == len(tried) == len(kept) + 10
