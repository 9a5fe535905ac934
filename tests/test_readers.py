"""Whatever a file holds, its reader gives a result or an `InputError`, within stated limits."""

import gzip
import io
import json
import zipfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
import pytest
from hypothesis import settings
from mutations import mutated
from test_log_exchange import ansor, autotvm, old_autotvm
from test_logs import CPU, KERNEL, LINES, A, read, record
from test_report import MACHINE, row
from test_suite_files import MNN, ORIGINAL

import tvmbench
from tvmbench import InputError, bounds
from tvmbench.bench.result import Result
from tvmbench.devices import presets
from tvmbench.frontends.network import Signature, TensorSpec
from tvmbench.graph.program import Place, Step
from tvmbench.kernels.binary import Binary
from tvmbench.logs import ladder, store, transfer
from tvmbench.logs.history import History
from tvmbench.runtime import saved
from tvmbench.runtime.plan import Plan

LOG = (Path(__file__).parent / "data" / "format-1.jsonl").read_bytes() + LINES[0]
FOREIGN = "\n".join(map(json.dumps, [autotvm(), old_autotvm(), ansor()])).encode()
ROWS = [row(), row("torch", 20, tvm_speedup={"value": 2, "low": 1.5, "high": 3}), row(batch=2)]
RESULT = Result(machine=MACHINE, results=ROWS, time="2026-03-01T12:00:00Z")
TOML = """\
format = 1
networks = ["fcn5", "timm:resnet18"]
engines = ["tvm", "torch"]
tune_seconds = 1.5
[[matrix]]
targets = "cpu"
threads = [
  1,
  2,
]
inputs = ["x:1x3"]
[[matrix]]
targets = ["cuda"]
precisions = ["fp16"]
"""


def npz(array):
    np.savez(content := io.BytesIO(), array)
    return content.getvalue()


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(content := io.BytesIO(), "w", method) as archive:
        for name, member in members.items():
            archive.writestr(zipfile.ZipInfo(name), member, method)
    return content.getvalue()


def tvmb(**changes):
    """The members of a compiled file with no code."""
    specs, places = [TensorSpec("x", (2,), "float32")], [Place("input", 0, 8), Place("arena", 0, 8)]
    header = saved.Header(
        **dict.fromkeys(("tvmbench", "tvm", "network", "model"), ""),
        format=1,
        signature=Signature(inputs=specs, outputs=specs, batch=1),
        precision="float32",
        device=CPU,
        schedules={},
    )
    plan = Plan(
        precision="float32",
        binaries={"f": Binary("f", (64,))},
        steps=[Step("f", (*places, Place("constant", 0, 8)))],
        outputs=places[1:],
        guards=(),
        arena_size=64,
        constants_size=8,
    )
    sample = npz(np.ones(2, "float32"))
    return {
        "tvmb.json": header.model_dump_json().encode(),
        "plan.json": plan.model_copy(update=changes).model_dump_json().encode(),
        "inputs.npz": sample,
        "outputs.npz": sample,
        "constants.bin": bytes(8),
    }


def use_log(path):
    """Read in place, transferred, imported and pruned."""
    history = History(store.Sources((path,), usual=False))
    kernel = replace(KERNEL, work=replace(KERNEL.work, batch=2))
    for device in (CPU, presets.find("h100").gpu):
        transfer.neighbours(kernel.work, device, history)
    ladder.choose([kernel], CPU, history)
    tvmbench.import_logs(path)
    return tvmbench.prune_logs()


def use_result(path, formats=("table", "markdown", "csv", "json")):
    report = tvmbench.make_report(path, baseline=path)
    return [report.render(format) for format in formats]


def use_suite(path):
    return tvmbench.run_suite(path, dry_run=True).model_dump_json()


def use_tvmb(path):
    file = saved.read(path)
    file.write_constants(np.empty(file.plan().constants_size, np.uint8))
    return file.network.sample_inputs(), file.network.reference_outputs()


def damaged_tvmb(members, random):
    """Mostly a member, whose checksum is then right again."""
    if (name := random.choice([*members, None])) is None:
        return mutated(zipped(members), random)
    return zipped(members | {name: mutated(members[name], random)})


@pytest.fixture
def write(tmp_path):
    def file(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return file


@pytest.mark.parametrize(
    ("name", "sample", "damage", "use"),
    [
        ("a.jsonl", LOG, mutated, use_log),
        ("a.log", FOREIGN, mutated, tvmbench.import_logs),
        ("a.json", RESULT.model_dump_json(exclude_none=True).encode(), mutated, use_result),
        ("a.toml", TOML.encode(), mutated, use_suite),
        ("config.json", MNN.encode(), mutated, use_suite),
        ("a.config", ORIGINAL.encode(), mutated, use_suite),
        ("a.tvmb", tvmb(), damaged_tvmb, use_tvmb),
    ],
    ids=["log", "foreign", "result", "toml", "mnn", "dlbench", "tvmb"],
)
def test_a_damaged_file_is_read_or_refused(write, name, sample, damage, use):
    random, used = Random(0), 0
    for _ in range(settings.default.max_examples * 2 // 3):
        with suppress(InputError):
            use(write(name, damage(sample, random)))
            used += 1
    assert used


def changed(**parts):
    found = json.loads(LINES[0])
    return json.dumps(found | {key: found[key] | part for key, part in parts.items()}).encode()


DEEP = b"[" * 250_000  # as much as a suite holds, and more than any parser's stack
LONG = LINES[0].replace(b'"reason":null', b'"reason":"%s"' % (b"x" * 2 * bounds.LINE_BYTES))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (LONG.strip(), "limit of 1,048,576 bytes"),
        (LINES[0].strip().replace(b'"reason":null', b'"reason":' + DEEP), "100 levels"),
        (changed(device={"threads": 2**31}), "threads outside the limits of 1 to 4,096"),
        (changed(workload={"batch": 0}), "batch outside"),
        (changed(workload={"height": 10**400}), "height outside"),
        (changed(workload={"stride": [0, 1]}), "stride outside"),
        (changed(workload={"kernel": [99, 1]}), "larger than its image"),
        (changed(workload={"groups": 7}), "groups that do not divide"),
        (changed(device={"l2_bytes": 0}), "l2_bytes outside"),
        (changed(knobs={"rows": 10**400}), "knob past the limit"),
        (changed(workload={"op": "\x1b[2J"}), "\\x1b[2J"),
    ],
    ids=range(11),
)
def test_a_line_past_a_limit_is_skipped_counted_and_kept(write, home, line, cause):
    path, notes = write("a.jsonl", line + b"\n" + LINES[1]), []
    assert len(read(path, notes.append)) == 1
    assert [cause in note.text and note.text.isprintable() for note in notes] == [True]
    (outcome,) = tvmbench.import_logs(path)
    assert (outcome.records, [cause in why for why in outcome.skipped.elements()]) == (1, [True])
    path.rename(home / "logs" / path.name)
    assert tvmbench.prune_logs().unreadable == 1
    assert any(line in file.read_bytes() for file in store.logs_in(home / "logs"))


def test_the_largest_sizes_are_read(write):
    work = replace(KERNEL.work, batch=bounds.NUMBER)
    large = record(
        A, workload=work, device=replace(CPU, threads=bounds.THREADS), template_version=0
    )
    assert read(write("a.jsonl", store.serialise([large]))) == [large]


@pytest.mark.parametrize(
    "entry",
    [
        autotvm(knobs=[[f"tile_{axis}", "sp", [-1, "x", 2**31, 2**31]] for axis in "fyx"]),
        json.loads(json.dumps(ansor()).replace("[1, 28, 28, 32]", f"[1, {10**12}, 28, 32]")),
    ],
    ids=["autotvm", "ansor"],
)
def test_absurd_numbers_in_another_programs_log(write, entry):
    (outcome,) = tvmbench.import_logs(write("a.log", json.dumps(entry)))
    assert ["past its limit" in why for why in outcome.skipped.elements()] == [True]


MANY = f"networks = 'fcn5'\nbatches = {list(range(1, 200))}\noutputs = '{'y' * 100_000}'"


@pytest.mark.parametrize(
    ("name", "content", "use", "cause"),
    [
        ("a.gz", gzip.compress(b"x" * 10**7), tvmbench.import_logs, "200 times its size"),
        ("a.json", b'{"a":' + DEEP * 20, use_result, "100 levels"),
        ("a.json", RESULT.model_dump_json().replace('net"', "n" * 1001 + '"'), use_result, "1000"),
        ("a.toml", "#" * (bounds.SUITE_BYTES + 1), use_suite, "limit of 262,144 bytes"),
        ("a.toml", b"a = " + DEEP, use_suite, "100 levels"),
        ("a.toml", "a." * 50_000 + "a = 1", use_suite, "100 levels"),
        ("a.toml", "repeat = " + "9" * 5000, use_suite, "thousands of digits"),
        ("a.toml", f"batches = {2**40}", use_suite, "4294967296"),
        (
            "a.toml",
            "".join(f"k{n} = 1\n" for n in range(2000)),
            use_suite,
            "line 50: .*\nThere may",
        ),
        ("a.toml", MANY, use_suite, "10,000,000 letters"),
        ("a.toml", "networks = '~nobody-at-all/a.onnx'", use_suite, "line 1: networks: Cannot"),
        ("config.json", MNN.replace("other", r"\ud800"), use_suite, "line 4: model:"),
        ("config.json", DEEP, use_suite, "100 levels"),
        ("config.json", MNN.replace("other", "x" * 300), use_suite, "line 4: model: .* 250 bytes"),
        ("a.tvmb", zipped(tvmb() | {"plan.json": bytes(10**7)}), use_tvmb, "200 times"),
        ("a.tvmb", zipped(tvmb() | {"inputs.npz": zipped({"a": bytes(10**7)})}), use_tvmb, "200 t"),
        ("a.tvmb", zipped(tvmb(), zipfile.ZIP_BZIP2), use_tvmb, "damaged"),
        ("a.tvmb", zipped(tvmb(arena_size=2**50)), use_tvmb, "1,099,511,627,776 bytes"),
        ("a.tvmb", zipped(tvmb(constants_size=2**50)), use_tvmb, "damaged"),
        ("a.tvmb", zipped(tvmb(arena_size=4)), use_tvmb, "damaged"),
        ("a.tvmb", zipped(tvmb() | {"inputs.npz": npz(np.ones(9))}), use_tvmb, "damaged"),
        ("a.tvmb", zipped(tvmb() | {"outputs.npz": npz(np.array([{}]))}), use_tvmb, "damaged"),
    ],
    ids=range(22),
)
def test_a_file_past_a_limit_is_refused(write, name, content, use, cause):
    with pytest.raises(InputError, match=cause):
        use(write(name, content))


def test_an_endless_file_is_refused():
    with pytest.raises(InputError, match="limit of 262,144 bytes"):
        use_suite("/dev/zero")


def test_a_huge_result_is_refused_unread(write):
    with (path := write("a.json", "")).open("wb") as file:
        file.truncate(bounds.RESULT_BYTES + 1)
    with pytest.raises(InputError, match="limit of 1,073,741,824 bytes"):
        use_result(path)
