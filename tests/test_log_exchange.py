"""`tvmbench logs`: export, import and prune, of our own logs and of other programs'."""

import fcntl
import gzip
import json
import os
from dataclasses import replace

import pytest
import torch
from models import cli, cli_json, small_cnn
from test_logs import BOM, CPU, KERNEL, A, B, C, choose, read, record

import tvmbench
from tvmbench.devices import presets
from tvmbench.kernels import catalog
from tvmbench.logs import index, store, transfer
from tvmbench.logs.history import History
from tvmbench.workloads import Conv, Kernel

OTHER = replace(CPU, threads=1)


@pytest.fixture
def tuned():
    """Many trials, a race's winner and a wrong schedule here, and one record from elsewhere."""
    schedules = catalog.ranked(KERNEL.work, CPU)
    trials = [record(s, 2 + i, checked=i % 2 == 0) for i, s in enumerate(schedules[4:24])]
    verdicts = [record(A, 0.5), record(A, day=2, status="wrong"), record(B, 9, day=3, chosen=True)]
    elsewhere = record(catalog.ranked(KERNEL.work, OTHER)[0], device=OTHER)
    failed = record(C, status="failed", checked=False, reason="in /home/someone/kernel.c")
    store.Writer(store.own_folder()).write([*trials, *verdicts, elsewhere, failed])


@pytest.mark.parametrize("name", ["best.jsonl", "best.jsonl.gz"])
def test_an_export_gives_the_same_choice_elsewhere(tuned, name, tmp_path, monkeypatch):
    assert tvmbench.export_logs(tmp_path / name, threads=2) == 5
    assert {found.status for found in read(tmp_path / name)} == {"ok", "wrong"}
    monkeypatch.setenv("TVMBENCH_HOME", str(tmp_path / "empty"))
    (first,), (second,) = (tvmbench.import_logs(tmp_path / name) for _ in range(2))
    assert (first.records, second.records, second.skipped) == (5, 0, {"already in the logs": 5})
    assert choose() == (B, "tuned")
    assert len(store.logs_in(store.own_folder())) == 1


def test_an_export_overwrites_only_an_earlier_one(tuned, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for path in (tmp_path / "notes.txt", tmp_path, *store.logs_in(store.own_folder())):
        with pytest.raises(tvmbench.InputError, match="Name a new file"):
            tvmbench.export_logs(path)
    assert [tvmbench.export_logs(tmp_path / "a.jsonl") for _ in range(2)] == [6, 6]
    with pytest.raises(tvmbench.InputError, match="no such records"):
        tvmbench.export_logs(tmp_path / "b.jsonl", target="cuda")


GOOD = store.serialise([record(C, 0.1, day=9, chosen=True)])
UNUSABLE = [
    GOOD[:-30] + b"\n",
    GOOD.replace(b'"format":1', b'"format":2'),
    GOOD.replace(b'"rows":', b'"rows":99'),
    GOOD.replace(b'"template_version":', b'"template_version":9'),
]


def test_an_import_counts_what_it_skips_and_why(tmp_path):
    (folder := tmp_path / "from a teammate").mkdir()
    (folder / "a.log").write_bytes(BOM + b"".join([*UNUSABLE, GOOD]).replace(b"\n", b"\r\n\r\n"))
    (folder / "readme.txt").write_text("Our logs")
    log, readme = tvmbench.import_logs(folder)
    assert (log.records, list(log.skipped.values()), readme.is_log) == (1, [1] * 4, False)
    assert choose() == (C, "tuned")
    with pytest.raises(tvmbench.InputError, match="Found no log"):
        tvmbench.import_logs(folder / "readme.txt")


def test_a_damaged_archive_imports_nothing(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(GOOD * 500)[:-10])
    with pytest.raises(tvmbench.InputError, match="cut short"):
        tvmbench.import_logs(tmp_path / "a.gz")
    assert not store.logs_in(store.own_folder())


def test_prune_keeps_the_choice_and_all_that_it_cannot_read(tuned):
    lines = [*UNUSABLE, store.serialise([record(C, 99)]).replace(b'"tvm"', b'"later":1,"tvm"')]
    (store.own_folder() / "odd.jsonl").write_bytes(b"".join(lines))
    opened_before, writer = History(store.Sources(shipped=False)), store.Writer(store.own_folder())
    writer.write([record(C, 50, checked=False)])
    pruned = tvmbench.prune_logs()
    assert (pruned.kept, pruned.dropped, pruned.unreadable) == (6, 20, 5)
    (merged,) = store.logs_in(store.own_folder())
    assert merged.read_bytes().endswith(b"".join(lines))
    assert choose(progress=lambda note: None) == (B, "tuned")
    assert any(found.chosen for found in opened_before.best(KERNEL.work, CPU))
    writer.write([record(C, day=9, chosen=True)])  # a tuner that is still running
    assert choose(progress=lambda note: None) == (C, "tuned")


def test_a_prune_while_the_logs_are_listed_hides_no_record(tuned, monkeypatch):
    of = index.of

    def after_a_prune(path):
        monkeypatch.setattr(index, "of", of)
        tvmbench.prune_logs()
        return of(path)

    monkeypatch.setattr(index, "of", after_a_prune)
    assert choose() == (B, "tuned")


def test_a_log_that_is_rewritten_in_place_lends_no_other_workloads_record(tmp_path):
    ours = record(A)
    other = record(A, kernel=Kernel(replace(KERNEL.work, height=15)))
    (path := tmp_path / "a.jsonl").write_bytes(store.serialise([ours]))
    history = History(store.Sources((path,), usual=False), pytest.fail)
    path.write_bytes(store.serialise([other, ours]))
    assert history.best(KERNEL.work, CPU) == [ours]


def test_a_prune_waits_for_an_import(tmp_path):
    refusals = []

    def try_to_prune(event):
        with pytest.raises(BlockingIOError) as refusal:
            store.locked(store.own_folder(), fcntl.LOCK_EX | fcntl.LOCK_NB).__enter__()
        refusals.append(refusal)

    (tmp_path / "a.jsonl").write_bytes(GOOD)
    tvmbench.import_logs(tmp_path / "a.jsonl", progress=try_to_prune)
    assert refusals


def test_a_killed_commands_draft_goes(tuned, tmp_path):
    drafts = [tmp_path / ".draft-1-a.jsonl", store.own_folder() / ".draft-1-b.jsonl"]
    for draft in drafts:
        draft.touch()
        os.utime(draft, (0, 0))
    store.Writer(store.own_folder())
    assert [draft.exists() for draft in drafts] == [True, False]
    tvmbench.export_logs(tmp_path / "a.jsonl")
    assert not drafts[0].exists()


# Other programs' logs, written here from their formats' descriptions.

CONV = Conv(batch=1, height=28, width=28, channels=32, filters=64, kernel=(3, 3), padding=(1,) * 4)
TENSORS = [["TENSOR", [1, 32, 28, 28], "float32"], ["TENSOR", [64, 32, 3, 3], "float32"]]
SPLITS = {"f": [-1, 2, 8, 4], "y": [-1, 1, 4, 1], "x": [-1, 1, 4, 4], "rc": [-1, 16]}
GPU_KNOBS = [[f"tile_{axis}", "sp", split] for axis, split in SPLITS.items()]
GPU_SEED = {"rows": 64, "columns": 64, "vectors": 4, "tile_rows": 4, "tile_columns": 8}
RESULT = [[1e-4], 0, 1.0, 1.6e9]


def autotvm(target="cuda -model=1080ti", name="conv2d_nchw.cuda", knobs=GPU_KNOBS, result=RESULT):
    layouts = ["NCHW"] * 2 * ("x86" in name)
    task = [target, name, [*TENSORS, [1, 1], [1] * 4, [1, 1], *layouts, "float32"], {}]
    return {"input": task, "config": {"entity": knobs}, "result": result, "version": 0.2}


def old_autotvm():
    arguments = [*TENSORS, [1, 1], [1, 1], [1, 1], "NCHW", "float32"]
    task = [
        "cuda -model=1080ti",
        "topi_nn_conv2d",
        arguments,
        {},
        [],
        {"t": "direct", "e": GPU_KNOBS},
    ]
    return {"i": task, "r": RESULT, "v": 0.1}


def ansor(version="v0.6"):
    key = json.dumps(["hash", [1, 28, 28, 32], [3, 3, 32, 64], [1, 28, 28, 64]])
    splits = [(1, [1] * 4), (28, [1, 4, 1, 1]), (28, [1, 4, 2, 2]), (64, [2, 8, 1, 4])]
    splits += [(3, [1, 1]), (3, [1, 1]), (32, [4, 4])]
    steps = [["CI", 5], *(["SP", 3, 0, extent, lengths, 1] for extent, lengths in splits)]
    return {
        "i": [[key, "cuda -model=1080ti", [], "", 0, []], [[], steps]],
        "r": RESULT,
        "v": version,
    }


def imported(folder, *entries):
    lines = ["# a comment", *map(json.dumps, entries)]
    (folder / "old.log").write_text("\n".join(lines), "utf-8-sig", newline="\r\n")
    (outcome,) = tvmbench.import_logs(folder / "old.log")
    return outcome


@pytest.mark.parametrize("entry", [autotvm(), old_autotvm(), ansor()])
def test_an_old_record_is_a_seed_for_its_own_gpu(entry, tmp_path):
    assert [imported(tmp_path, entry).seeds for _ in range(2)] == [1, 0]
    (seed,) = read(store.own_folder())
    assert (seed.workload, seed.knobs, seed.score_ms, seed.times_ms) == (CONV, GPU_SEED, None, ())
    gpu = replace(presets.find("1080ti").gpu, name="GeForce GTX 1080 Ti")
    schedule, rung = choose(kernel=Kernel(CONV), device=gpu)
    assert (schedule.template, rung) == ("gpu_implicit_gemm", "transferred")
    assert schedule.knobs.items() >= GPU_SEED.items()
    assert choose(kernel=Kernel(CONV), device=presets.find("h100").gpu)[1] == "default"


def test_an_x86_record_is_a_first_guess_for_the_tuner(tmp_path):
    knobs = [["tile_oc", "sp", [-1, 16]], ["tile_ow", "sp", [-1, 4]]]
    imported(tmp_path, autotvm("llvm -mcpu=core-avx2", "conv2d_NCHWc.x86", knobs))
    (guess,) = transfer.guesses(CONV, CPU, History(store.Sources(shipped=False)))
    assert (guess.schedule.template, guess.schedule.rows, guess.schedule.vectors) == (
        "direct",
        4,
        2,
    )


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        (autotvm(result=[[2e-4], 0, 1.0, 1.6e9]), "faster"),
        (autotvm(result=[[1e9], 4, 1.0, 1.6e9]), "failed"),
        (autotvm(name="conv2d_nchw_winograd.cuda"), "winograd"),
        (autotvm(knobs=[]), "malformed"),
        (ansor("v0.5"), "shapes"),
        ([0, [[[], []], [1e-3], {"kind": "llvm"}, []]], "MetaSchedule"),
    ],
)
def test_any_other_record_is_explained(entry, reason, tmp_path):
    outcome = imported(tmp_path, autotvm(), entry)
    assert (outcome.seeds, [reason in why for why in outcome.skipped.elements()]) == (1, [True])


@pytest.mark.usefixtures("warm")
@pytest.mark.pitfall("Logs were useless on another platform or after an upgrade")
@pytest.mark.slow
def test_tuning_moves_to_an_empty_home(tmp_path, monkeypatch):
    def logs(*arguments):
        done = cli("logs", *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    model, file = small_cnn(tmp_path / "model.onnx"), tmp_path / "best.jsonl"
    cli_json("tune", model, "--trials", 12)
    store.Writer(store.own_folder()).write([record(A)])  # of another network
    logs("export", model, "-o", file)
    assert KERNEL.work not in {found.workload for found in read(file)}
    monkeypatch.setenv("TVMBENCH_HOME", str(tmp_path / "empty"))
    assert "skipped 0" in logs("import", file)
    assert "dropped 0" in logs("prune")
    assert "3 tuned" in logs("list", model, "--target", "cpu")
    (row,) = cli_json("run", model, "--repeat", 2)["results"]
    assert row["schedules"] == {"tuned": 3, "transferred": 0, "default": 0}


@pytest.mark.slow
def test_a_module_and_its_onnx_file_share_their_logs(tmp_path):
    """The file is from the older exporter, which spells the layers differently."""
    nn, x = torch.nn, torch.randn(1, 3, 20, 20)
    layers = [
        nn.Conv2d(3, 16, 3, 2),
        nn.BatchNorm2d(16),
        nn.ReLU6(),
        nn.Conv2d(16, 16, 3, groups=16),
    ]
    module = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 40)).eval()
    torch.onnx.export(module, (x,), tmp_path / "model.onnx", dynamo=False)
    (tuned,) = tvmbench.tune(module, example_inputs=x, trials=4, tuner="autotvm")
    (covered,) = tvmbench.list_logs(tmp_path / "model.onnx").networks
    assert covered.schedules == {"tuned": tuned.kernels, "transferred": 0, "default": 0}
    assert tuned.kernels >= 3
