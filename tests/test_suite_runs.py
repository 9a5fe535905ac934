"""Running suites: first with a stand-in for `compare`, and then for real."""

import csv
import errno
import json
import subprocess
import time
from types import SimpleNamespace

import pytest
from models import COMMAND, cli, cli_json, small_cnn

from tvmbench import InputError, api, bench_api, run_suite
from tvmbench.bench.result import Machine, Result, Row
from tvmbench.errors import WorkerError
from tvmbench.suites import folder, plan

BATCHES = 'networks = "fcn5"\nengines = ["tvm", "torch"]\nbatches = [1, 2, 3]\nthreads = 1\n'


class Bench:
    """Its rows' times count the calls, so a row shows when it was measured."""

    def __init__(self, folder):
        self.folder, self.out = folder, folder / "out"
        self.calls, self.tunings, self.raises, self.broken = [], [], {}, ()

    def compare(self, networks, *, engines, batch, threads, **options):
        self.calls.append({"engines": engines, "batch": batch, **options})
        for name in engines:
            if error := self.raises.get((name, batch)):
                raise error
        common = {
            "network": "any",
            "batch": batch or 1,
            "threads": threads or 1,
            "input_shapes": {},
        }
        timed = {"median_ms": len(self.calls), "throughput": 1}
        failed = {"status": "failed", "reason": "it crashed"}
        rows = [Row(engine=e, **common, **(failed if e in self.broken else timed)) for e in engines]
        return Result(machine=Machine.describe(plan.host()), results=rows)

    def tune(self, networks, *, seconds, batch, **options):
        self.tunings.append((batch, seconds))
        log = self.folder / f"tuned-{batch}.jsonl"
        log.touch()
        return [SimpleNamespace(log=log, trials=1, seconds=seconds)]

    def run(self, text=None, name="suite.toml", **options):
        if text:
            (self.folder / name).write_text(text)
        return run_suite(self.folder / name, **{"out": self.out, **options})


@pytest.fixture
def bench(tmp_path, monkeypatch):
    made = Bench(tmp_path)
    monkeypatch.setattr(bench_api, "compare", made.compare)
    monkeypatch.setattr(api, "tune", made.tune)
    return made


def times(result):
    return [row.median_ms for row in result.results]


def table(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_a_run_resumes_after_a_torn_line(bench):
    bench.raises = {("tvm", 3): KeyboardInterrupt()}
    with pytest.raises(KeyboardInterrupt):
        bench.run(BATCHES)
    assert len(table(bench.out / "result.csv")) == 4
    assert not json.loads((bench.out / "result.json").read_text())["complete"]
    journal = bench.out / "journal.jsonl"
    journal.write_bytes(journal.read_bytes()[:-20])
    bench.raises = {}
    assert times(bench.run()) == times(bench.run()) == [1, 1, 4, 4, 5, 5]
    assert "batch 3, threads 1, torch: ok, 5 ms" in (bench.out / "suite.log").read_text()


def test_a_journal_that_an_editor_saved_loses_nothing(bench):
    bench.run(BATCHES)
    journal = bench.out / "journal.jsonl"
    first, _, third = journal.read_text().splitlines()
    journal.write_text(f"{first}\n\n{third}", "utf-8-sig", newline="\r\n")
    assert times(bench.run()) == times(bench.run()) == [1, 1, 4, 4, 3, 3]


def test_another_programs_journal_is_not_cut(bench):
    bench.out.mkdir()
    (bench.out / "journal.jsonl").write_text('{"dear": "diary"}')
    with pytest.raises(InputError, match="Line 1"):
        bench.run(BATCHES)
    assert (bench.out / "journal.jsonl").read_text() == '{"dear": "diary"}'


def test_a_row_is_in_the_journal_before_the_log_can_fill_the_disk(bench, monkeypatch):
    def log(self, text):
        if ": ok" in text:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(folder.Folder, "log", log)
        bench.run(BATCHES)
    assert times(bench.run()) == [1, 1, 2, 2, 3, 3]


def test_a_run_that_was_killed_before_its_first_result_leaves_nothing(bench, tmp_path):
    (first := folder.usual(tmp_path / "suite.toml")).mkdir(parents=True)
    (first / ".draft-1-result.json").touch()
    assert bench.run(BATCHES, out=None).path.parent == first
    assert not list(first.glob(".*"))


def test_a_tuning_that_was_pruned_away_is_repeated_where_no_other_log_is_read(bench, tmp_path):
    bench.broken = ["tvm"]
    bench.run(f"{BATCHES}tune_seconds = 7\nno_logs = true")
    (tmp_path / "tuned-2.jsonl").unlink()
    bench.run()
    assert [batch for batch, _ in bench.tunings] == [1, 2, 3, 2]


def test_only_what_failed_or_changed_is_run_again(bench):
    bench.broken = ["tvm"]
    assert times(bench.run(BATCHES)) == [None, 1, None, 2, None, 3]
    bench.broken = []
    assert times(bench.run()) == [4, 1, 5, 2, 6, 3]
    assert times(bench.run(BATCHES.replace("1, 2, 3", "9, 1"))) == [7, 7, 4, 1]
    assert times(bench.run(BATCHES)) == [4, 1, 5, 2, 6, 3]
    assert times(bench.run(repeat=5)) == [8, 8, 9, 9, 10, 10]


def test_a_changed_model_is_measured_again(bench, tmp_path):
    (tmp_path / "a.onnx").write_text("old")
    assert times(bench.run('networks = "a.onnx"\nengines = "tvm"')) == times(bench.run()) == [1]
    (tmp_path / "a.onnx").write_text("newer")
    assert times(bench.run()) == [2]


def test_without_out_only_an_unfinished_run_is_resumed(bench, home):
    bench.raises = {("tvm", 2): KeyboardInterrupt()}
    with pytest.raises(KeyboardInterrupt):
        bench.run(BATCHES, out=None)
    bench.raises = {}
    first, second = bench.run(out=None), bench.run(out=None)
    assert (times(first)[::2], times(second)[::2]) == ([1, 3, 4], [5, 6, 7])
    assert sorted(home.glob("results/*/result.json")) == [first.path, second.path]


def test_a_failure_stays_in_its_row(bench):
    bench.raises = {("tvm", 1): WorkerError("no kernel"), ("torch", 2): KeyError("bug")}
    rows = bench.run(BATCHES).results
    assert [row.status for row in rows] == ["failed", "ok", "failed", "failed", "ok", "ok"]
    assert (rows[0].reason, rows[3].reason) == ("no kernel", "KeyError('bug')")
    assert "Traceback" in (bench.out / "suite.log").read_text()


def test_more_threads_than_cores_are_skipped(bench):
    rows = bench.run(
        'networks = "fcn5"\nengines = "tvm"\nthreads = [99999, 1]\nstreams = [99999, 1]'
    ).results
    assert [row.status for row in rows] == ["skipped", "skipped", "skipped", "ok"]
    assert "Cannot run 99999 threads" in rows[1].reason and "share cores" in rows[2].reason


def test_a_report_reads_the_folder(bench):
    bench.run("tools: torch,caffe\n{\nfc; fcn5; -1; 1; 8; 2; 60000; 0.05\n}", "a.config")
    done = cli("report", "--format", "csv", bench.out)
    rows = [(row["engine"], row["status"]) for row in csv.DictReader(done.stdout.splitlines())]
    assert (rows, done.returncode) == ([("torch", "ok"), ("caffe", "skipped")], 0), done.stderr


def test_tuning_comes_first_and_once(bench):
    text = f"{BATCHES}tune_seconds = 7\nno_logs = true\n[[matrix]]\n[[matrix]]\nrepeat = 2"
    bench.broken = ["tvm"]
    bench.run(text)
    bench.run()
    assert bench.tunings == [(1, 7), (2, 7), (3, 7)]
    assert [call["repeat"] for call in bench.calls[:6]] == [None] * 3 + [2] * 3
    assert all(call["logs"][0].name == f"tuned-{call['batch']}.jsonl" for call in bench.calls)


def test_dlbench_gets_its_own_columns(bench):
    line = "cnn; alexnet; -1; 1; 128; 2; 50000; 0.01\n"
    text = f"tools: torch,cntk\n{{\n{line}{line}rnn; lstm; 0,1; 2; 64; 40; -1; 0.1\n}}"
    bench.run(text, "a.config")
    assert (bench.out / "result.csv").read_text().splitlines() == [
        "net_name,tool,device_id,thread_or_gpu_count,batch_size,epoch_size,num_epoch,"
        "learning_rate,seconds_per_batch",
        "alexnet,torch,-1,1,128,50000,2,0.01,0.001",
        "alexnet,cntk,-1,1,128,50000,2,0.01,",
        "alexnet,torch,-1,1,128,50000,2,0.01,0.002",
        "alexnet,cntk,-1,1,128,50000,2,0.01,",
        'lstm,torch,"0,1",2,64,-1,40,0.1,',
        'lstm,cntk,"0,1",2,64,-1,40,0.1,',
    ]
    assert [(call["engines"], call["mode"]) for call in bench.calls] == [(["torch"], "train")] * 2
    assert "CNTK is retired" in table(bench.out / "details.csv")[1]["reason"]


def test_names_stay_text_and_name_no_file(bench, tmp_path):
    names = ["=1+1", '@a,\n"b', "../../up"]
    models = [{"model": name, "input_layers": ["x"], "input_shapes": [[1]]} for name in names]
    bench.run(json.dumps(models), "config.json", engines=["tvm"])
    saved = [row["network"] for row in table(bench.out / "result.csv")]
    assert saved == ["'=1+1", "'@a, \"b", "../../up"]
    files = {path.name for path in tmp_path.rglob("*") if path.is_file()}
    assert files == {"config.json", "journal.jsonl", "result.csv", "result.json", "suite.log"}


def test_a_folder_that_is_not_ours_is_left_alone(bench, tmp_path):
    bench.out.mkdir()
    theirs = bench.out / "result.csv"
    theirs.write_text("theirs")
    with pytest.raises(InputError, match="no suite's"):
        bench.run(BATCHES)
    outside = theirs.rename(tmp_path / "outside")
    (bench.out / "suite.log").symlink_to(outside)
    with pytest.raises(InputError, match="Cannot write"):
        bench.run()
    assert (outside.read_text(), bench.calls) == ("theirs", [])


def test_a_folder_serves_one_run_and_one_machine(bench):
    other = Machine.describe(plan.host()).model_copy(update={"cpu": "Z80"})
    with folder.opened(bench.out, other) as opened:
        opened.add(folder.Entry(key="any", machine=other))
        with pytest.raises(InputError, match="Another suite is running"):
            bench.run(BATCHES)
    with pytest.raises(InputError, match="another machine: Z80"):
        bench.run()


@pytest.mark.usefixtures("warm")
@pytest.mark.slow
def test_a_killed_command_resumes(tmp_path):
    small_cnn(tmp_path / "net.onnx", batch="N")
    suite, out = tmp_path / "suite.toml", tmp_path / "out"
    suite.write_text('networks = "net.onnx"\nengines = "ort"\nbatches = [1, 2, 3]\nrepeat = 3')
    with subprocess.Popen([*COMMAND, "suite", suite, "--out", out]) as process:
        saved = []
        while not saved and process.poll() is None:
            time.sleep(0.02)
            if (out / "result.json").exists():
                saved = json.loads((out / "result.json").read_text())["results"]
        process.kill()
    assert 0 < len(saved) < 3
    result = cli_json("suite", suite, "--out", out)
    assert result == json.loads((out / "result.json").read_text())
    assert result["results"][: len(saved)] == saved
    rows = [(row["batch"], row["status"]) for row in table(out / "result.csv")]
    assert rows == [("1", "ok"), ("2", "ok"), ("3", "ok")]


@pytest.mark.usefixtures("warm")
@pytest.mark.slow
def test_mnns_folder_runs_past_a_broken_model(tmp_path):
    (tmp_path / "onnx").mkdir()
    (tmp_path / "onnx" / "broken.onnx").write_text("not a model")
    small_cnn(tmp_path / "onnx" / "net.onnx", batch="N")
    inputs = {"input_layers": ["x"], "input_shapes": [[2, 3, 20, 24]], "output_layers": ["d"]}
    models = [{"model": name, **inputs} for name in ("broken", "net")]
    (tmp_path / "config.json").write_text(json.dumps(models))
    done = cli("suite", tmp_path, "--engines", "tvm,mnn", "--repeat", "2", "--json")
    rows = json.loads(done.stdout)["results"]
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert [row["status"] for row in rows] == ["failed", "failed", "ok", "ok"]
    assert (rows[3]["network"], rows[3]["batch"], len(rows[3]["samples_ms"])) == ("net", 2, 2)
    assert rows[3]["tvm_speedup"]["value"] > 0


@pytest.mark.slow
def test_a_missing_gpu_is_skipped_and_a_compiled_file_needs_leave(tmp_path):
    api.export(small_cnn(tmp_path / "net.onnx"), tmp_path / "net.tvmb", threads=1)
    suite = tmp_path / "suite.toml"
    blocks = '[[matrix]]\ntargets = "metal"\ndevice = 99\n[[matrix]]'
    suite.write_text(f'networks = "net.tvmb"\nengines = "tvm"\nrepeat = 2\n{blocks}')
    refused = cli("suite", suite)
    assert refused.returncode == 2 and "line 1: networks: net.tvmb can run code" in refused.stderr
    rows = run_suite(suite, allow_code=True).results
    assert [(row.target, row.status) for row in rows] == [("metal", "skipped"), ("cpu", "ok")]


@pytest.mark.usefixtures("warm")
@pytest.mark.slow
def test_tuned_schedules_reach_the_row(tmp_path, monkeypatch):
    tune = api.tune  # a count of trials, unlike a time, does not depend on the machine's load
    monkeypatch.setattr(api, "tune", lambda *given, seconds, **rest: tune(*given, trials=6, **rest))
    small_cnn(tmp_path / "net.onnx")
    suite = tmp_path / "suite.toml"
    suite.write_text('networks = "net.onnx"\nengines = "tvm"\nthreads = 1\nno_logs = true')
    (row,) = run_suite(suite, tune_seconds=10, repeat=2).results
    assert row.status == "ok", row.reason
    assert row.schedules["tuned"] > 0


@pytest.mark.slow
def test_a_dlbench_line_trains(tmp_path):
    config = tmp_path / "cpu.config"
    config.write_text("tools: mxnet,torch\n{\ncnn; alexnet; -1; 1; 4; 2; 50000; 0.01\n}\n")
    _, row = cli_json("suite", config, "--out", tmp_path / "out", "--repeat", "2")["results"]
    assert (row["mode"], row["status"], row["backward_ms"] > 0) == ("train", "ok", True)
    seconds = float(table(tmp_path / "out" / "result.csv")[1]["seconds_per_batch"])
    assert seconds == pytest.approx(row["median_ms"] / 1e3, rel=1e-4)
