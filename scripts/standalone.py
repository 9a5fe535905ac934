"""Each engine as its own documentation has people run it, with none of tvmbench's measuring.

`python standalone.py ENGINE FILE THREADS` times MobileNetV2, which FILE holds for the engines that
read one. For each number on stdin, it prints the milliseconds of so many calls.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1")
NETWORK = "mobilenet_v2"  # torchvision and Keras both have it, with the same layers
IMAGE = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)


def tvm(file, threads):
    import tvmbench

    model = tvmbench.load(file)
    return lambda: model(IMAGE)


def torch(file, threads, compiled=False):
    os.environ["TORCHINDUCTOR_FREEZING"] = "1"
    import torch
    import torchvision

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    model = torchvision.models.mobilenet_v2().eval().to(memory_format=torch.channels_last)
    x = torch.from_numpy(IMAGE).to(memory_format=torch.channels_last)
    if compiled:
        model = torch.compile(model)
        return lambda: model(x)
    return torch.inference_mode()(lambda: model(x))


def tensorflow(file, threads, xla=False):
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(threads)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    model = tf.keras.applications.MobileNetV2(weights=None)
    function = tf.function(lambda x: model(x, training=False), jit_compile=xla)
    x = tf.constant(IMAGE.transpose(0, 2, 3, 1))
    return lambda: function(x)


def onnxruntime(file, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, {"input": IMAGE})


def openvino(file, threads):
    import openvino

    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    model = openvino.compile_model(file, "CPU", {**settings, "INFERENCE_NUM_THREADS": threads})
    return lambda: model([IMAGE])


def mnn(file, threads):
    import _tools  # `MNN.tools` would contact a logging service
    import MNN

    with tempfile.TemporaryDirectory() as folder:
        paths = ["--modelFile", file, "--MNNModel", f"{folder}/m.mnn"]
        _tools.mnnconvert(["mnnconvert", "-f", "ONNX", "--bizCode", "plain", *paths])
        runtime = MNN.nn.create_runtime_manager(({"backend": "CPU", "numThread": threads},))
        net = MNN.nn.load_module_from_file(paths[-1], [], [], runtime_manager=runtime)
    x = MNN.expr.const(IMAGE, list(IMAGE.shape), MNN.expr.NCHW)
    return lambda: net.forward([x])[0].read()


def ncnn(file, threads):
    import ncnn
    import onnx

    net = ncnn.Net()
    net.opt.num_threads = threads
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(onnx.load(file), f"{folder}/m.onnx")
        pnnx = Path(sys.executable).with_name("pnnx")
        subprocess.run([pnnx, "m.onnx", "fp16=0"], cwd=folder, check=True, capture_output=True)
        net.load_param(f"{folder}/m.ncnn.param")
        net.load_model(f"{folder}/m.ncnn.bin")
    x = ncnn.Mat(IMAGE[0]).clone()

    def run():
        with net.create_extractor() as extractor:
            extractor.input("in0", x)
            extractor.extract("out0")

    return run


ENGINES = {f.__name__: f for f in (tvm, torch, tensorflow, onnxruntime, openvino, mnn, ncnn)}
ON_REQUEST = {
    "torch-compile": lambda *given: torch(*given, compiled=True),
    "tensorflow-xla": lambda *given: tensorflow(*given, xla=True),
}


def main(name, file, threads):
    with os.fdopen(os.dup(1), "w") as answers:
        os.dup2(2, 1)  # some engines chatter on stdout
        call = (ENGINES | ON_REQUEST)[name](file, int(threads))
        for line in sys.stdin:
            times = []
            for _ in range(3 + int(line)):
                start = time.perf_counter()
                call()
                times.append(1e3 * (time.perf_counter() - start))
            time.sleep(0.5)  # until its threads have stopped spinning
            print(*times[3:], file=answers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
