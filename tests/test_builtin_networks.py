import shutil

import pytest
import torch

import tvmbench
from tvmbench.accuracy import limits, relative_error
from tvmbench.frontends import architectures, builtin
from tvmbench.frontends.torch_sources import build

pytestmark = pytest.mark.slow

NAMES = [manifest.name for manifest in builtin.manifests()]
UNLIKE = {"resnet-18", "mobilenet_v3", "squeezenet_v1.1", "bert-base"}


@pytest.mark.release_with(*set(NAMES) - UNLIKE)
@pytest.mark.parametrize("name", NAMES)
def test_network_matches_its_source(name, home):
    (row,) = tvmbench.run(name, repeat=1, warmup=0).results
    shutil.rmtree(home)  # together the exports take gigabytes
    assert row.status == "ok", row.reason
    assert row.rel_error < limits("float32").network


@pytest.mark.release_with("mobilenet_v2", "convnext-tiny", "resnet-56")
@pytest.mark.parametrize(
    "name",
    ["resnet-18", "mobilenet_v2", "squeezenet_v1.1", "convnext-tiny", "fcn5", "resnet-56"],
)
def test_the_check_would_notice_a_fault_in_any_layer(name):
    manifest = builtin.find(name)
    module, x = build(manifest), torch.randn(1, *manifest.input)
    expected = module(x).numpy()
    for layer in module.modules():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear):
            weights = layer.weight.clone()
            layer.weight.copy_(weights.roll(1, dims=0))
            assert relative_error([module(x).numpy()], [expected]) > 10 * limits("float32").network
            layer.weight.copy_(weights)


def test_our_bert_is_the_published_one():
    import transformers

    sizes = {"hidden_size": 128, "intermediate_size": 512, "vocab_size": 50}
    config = transformers.BertConfig(num_hidden_layers=2, num_attention_heads=2, **sizes)
    theirs, ours = transformers.BertModel(config).eval(), architectures.Bert(2, 2, 50)
    theirs.load_state_dict(ours.state_dict())
    ids, mask = torch.randint(50, (2, 9)), torch.ones(2, 9, dtype=torch.int64).tril(5)
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2}
    torch.testing.assert_close(ours(**inputs), dict(theirs(**inputs)))


@pytest.mark.parametrize(
    ("name", "parameters", "scores"),
    [
        ("fcn-r", 785 * 2048 + 2049 * 4096 + 4097 * 1024 + 1025 * 10, (2, 10)),
        ("alexnet-r", 76 * 32 + 801 * 32 + 801 * 64 + 577 * 10, (2, 10)),
        ("resnet-56", 853_018, (2, 10)),  # the paper's 0.85 million
        ("lstm", 10_000 * 256 + 2 * 4 * 256 * 514 + 257 * 10_000, (2 * 32, 10_000)),
    ],
)
def test_dlbench_networks_have_their_published_sizes(name, parameters, scores):
    manifest = builtin.find(name)
    module = build(manifest)
    x = torch.ones(2, *manifest.input, dtype=torch.int64 if manifest.tokens else torch.float32)
    assert sum(parameter.numel() for parameter in module.parameters()) == parameters
    assert module(x).shape == scores
