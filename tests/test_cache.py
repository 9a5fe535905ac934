"""The cache's bound, and what damage and killed processes leave behind."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from models import small_cnn

import tvmbench
from tvmbench import cache, leftovers


def entry(name, content=b"x" * 400_000):
    return cache.entry("checks", name, lambda folder: (folder / "file").write_bytes(content))


@pytest.fixture
def later(monkeypatch):
    now = time.time
    monkeypatch.setattr(leftovers.time, "time", lambda: now() + 3600)


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / "file").unlink(),
        lambda folder: (folder / "file").write_bytes(b"go"),
        lambda folder: (folder / "file").write_bytes(b"evil"),
        lambda folder: (folder / leftovers.CONTENTS).write_bytes(b"\xff["),
        lambda folder: (folder / leftovers.CONTENTS).unlink(),
    ],
)
def test_a_damaged_entry_is_made_again(damage):
    folder = entry("a", b"good")
    assert (entry("a", b"unused") / "file").read_bytes() == b"good"
    time.sleep(0.02)  # a tick of the file system's clock
    damage(folder)
    assert (entry("a", b"again") / "file").read_bytes() == b"again"


def test_those_that_make_one_entry_at_once_all_get_it():
    with ThreadPoolExecutor(8) as threads:
        sizes = threads.map(lambda _: len((entry("a") / "file").read_bytes()), range(8))
    assert set(sizes) == {400_000}
    assert [path.name for path in entry("a").parent.iterdir()] == ["a"]


class Owner:
    pass


def test_the_least_recently_used_go_unless_they_are_kept(monkeypatch, later):
    monkeypatch.setenv("TVMBENCH_CACHE_GB", "0.0013")
    owner = Owner()
    leftovers.keep(entry("kept"), owner)

    def names_after(*used):
        for name in used:
            time.sleep(0.02)
            folder = entry(name)
        return {path.name for path in folder.parent.iterdir()}

    assert names_after("old", "unused", "old", "new") == {"kept", "old", "new"}
    del owner
    assert names_after("newest") == {"old", "new", "newest"}


def test_what_is_not_ours_is_never_removed(monkeypatch, home, later):
    monkeypatch.setenv("TVMBENCH_CACHE_GB", "0")
    (other := home / "cache/photos/1.jpg").parent.mkdir(parents=True)
    other.write_bytes(b"1")
    assert not entry("a").exists() and other.exists()


def test_a_fresh_entry_stays_whatever_the_bound(monkeypatch):
    monkeypatch.setenv("TVMBENCH_CACHE_GB", "0")
    assert entry("a").exists()


@pytest.mark.parametrize("text", ["10GB", "-1", "nan"])
def test_a_bound_that_is_no_number(monkeypatch, text):
    monkeypatch.setenv("TVMBENCH_CACHE_GB", text)
    with pytest.raises(tvmbench.InputError, match="TVMBENCH_CACHE_GB"):
        entry("a")


WRITER = """
import sys
from tvmbench import cache

def fill(folder):
    with cache.draft_of(folder.parent / "file"):
        print(flush=True)
        sys.stdin.read()

cache.entry("checks", "slow", fill)
"""


def test_drafts_go_once_their_process_is_killed(later):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WRITER], **pipes) as writer:
        writer.stdout.readline()
        assert len(list(entry("a").parent.glob(".draft-*"))) == 2
        writer.kill()
    assert not list(entry("b").parent.glob(".draft-*"))


@pytest.mark.slow
def test_a_model_keeps_its_entries_and_survives_their_damage(tmp_path, home, later):
    path = small_cnn(tmp_path / "m.onnx")
    model = tvmbench.compile(path)
    x = np.random.default_rng(0).standard_normal(model.inputs[0].shape, np.float32)
    leftovers.trim(home.glob("cache/*/*"), 0)
    assert not list(home.glob("cache/kernels/*"))
    model.save(tmp_path / "m.tvmb")
    for file in home.glob("cache/*/*/[!.]*"):
        file.write_bytes(file.read_bytes()[::-1])
    for other in (tvmbench.load(tmp_path / "m.tvmb"), tvmbench.compile(path)):
        np.testing.assert_array_equal(other(x), model(x))
