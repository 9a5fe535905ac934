"""The measuring protocol, on engines that do as they are told."""

import json
import os
import signal
import textwrap
from ast import literal_eval
from dataclasses import dataclass

import pytest
from models import small_cnn
from rich.console import Console

import tvmbench
from tvmbench.bench import cores, sweep
from tvmbench.bench.result import Result
from tvmbench.compiler.compiler import Compiler
from tvmbench.devices.allowance import usable_cores
from tvmbench.engines.engine import ENGINES, Entry
from tvmbench.report import table
from tvmbench.workers.worker import Worker

MODULE = """
import os, signal, threading, time
import numpy as np
from tvmbench.engines.engine import Engine

class Scripted(Engine):
    def __init__(self, job):
        self.job, self.calls, self.copies = job, 0, 0
        self.description = "1.0"

    def set_inputs(self, arrays):
        self.copies += 1

    def outputs(self):
        return self.job.network.reference_outputs()

    def run(self):
        self.calls += 1
{}

load = Scripted
"""


@dataclass(frozen=True)
class Scripted(Entry):
    def module(self, job):
        return self.name


@pytest.fixture
def engine(tmp_path, monkeypatch):
    """Call it with a name, and the statements of that engine's `run`."""
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")

    def add(name, body, **fields):
        statements = textwrap.indent(textwrap.dedent(body), " " * 8)
        (tmp_path / f"{name}.py").write_text(MODULE.format(statements))
        monkeypatch.setitem(ENGINES, name, Scripted(name, name, "numpy", **fields))
        return name

    return add


@pytest.fixture
def model(tmp_path, warm):
    return small_cnn(tmp_path / "model.onnx")


def printed(parts):
    console = Console(width=200, record=True)
    console.print(*parts)
    return console.export_text()


@pytest.mark.slow
def test_an_engine_that_goes_wrong_spoils_only_its_row(engine, model):
    late = "if self.calls > 8: "
    names = {
        engine("crashes", "signal.raise_signal(signal.SIGSEGV)"): "Segmentation",
        engine("crasheslater", late + "os.abort()"): "Aborted",
        engine("hangs", "time.sleep(600)"): "no answer",
        engine("hangslater", late + "time.sleep(600)"): "no answer",
        engine("overreaches", "np.ones(1 << 60, np.uint8)"): "MemoryError",
        engine("iskilled", late + "signal.raise_signal(signal.SIGKILL)"): "want of memory",
    }
    liar = engine("lies", "self.outputs = lambda: [2 * self.references(self.job.network)[0]]")
    result = tvmbench.compare(model, engines=[*names, liar, "ort"], repeat=10, timeout=8)
    *failed, wrong, healthy = result.results
    for row, cause in zip(failed, names.values(), strict=True):
        assert (row.status, cause in row.reason, row.median_ms) == ("failed", True, None), row
    assert (wrong.status, wrong.rel_error, wrong.samples_ms) == ("wrong", 1, [])
    assert (healthy.status, len(healthy.samples_ms)) == ("ok", 10)
    assert "hangs, failed" in printed(table.comparison(result))


@pytest.mark.slow
def test_a_crash_in_the_compile_time_check_is_a_failed_row(model, monkeypatch, home):
    def crash(compiler, build):
        with Worker("build", "signal") as worker:
            worker.call("raise_signal", signal.SIGSEGV)

    monkeypatch.setattr(Compiler, "_error", crash)
    result = tvmbench.compare(model, engines=["tvm", "ort"], repeat=1, save=False)
    assert [row.status for row in result.results] == ["failed", "ok"]
    assert "Segmentation" in printed(table.timings(result))
    assert not (home / "results").exists()


@pytest.mark.pitfall("Two instances pinned themselves to the same cores")
@pytest.mark.slow
@pytest.mark.parametrize("threaded", [True, False])
def test_streams_run_at_once_on_cores_of_their_own(engine, model, cpu, tmp_path, threaded):
    """After its check, no call of a stream ends until every stream has begun the same one."""
    streams = cpu.threads
    body = f"""
        folder = {str(tmp_path)!r} + f"/call-{{self.calls}}"
        os.makedirs(f"{{folder}}/{{os.sched_getaffinity(0)}}", exist_ok=True)
        while self.calls > 2 and len(os.listdir(folder)) < {streams}:
            time.sleep(0.001)
    """
    name = engine("meets", body, threaded=threaded)
    (row,) = tvmbench.compare(model, engines=[name], streams=streams, repeat=3, timeout=20).results
    assert (row.status, row.streams, len(row.samples_ms)) == ("ok", streams, 3 * streams), row
    assert row.threads == max(usable_cores() // streams, 1)
    shares = [literal_eval(share.name) for share in (tmp_path / "call-1").iterdir()]
    assert sum(map(len, shares)) == len(set().union(*shares)) <= len(os.sched_getaffinity(0))


@pytest.mark.slow
def test_each_of_tvms_streams_is_timed_by_time_evaluator(model, cpu):
    result = tvmbench.run(model, streams=cpu.threads, threads=1, repeat=4)
    (row,) = result.results
    assert len(row.samples_ms) == len(row.evaluator_samples_ms) == 4 * cpu.threads
    for each in (row.stream_ms, row.evaluator_stream_ms):
        assert len(each or [row.median_ms]) == cpu.threads
    assert result.machine.libraries["apache-tvm"] == row.version


@pytest.mark.pitfall("time_evaluator and a Python loop disagreed")
@pytest.mark.slow
def test_only_end_to_end_times_the_copies(engine, model):
    name = engine("counts", "assert self.copies == self.calls * self.job.end_to_end")
    for end_to_end in (False, True):
        (row,) = tvmbench.compare(model, engines=[name], end_to_end=end_to_end, repeat=2).results
        assert (row.status, row.end_to_end) == ("ok", end_to_end), row.reason


@pytest.mark.parametrize(
    ("streams", "threads", "shares"),
    [
        (2, 2, [{0, 4, 1, 5}, {2, 6, 3, 7}]),
        (3, 1, [{0, 4}, {1, 5}, {2, 6}]),
        (4, 2, [{0, 4}, {1, 5}, {2, 6}, {3, 7}]),
        (5, 1, [{0}, {4}, {1}, {5}, {2}]),
    ],
)
def test_streams_get_whole_cores_while_there_are_enough(streams, threads, shares):
    assert cores.divide([[0, 4], [1, 5], [2, 6], [3, 7]], streams, threads) == shares


def test_a_sweep_takes_every_combination():
    points = sweep.points(
        {"batch": [1, 8, 1], "dtype": "fp32, fp16", "streams": 2, "target": "cpu"}
    )
    assert [(p.options["dtype"], p.options["batch"], p.streams) for p in points] == [
        (dtype, batch, 2) for dtype in ("fp32", "fp16") for batch in (1, 8)
    ]
    with pytest.raises(tvmbench.InputError, match="whole numbers"):
        sweep.points({"threads": [1.5]})


def test_a_result_with_only_the_first_fields_still_opens():
    machine = {"cpu": "A", "isa": "avx2", "cpus": 2, "memory_gb": 4}
    machine |= {"system": "Linux", "python": "3.11", "tvmbench": "0.1.0"}
    row = {"network": "n", "engine": "tvm", "batch": 1, "threads": 2, "input_shapes": {}}
    row |= {"median_ms": 2.5, "samples_ms": [2, 3], "throughput": 400, "evaluator_ms": 2.25}
    result = Result.model_validate_json(json.dumps({"machine": machine, "results": [row]}))
    for render in (table.comparison, table.timings):
        assert {"2.25", "2.50", "400.0"} <= set(printed(render(result)).split())
