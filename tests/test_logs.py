"""The log format, its reader and the ladder. Nothing here needs TVM."""

import errno
import gzip
import json
import re
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tvmbench import cache
from tvmbench.devices import presets
from tvmbench.devices.cpu import Cpu
from tvmbench.errors import InputError
from tvmbench.kernels import catalog
from tvmbench.logs import index, ladder, store, transfer
from tvmbench.logs.history import History
from tvmbench.logs.record import describe, timed
from tvmbench.workloads import Activation, Conv, Kernel, Tail

CPU = Cpu(name="Test CPU", isa="avx2", threads=2)
KERNEL = Kernel(Conv(batch=1, height=14, width=14, channels=64, filters=64))
DEFAULT, A, B, C = catalog.ranked(KERNEL.work, CPU)[:4]


def record(schedule, ms=1.0, day=1, kernel=KERNEL, device=CPU, **changes):
    made = timed(describe(kernel, schedule, device), [ms], ms, checked=True)
    return made.model_copy(update={"time": datetime(2027, 1, day, tzinfo=UTC), **changes})


def choose(*records, kernel=KERNEL, device=CPU, progress=pytest.fail, model=None):
    store.Writer(store.own_folder()).write(records)
    history = History(store.Sources(shipped=False), progress, model and presets.find(model))
    choice = ladder.choose([kernel], device, history)[kernel.work]
    return choice.schedule, choice.rung


def read(path, progress=pytest.fail):
    history = History(store.Sources((path,), usual=False), progress)
    return [found for place in history for found in history.trials(*place)]


def test_without_records_the_default_applies():
    assert choose() == (DEFAULT, "default")


def test_the_fastest_checked_record_wins():
    assert choose(record(A, 2), record(B, 1), record(C, 0.5, checked=False)) == (B, "tuned")


def test_the_latest_race_outranks_kernel_times():
    raced = [record(B, 3, day=3, chosen=True), record(C, 2, day=2, chosen=True)]
    assert choose(record(A, 1, day=4), *raced) == (B, "tuned")


def test_twins_share_records_but_prefer_their_own_tail():
    twin = replace(KERNEL, tail=Tail(activation=Activation("relu")))
    assert choose(record(A, 1, kernel=twin)) == (A, "tuned")
    assert choose(record(B, 2)) == (B, "tuned")


@pytest.mark.pitfall("The database returned another target's record")
@pytest.mark.parametrize("change", [{"threads": 4}, {"name": "Other CPU"}, {"isa": "avx512"}])
def test_another_kind_of_device_lends_its_record_and_never_outranks_ours(change):
    other = replace(CPU, **change)
    schedule, rung = choose(record(catalog.ranked(KERNEL.work, other)[0], 0.1, device=other))
    assert rung == "transferred" or ("isa" in change and schedule == DEFAULT)
    assert choose(record(C, 9.0)) == (C, "tuned")


@pytest.mark.parametrize(
    ("change", "is_near"),
    [
        ({"batch": 2}, True),
        ({"filters": 96}, True),
        ({"stride": (2, 2)}, False),
        ({"height": 224, "width": 224}, False),
    ],
)
def test_a_nearby_shape_lends_its_record(change, is_near):
    (history := History()).add([record(A)])
    work = replace(KERNEL.work, **change)
    guesses = transfer.guesses(work, CPU, history)
    assert [guess.schedule in catalog.ranked(work, CPU) for guess in guesses] == [True] * is_near


def test_a_surprising_winner_is_trusted_less_further_away():
    def penalty(schedule):
        return schedule.cost(KERNEL.work, CPU).cycles / DEFAULT.cost(KERNEL.work, CPU).cycles

    surprise = next(s for s in catalog.ranked(KERNEL.work, CPU) if penalty(s) > 1.2)
    other = replace(CPU, name="Other CPU")
    assert choose(record(surprise, device=other)) == (DEFAULT, "default")
    history = History(store.Sources(shipped=False))
    assert [guess.schedule for guess in transfer.guesses(KERNEL.work, CPU, history)] == [surprise]


@pytest.mark.pitfall("Logs were useless on another platform or after an upgrade")
def test_an_older_templates_illegal_knobs_are_adapted():
    knobs = {**DEFAULT.knobs, "block": DEFAULT.block + 100, "gone": 1}
    assert choose(record(DEFAULT, template_version=0, knobs=knobs))[1] == "transferred"


def test_an_older_template_version_is_a_transferred_seed():
    assert choose(record(A, 1, template_version=0)) == (A, "transferred")
    assert choose(record(B, 2)) == (B, "tuned")


@pytest.mark.parametrize(
    "change", [{"knobs": {**A.knobs, "rows": 999}}, {"knobs": {"x": 1}}, {"template": "magic"}]
)
def test_illegal_knobs_are_never_built(change):
    notes = []
    assert choose(record(A, 1, **change), record(B, 2), progress=notes.append) == (B, "tuned")
    assert ["Skipped 1 of" in note.text for note in set(notes)] == [True]


def test_a_schedule_found_wrong_is_not_used_again():
    wrong = [record(s, day=2, status="wrong") for s in (DEFAULT, A)]
    assert choose(record(A, chosen=True), *wrong) == (B, "default")


LINES = [store.serialise([record(s)]) for s in (A, B, C)]
BOM = "\ufeff".encode()


@pytest.mark.parametrize(
    ("content", "kept", "complaint"),
    [
        (b"".join(LINES), 3, None),
        (BOM + LINES[0] + BOM + LINES[1], 2, None),
        (b"".join(LINES).replace(b"\n", b"\r\n\r\n"), 3, None),
        (b"".join(LINES).rstrip(), 3, None),
        (LINES[0].rstrip() + LINES[1].rstrip() + BOM + LINES[2], 3, None),
        (BOM + b"# ours\n" + LINES[0] + b" # " + LINES[1], 1, None),
        (LINES[0].replace(b'"format":1', b'"format":1.0'), 0, "format"),
        (gzip.compress(b"".join(LINES), mtime=0), 3, None),
        (json.dumps(json.loads(LINES[0]), sort_keys=True).encode(), 1, None),
        (LINES[0] + LINES[1].replace(b"conv2d", b"conv9d"), 1, "conv9d"),
        (b"".join(LINES)[:-40], 2, "line 3 .*cut short"),
        (LINES[0][:-40] + LINES[1], 1, "line 1 .*cut short"),
        (LINES[0] + LINES[1].replace(b'"format":1', b'"format":2'), 1, "line 2 .*format 2"),
        (b'{"input": ["llvm"]}\n' + LINES[0], 1, "another program"),
        (b"\xff\x00\n[1]\n" + LINES[0], 1, "and 1 more"),
    ],
)
def test_reader_keeps_every_whole_record(tmp_path, content, kept, complaint):
    path, notes = tmp_path / "log.jsonl", []
    path.write_bytes(content)
    assert len(read(path, notes.append)) == kept
    assert [bool(re.search(complaint, note.text)) for note in notes] == [True] * bool(complaint)
    assert path.read_bytes() == content


def test_a_format_1_log_still_opens():
    old, gpu = read(Path(__file__).parent / "data" / "format-1.jsonl")
    assert (old.workload, old.device.kind, old.chosen) == (KERNEL.work, CPU.kind, True)
    assert json.loads(old.model_dump_json())["knobs"]["rows"] == 5
    assert (gpu.device.kind, gpu.workload.dtype) == (("cuda", "Test GPU", "sm_90"), "float16")


def test_each_run_writes_its_own_file(tmp_path):
    assert store.Writer(tmp_path).path != store.Writer(tmp_path).path


def test_named_logs_are_read_even_without_the_usual_ones(tmp_path):
    store.Writer(store.own_folder()).write([record(A)])
    store.Writer(tmp_path / "team").write([record(B)])
    sources = store.Sources((tmp_path / "team",), usual=False)
    (found,) = History(sources).best(KERNEL.work, CPU)
    assert found.knobs == B.knobs
    with pytest.raises(InputError, match="no tuning log"):
        store.Sources((tmp_path / "missing",))


def test_shipped_logs_are_legal_for_todays_templates():
    files = list((cache.SHIPPED / "tuning_logs").glob("*.jsonl"))
    records = [found for path in files for found in read(path)]
    assert records
    for found in records:
        assert found.schedule(found.device).version == found.template_version


H100 = presets.find("h100").gpu


def test_gpu_logs_apply_on_their_kind_and_are_lent_by_model():
    first, fast, own = catalog.ranked(KERNEL.work, H100)[:3]
    here = replace(H100, name="NVIDIA H200")

    raced = record(fast, 0.1, device=H100, chosen=True)
    assert choose(raced, device=replace(H100, index=3, driver="CUDA 14.0")) == (fast, "tuned")
    rival = presets.find("a100").gpu
    assert choose(record(first, 0.1, device=rival), device=here, model="h100") == (
        fast,
        "transferred",
    )
    assert choose(device=here, model="a100") == (first, "transferred")
    assert choose(record(own, 9.0, device=here), device=here, model="h100") == (own, "tuned")


def test_a_log_is_parsed_once_until_it_changes(monkeypatch):
    writer, scans, scan = store.Writer(store.own_folder()), [], index._scan
    monkeypatch.setattr(index, "_scan", lambda *arguments: scans.append(1) or scan(*arguments))
    writer.write([record(A, 2 + i) for i in range(600)])
    assert (choose(), choose(), len(scans)) == ((A, "tuned"), (A, "tuned"), 1)
    writer.write([record(B, 1)])
    assert (choose(), len(scans)) == ((B, "tuned"), 2)


def test_a_full_disk_costs_only_the_index(monkeypatch):
    def full(path, content):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(cache, "write_atomically", full)
    assert choose(record(A)) == (A, "tuned")


def test_only_files_are_logs(tmp_path):
    (tmp_path / "folder.jsonl").mkdir()
    (tmp_path / "dangling.jsonl").symlink_to(tmp_path / "gone")
    (tmp_path / "A.JSONL").write_bytes(LINES[0])
    assert len(read(tmp_path)) == 1
