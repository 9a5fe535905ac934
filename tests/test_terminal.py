"""What the commands print on a terminal, into a pipe, and for a shell's completion."""

import errno
import json
import os
import pty
import re
import resource
import subprocess
from contextlib import suppress
from functools import partial

import pytest
from models import COMMAND, cli, logged, small_cnn, write
from rich.console import Console
from typer.main import get_command
from typer.testing import CliRunner

import tvmbench
from tvmbench import cache
from tvmbench.bench.result import Machine, Result, Row
from tvmbench.bench.statistics import Ratio
from tvmbench.cli.app import app
from tvmbench.report import table

COLOUR = re.compile(r"\x1b\[(\d+;)*[349]\d")


def on_a_terminal(*arguments, **environment):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "80", "NO_COLOR": ""} | environment
    command, chunks = [*COMMAND, *map(str, arguments)], []
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        with suppress(OSError):  # that is how a terminal ends
            chunks.extend(iter(partial(os.read, ours, 4096), b""))
    os.close(ours)
    return b"".join(chunks).decode()


def commands(group, *words):
    yield words
    for name, command in getattr(group, "commands", {}).items():
        yield from commands(command, *words, name)


def test_the_version():
    assert CliRunner().invoke(app, "--version").stdout == f"tvmbench {tvmbench.__version__}\n"


@pytest.mark.parametrize("words", list(commands(get_command(app))), ids=" ".join)
def test_help_fits_80_columns(words):
    done = CliRunner().invoke(app, [*words, "--help"], env={"COLUMNS": "80"})
    assert "Usage" in done.stdout
    assert max(map(len, done.stdout.splitlines())) <= 80


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("com", {"compare", "compile"}),
        ("logs p", {"prune"}),
        ("tune --tr", {"--trials"}),
        ("tune vgg", {"vgg-16", "vgg-19"}),
        ("run alexnet --target cu", {"cuda"}),
    ],
)
def test_completion(typed, offered):
    asked = {"COMP_WORDS": f"tvmbench {typed}", "COMP_CWORD": str(len(typed.split()))}
    done = cli(env={**os.environ, **asked, "_TVMBENCH_COMPLETE": "complete_bash"})
    assert set(done.stdout.split()) == offered


@pytest.mark.slow
def test_colour_is_for_terminals_that_want_it():
    assert COLOUR.search(on_a_terminal("run", "nothing"))
    plain, piped = on_a_terminal("run", "nothing", NO_COLOR="1"), cli("run", "nothing").stderr
    assert ("Error" in plain, COLOUR.search(plain)) == (True, None)
    assert ("Error" in piped, "\x1b" in piped) == (True, False)


@pytest.mark.usefixtures("warm")
@pytest.mark.pitfall("Tuning took 17 hours for 14 tasks")
@pytest.mark.slow
def test_tuning_shows_its_kernels_and_the_time_left(tmp_path):
    path = small_cnn(tmp_path / "model.onnx")
    shown = on_a_terminal("tune", path, "--target", "cpu", "--time", "10m", "--trials", 12)
    assert re.search(r"Best ms.*depthwise.*12 trials.* \d+ s left.*ms after", shown, re.DOTALL)
    assert "…" not in shown


@pytest.mark.parametrize("arguments", ["networks", "networks --json", "logs list"])
def test_a_reader_that_has_left_causes_no_error(arguments):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*COMMAND, *arguments.split()], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert done.stderr == b""


@pytest.mark.parametrize("mode", ["infer", "train"])
@pytest.mark.parametrize("render", [table.comparison, table.timings])
def test_no_figure_is_cut_at_80_columns(render, mode, cpu):
    times = [name for name, field in Row.model_fields.items() if field.annotation == float | None]
    row = Row(
        network="maxvit_rmlp_tiny_rw_256.sw_in1k",
        engine="onnxruntime",
        variant="CUDA graphs, TF32",
        mode=mode,
        batch=1,
        threads=1,
        input_shapes={},
        samples_ms=[1, 2, 3],
        tvm_speedup=Ratio(value=123.45, low=101.01, high=145.67),
        **dict.fromkeys(times, 12345.6),
    )
    console = Console(width=80, record=True)
    console.print(*render(Result(machine=Machine.describe(cpu), results=[row])))
    text = console.export_text()
    assert ("…" in text, "12,345.6" in text, "12345.6" in text) == (False, True, True)


@pytest.mark.slow
def test_a_name_that_the_terminal_cannot_spell(tmp_path):
    name = os.fsdecode(b"mod\xe8le-\xc3\xa9.onnx")  # Latin-1, and UTF-8
    path = write(tmp_path / name, "(float[3] x) => (float[3] y)", "y = Relu(x)")
    done = cli("run", path, "--repeat", 1, env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert (done.returncode, "UTF-8" in done.stderr) == (2, True), done.stderr
    path = path.rename(tmp_path / "modèle.onnx")
    done = cli("run", path, "--repeat", 1, env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert (done.returncode, "mod?le.onnx" in done.stdout) == (0, True), done.stderr


@pytest.mark.slow
def test_a_full_disk_loses_nothing_that_was_measured(tmp_path, home):
    """A limit on a file's size makes writes come short and then fail, as a full disk does."""

    def with_room_for(size, *arguments):
        limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (size, size))
        done = cli(*arguments, preexec_fn=limit, env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1"})
        assert (done.returncode, "Make room" in done.stderr) == (1, True), done.stderr
        assert not list(home.rglob(".draft-*"))
        return done

    path = small_cnn(tmp_path / "model.onnx")
    with_room_for(20_000, "tune", path, "--trials", 1000)  # the import fails
    assert cli("run", path, "--repeat", 1).returncode == 0
    with_room_for(30_000, "tune", path, "--trials", 1000)  # the log does
    assert {record["status"] for record in logged(home)} == {"ok"}
    assert cli("run", path, "--repeat", 1).returncode == 0
    done = with_room_for(30_000, "run", path, "--repeat", 2000, "--json")  # the result does
    assert len(json.loads(done.stdout)["results"][0]["samples_ms"]) == 2000


def test_a_home_that_cannot_be_written_is_named_with_the_remedy(home):
    refused = OSError(errno.EROFS, "Read-only file system", str(home / "logs"))
    assert cache.explain(refused).endswith("set TVMBENCH_HOME to another folder.")
    refused.filename = "/elsewhere"
    assert cache.explain(refused) == "Cannot use /elsewhere: Read-only file system."
