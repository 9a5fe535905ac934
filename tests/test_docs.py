"""The README and the docs say what the product does."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from models import COMMAND, cli_json, write
from typer.main import get_command

import tvmbench
from tvmbench.cli.app import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)

# Other projects' commands, and those that `test_install.py` and CI run.
NOT_OURS = ("python3 gpu_", "python bench", "python analyze_", "th ", "ssh ")
ELSEWHERE = ("scripts/test", "pip install", "python3.14 -m venv", ". .venv/", "git clone")

# So that a laptop with no GPU can run them all in minutes.
SMALLER = {
    r"resnet-(18|50)": "resnet-56",
    r"(--model 1080ti )?--target cuda": "--target cpu",
    r" --time \w+": "",
    r"^tune .*": r"\g<0> --trials 8",
    r"^(compare|run)( (?!.*--repeat).*)?$": r"\g<0> --repeat 4",
    r"frameworks\.toml": r"\g<0> --dry-run",
}

# What the snippets take for granted.
NAMES = """
import numpy as np, torch, tvmbench

class MyNet(torch.nn.Conv2d):
    def __init__(self):
        super().__init__(3, 8, 3)

class Masked(torch.nn.Embedding):
    def forward(self, ids, mask):
        return super().forward(ids) * mask[..., None]

x = np.ones((1, 3, 480, 640), np.float32)
module, ids, mask = Masked(9, 8), torch.arange(5)[None], torch.ones(1, 5)
torch.save(MyNet().state_dict(), "weights.pt")
"""

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def commands(block):
    """Each one's arguments, as text."""
    for line in filter(None, (line.partition(" #")[0].strip() for line in block.splitlines())):
        if not line.startswith(NOT_OURS + ELSEWHERE):
            program, _, arguments = line.partition(" ")
            assert program in ("tvmbench", "scripts/tvmbench"), line
            yield arguments


def all_options(command):
    own = {name for parameter in command.params for name in parameter.opts if name[:2] == "--"}
    return own.union(*map(all_options, getattr(command, "commands", {}).values()))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), (path, anchor)
    assert page == PAGES[0] or f"({page.relative_to(ROOT)})" in PAGES[0].read_text()


@each_page
def test_commands_parse(page):
    for language, block in FENCED.findall(page.read_text()):
        assert language in ("sh", "python", "toml", "json", "text")
        for words in map(shlex.split, commands(block) if language == "sh" else ()):
            command = get_command(app)
            while words[0] in getattr(command, "commands", ()) and words[1:]:
                command = command.commands[words.pop(0)]
            command.make_context("tvmbench", words)


def test_every_option_and_function_is_in_the_docs():
    text = "".join(page.read_text() for page in PAGES)
    names = all_options(get_command(app)) | set(tvmbench.__all__)
    assert [name for name in names if not re.search(rf"{name}\b", text)] == []


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """A folder with the files that the examples name."""
    folder = tmp_path_factory.mktemp("desk")
    environment = {**os.environ, "TVMBENCH_HOME": str(folder / "home")}
    signature = "(float[1, 3, 480, 640] pixels) => (float[] logits)"
    body = "a = Conv <strides = [8, 8]> (pixels, w) logits = GlobalAveragePool(a)"
    model = write(folder / "model.onnx", signature, body, w=(16, 3, 8, 8))
    np.savez(folder / "real.npz", pixels=np.ones((1, 3, 480, 640), np.float32))
    cli_json("compile", model, "-o", folder / "model.tvmb", env=environment)
    cli_json("compare", model, "--engines", "tvm,ort", "--repeat", 8, env=environment)
    cli_json("tune", "resnet-56", "--target", "cpu", "--trials", 4, env=environment)
    for name in ("laptop", "server", "runs", "new", "old", "outputs"):
        shutil.copytree(folder / "home/results", folder / name)
    (folder / "models/onnx").mkdir(parents=True)
    shutil.copy(model, folder / "models/onnx")
    (folder / "models/config.json").write_text(
        '[{"model": "model", "input_layers": ["pixels"], "input_shapes": [[1, 3, 480, 640]]}]'
    )
    shutil.copytree(ROOT / "suites", folder / "suites")
    (folder / "configs").mkdir()
    shutil.copy(ROOT / "suites/dlbench-cpu.config", folder / "configs/test.config")
    return folder


@pytest.mark.slow
@pytest.mark.release
@pytest.mark.parametrize(
    "page", [page for page in PAGES if FENCED.search(page.read_text())], ids=lambda page: page.name
)
def test_examples_run(page, desk):
    options = {
        "cwd": desk,
        "env": {**os.environ, "TVMBENCH_HOME": str(desk / "home")},
        "text": True,
    }

    def run(*command):
        done = subprocess.run(command, capture_output=True, **options)
        assert done.returncode == 0, (command, done.stderr)

    def run_command(text):
        for pattern, replacement in SMALLER.items():
            text = re.sub(pattern, replacement, text)
        command = [*COMMAND, *shlex.split(text)]
        if not text.startswith("serve"):
            return run(*command)
        server = servers.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, **options))
        servers.callback(server.terminate)
        assert "Ctrl-C" in server.stdout.readline()
        return None

    with ExitStack() as servers:
        for language, block in FENCED.findall(page.read_text()):
            if language == "sh":
                list(map(run_command, commands(block)))
            elif language == "python":
                (desk / "snippet.py").write_text(NAMES + block)
                run(sys.executable, "snippet.py")
                if "def build" in block:
                    run_command("run snippet.py:build")
            elif language != "text":
                name = "snippet.toml" if language == "toml" else "config.json"
                (desk / name).write_text(block)
                run_command(f"suite {name} --dry-run")
