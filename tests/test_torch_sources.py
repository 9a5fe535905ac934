"""PyTorch models, by every route."""

import pickle
import sys

import numpy as np
import pytest
import torch
from models import cli, cli_json
from torch import nn

import tvmbench
from tvmbench.accuracy import relative_error
from tvmbench.frontends import origin
from tvmbench.frontends.network import Shapes
from tvmbench.frontends.torch import Importer
from tvmbench.progress import Note

pytestmark = pytest.mark.slow

FACTORY = """
import torch
from sizes import WIDTH

def build():
    return torch.nn.Sequential(torch.nn.Conv2d(3, WIDTH, 3), torch.nn.Dropout(), torch.nn.ReLU())
"""


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.drop = nn.Embedding(50, 8), nn.Dropout()
        self.lstm = nn.LSTM(8, 6, batch_first=True, bidirectional=True)

    def forward(self, ids, gain):
        states, _ = self.lstm(self.drop(self.table(ids)))
        return {"states": states * gain, "unused": None, "pooled": states.mean(1)}


def cnn():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 4, 1)
    ).eval()


def agree(outputs, expected):
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    return relative_error(outputs, [y.detach().numpy() for y in expected]) < 1e-4


class Windows(nn.Module):
    def forward(self, x, mask):
        attend, flat = nn.functional.scaled_dot_product_attention, x[0, 0]
        return attend(x, x, x[..., :3], attn_mask=mask), attend(flat, flat, flat, mask[0, 0])


def test_attention_may_have_any_number_of_axes():
    x, mask = torch.randn(2, 3, 2, 5, 8), torch.randn(3, 1, 5, 5)
    assert agree(tvmbench.compile(Windows().eval(), (x, mask))(x, mask), Windows()(x, mask))


def test_a_live_module_is_taken_as_it_is_now(tmp_path):
    module, ids, gain, events = Tagger(), torch.randint(50, (2, 5)), torch.rand(12), []
    model = tvmbench.compile(module, (ids, gain), progress=events.append)
    assert module.drop.training
    assert any(isinstance(event, Note) and "training mode" in event.text for event in events)
    assert [spec.name for spec in model.inputs + model.outputs] == [
        "ids",
        "gain",
        "states",
        "pooled",
    ]
    expected = module.eval()(49 - ids, gain)
    assert agree(model(ids=49 - ids, gain=gain), [expected["states"], expected["pooled"]])
    model.save(tmp_path / "a.tvmb")
    assert not any(x.numpy().tobytes() in (tmp_path / "a.tvmb").read_bytes() for x in (ids, gain))
    with pytest.raises(tvmbench.InputError, match="50 rows"):
        model(ids + 50, gain)

    module.table.weight.data *= 2
    model = tvmbench.compile(module, example_inputs={"gain": gain, "ids": ids}, outputs=["pooled"])
    assert agree(model(gain, ids), [module(ids, gain)["pooled"]])


def test_an_exported_program_takes_another_batch_and_runs_in_pytorch_too(tmp_path):
    batch = ({0: torch.export.Dim("batch", max=64)},)
    program = torch.export.export(cnn(), (torch.rand(2, 3, 9, 9),), dynamic_shapes=batch)
    torch.export.save(program, tmp_path / "a.pt2")
    path = (tmp_path / "a.pt2").rename(tmp_path / "misnamed.pt")
    rows = cli_json("compare", path, "--batch", 3, "--engines", "tvm,torch,ort", "--repeat", 1)
    assert [(row["status"], row["batch"]) for row in rows["results"]] == [("ok", 3)] * 3


def test_torchscript(tmp_path):
    x, path = torch.rand(1, 3, 9, 9), tmp_path / "a.pt"
    (traced := torch.jit._trace.trace(cnn(), x)).save(path)
    assert agree(tvmbench.compile(traced, x)(x), [cnn()(x)])
    with pytest.raises(tvmbench.InputError, match="--input NAME:SHAPE"):
        tvmbench.compile(path)
    assert agree(tvmbench.compile(path, inputs=["image:1x3x9x9"])(image=x), [cnn()(x)])


def test_a_factory_is_run_again_when_what_it_imports_changes(tmp_path):
    (tmp_path / "net.py").write_text(FACTORY)
    for width in (4, 12):
        (tmp_path / "sizes.py").write_text(f"WIDTH = {width}")
        model = tvmbench.compile(f"{tmp_path}/net.py:build", inputs=["x:1x3x5x5"])
        assert model.outputs[0].shape == (1, width, 3, 3)


def test_timm_by_name():
    (row,) = cli_json("run", "timm:test_resnet", "--input", "x:2x3x32x32", "--repeat", 1)["results"]
    assert (row["status"], row["input_shapes"]) == ("ok", {"input": [2, 3, 32, 32]})


def test_a_transformers_folder(tmp_path):
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 24, "vocab_size": 40}
    config = transformers.BertConfig(num_hidden_layers=1, num_attention_heads=2, **sizes)
    module = transformers.BertForTokenClassification(config).eval()
    module.save_pretrained(tmp_path / "bert")
    model = tvmbench.compile(tmp_path / "bert", inputs=["input_ids:2x7"])
    ids, mask = torch.randint(40, (2, 7)), torch.tensor([[1] * 7, [1] * 4 + [0] * 3])
    assert agree(model(ids, mask), [module(ids, mask).logits])


def test_a_transformers_folder_is_opened_offline(tmp_path, monkeypatch):
    import huggingface_hub

    from tvmbench.frontends.transformers import load, transformers

    def read(*_, **__):
        raise LookupError(f"offline: {huggingface_hub.is_offline_mode()}")

    monkeypatch.setattr(transformers.AutoConfig, "from_pretrained", read)
    with pytest.raises(LookupError, match="offline: True"):
        load(origin.Origin("hf", "", "", tmp_path))


class Trap:
    def __reduce__(self):
        return print, ("unpickled",)


@pytest.mark.parametrize(
    "save",
    [
        lambda path: torch.save(cnn().state_dict(), path),
        lambda path: torch.save(Trap(), path),
        lambda path: torch.save(Trap(), path, _use_new_zipfile_serialization=False),
        lambda path: path.write_bytes(pickle.dumps(Trap())),
    ],
)
def test_weights_and_pickles_are_never_opened(save, tmp_path):
    save(tmp_path / "a.pt")
    done = cli("run", tmp_path / "a.pt")
    assert (done.returncode, done.stdout) == (2, "")
    assert "module.py:factory" in done.stderr


class KnownToMiscompile(nn.Module):
    """TVM's own importer for PyTorch gets each of these wrong, in silence."""

    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm2d(3)
        self.norm.running_mean += 0.5

    def forward(self, x):
        return torch.add(x, x.flip(1), alpha=3), nn.functional.interpolate(x, 13), self.norm(x)


def test_what_stock_tvm_miscompiles():
    module, x = KnownToMiscompile().eval(), torch.rand(1, 3, 10, 10)
    assert agree(tvmbench.compile(module, x)(x), module(x))


def test_what_the_exporter_gets_wrong_is_right_or_refused():
    module, x = nn.AvgPool2d(2, divisor_override=3), torch.rand(1, 3, 4, 4)
    try:
        model = tvmbench.compile(module, x)
    except tvmbench.WrongOutputError:
        return
    assert agree(model(x), [module(x)])


def test_a_program_that_was_exported_with_dropout_on(tmp_path):
    torch.export.save(torch.export.export(nn.Dropout(), (torch.rand(4, 9),)), tmp_path / "a.pt2")
    with pytest.raises(tvmbench.InputError, match="training mode"):
        tvmbench.compile(tmp_path / "a.pt2")


@pytest.mark.parametrize(
    ("text", "kind", "member", "pretrained"),
    [
        ("timm:resnet18", "timm", "resnet18", False),
        ("timm:resnet18.a1_in1k", "timm", "resnet18.a1_in1k", True),
        ("hf:timm/resnet18.a1_in1k", "timm", "resnet18.a1_in1k", True),
        ("hf:google/vit-base-patch16-224", "hf", "google/vit-base-patch16-224", False),
        ("keras:Xception", "keras", "Xception", False),
    ],
)
def test_library_names(text, kind, member, pretrained):
    found = origin.resolve(text)
    assert (found.kind, found.member, found.pretrained) == (kind, member, pretrained)


def test_what_is_no_model():
    with pytest.raises(tvmbench.InputError, match="Cannot import a dict"):
        tvmbench.compile({"weight": np.zeros(3)})


def test_a_factory_is_known_by_its_inputs_names_and_for_training_by_its_code(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (path := tmp_path / "net.py").write_text(
        "import torch, backward_pass\n"
        "class Net(torch.nn.Module):\n"
        "    def forward(self, first): return -first\n"
        "def build(): return Net(), torch.ones(2)\n"
    )
    (helper := tmp_path / "backward_pass.py").touch()

    def opened():
        return Importer(origin.resolve(f"{path}:build"), Shapes())

    before = opened().fingerprint()
    assert opened().fingerprint() == before
    path.write_text(path.read_text().replace("first", "second"))
    assert opened().fingerprint() != before
    code = opened().imported_code()
    helper.write_text("SLOPE = 2")
    assert opened().imported_code() != code
