"""Small ONNX models, and helpers that run them through tvmbench and ONNX Runtime."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

from tvmbench.frontends.network import SIGNATURE_FILE, Network, Shapes, Signature
from tvmbench.graph.program import GenericStep, Program, TemplateStep
from tvmbench.runtime.build import Build

COMMAND = [sys.executable, "-m", "tvmbench"]


def write(path, signature, body, opset=18, seed=0, **weights):
    """Save a model given in ONNX's text form. A tuple in `weights` is the shape of random ones."""
    header = f'<ir_version: 9, opset_import: ["": {opset}, "acme": 1]>'
    model = onnx.parser.parse_model(f"{header} model {signature} {{ {body} }}")
    rng = np.random.default_rng(seed)
    for name, value in weights.items():
        if isinstance(value, tuple):
            scale = np.sqrt(np.prod(value[1:]))
            value = (rng.standard_normal(value) / scale).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    for node in model.graph.node:
        node.name = f"make_{node.output[0]}"
    onnx.save(model, path)
    return path


def small_cnn(path, batch="1", seed=0):
    """Three tunable kernels: two convolutions and a depthwise one."""
    body = """
        a = Conv <pads = [1, 1, 1, 1]> (x, w1, b1)
        b = Relu(a)
        c = Conv <pads = [1, 1, 1, 1]> (b, w2)
        d = Add(c, b)
        y = Conv <group = 32, strides = [2, 2]> (d, w3)
    """
    weights = {"w1": (32, 3, 3, 3), "b1": (32,), "w2": (32, 32, 3, 3), "w3": (32, 1, 3, 3)}
    signature = f"(float[{batch}, 3, 20, 24] x) => (float[{batch}, 32, 9, 11] y)"
    return write(path, signature, body, seed=seed, **weights)


class Lowering:
    """A model taken through the whole compiler in this process, with default schedules."""

    def __init__(self, path, cpu):
        from tvmbench.frontends import onnx as frontend
        from tvmbench.graph.lower import lower
        from tvmbench.kernels import catalog
        from tvmbench.kernels.build import build
        from tvmbench.runtime.executor import Executor

        folder = Path(tempfile.mkdtemp(dir=path.parent))
        frontend.convert(path, Shapes(), folder)
        signature = Signature.model_validate_json((folder / SIGNATURE_FILE).read_bytes())
        network = Network(path.name, str(path), folder, signature)
        lower(network.onnx_path, cpu, folder)
        self.program = Program.read(folder)
        schedules = {k: catalog.ranked(k.work, cpu)[0] for k in self.program.kernels}
        kernels = {k: (s, build(k, s, cpu)) for k, s in schedules.items()}
        executor = Executor(Build(network, folder, cpu, kernels))
        executor.error()  # a second run shows whether the first left anything behind
        self.error = executor.error()
        self.kernels = [s.kernel for s in self.program.steps if isinstance(s, TemplateStep)]
        self.ops = [kernel.work.op for kernel in self.kernels]
        self.generic = [s.symbol for s in self.program.steps if isinstance(s, GenericStep)]


def onnxruntime_outputs(path, **inputs):
    import onnxruntime

    return onnxruntime.InferenceSession(path).run(None, inputs)


def cli(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=900, **options)


def cli_json(*arguments, **options):
    done = cli(*arguments, "--json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def logged(home):
    """Every whole line of the user's logs."""
    texts = [path.read_text() for path in sorted(home.glob("logs/*.jsonl"))]
    lines = [line for text in texts for line in text.splitlines(keepends=True)]
    return [json.loads(line) for line in lines if line.endswith("\n")]
