"""What is particular to each driver, and to finding a device."""

import json
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from models import Lowering, cli, cli_json, logged, mixed_network, small_cnn, write

import tvmbench
from tvmbench.compiler.compiler import Compiler
from tvmbench.devices import discovery, presets
from tvmbench.devices.discovery import Survey
from tvmbench.frontends import importer, origin
from tvmbench.frontends.network import Shapes
from tvmbench.kernels import binary, catalog
from tvmbench.kernels.build import build
from tvmbench.logs import store
from tvmbench.logs.history import History
from tvmbench.progress import silent
from tvmbench.runtime import saved
from tvmbench.tuning.task import make_tasks
from tvmbench.tuning.trials import Lab
from tvmbench.workloads import Conv, Dense, Kernel, Pool

H100 = presets.find("h100").gpu


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """Call it for what the stand-in libraries were asked since the last time."""
    path = tmp_path / "calls.jsonl"
    monkeypatch.setenv("STANDIN_RECORD", str(path))

    def read():
        lines = path.read_text().splitlines()
        path.unlink()
        return list(map(json.loads, lines))

    return read


@pytest.mark.slow
def test_cuda_replays_one_graph_on_the_device_asked_for(use_rig, calls, tmp_path):
    use_rig("cuda-interpreted")
    path, file = small_cnn(tmp_path / "model.onnx"), tmp_path / "model.tvmb"
    made = tvmbench.export(path, file, target="cuda")
    calls()
    (row,) = tvmbench.run(file, device=1, repeat=2, warmup=0).results
    seen = calls()
    assert row.status == "ok"
    assert {call["device"] for call in seen} == {1}
    assert sum(call["call"] == "launch" for call in seen) == made.launches  # only the first run
    assert {call["launches"] for call in seen if call["call"] == "graph"} == {made.launches}


FREEING = """
import sys, threading
sys.modules["torch"] = None  # it would load the real CUDA
from tvmbench.devices import presets
from tvmbench.drivers import cuda_vm

buffers = [cuda_vm.CudaVm(presets.find("h100").gpu).allocate(64)]
with cuda_vm._turns:  # as a capture does
    (other := threading.Thread(target=buffers.clear)).start()
    other.join(0.3)
    assert other.is_alive()
other.join()
"""


def test_cuda_frees_nothing_while_another_thread_captures(use_rig):
    use_rig("cuda-interpreted")
    done = subprocess.run([sys.executable, "-c", FREEING], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


FAULTING = """
import sys
sys.modules["torch"] = None
from standins import cuda
from tvmbench.drivers import cuda as driver, memory
from tvmbench.drivers.driver import calls_of, connect
from tvmbench.kernels import build, catalog
from tvmbench.workloads import Kernel, Scale

# As NVIDIA's do, these report an earlier fault.
free = cuda.cudaFree
cuda.cudaFree = lambda address: cuda.cudaGetLastError() or free(address)
cuda.cuModuleUnload = cuda.cudaGraphExecDestroy = lambda handle: cuda.cudaGetLastError()

gpu, work = driver.devices("cuda")[0], Scale(rows=4, channels=8)
built, device = build.build(Kernel(work), catalog.ranked(work, gpu)[0], gpu), connect(gpu)

def run(size):
    replay = device.prepare(calls_of(built, [memory.allocate(device, size) for _ in range(3)]))
    replay.run()
    return replay

run(128)
assert not cuda._memory.blocks
dropped, kept_until_exit = run(128), run(128)
try:
    run(16)
except RuntimeError:
    del dropped
    print("survived")
"""


@pytest.mark.slow
def test_a_process_outlives_a_fault_of_its_cuda_device(use_rig):
    use_rig("cuda-interpreted")
    done = subprocess.run([sys.executable, "-c", FAULTING], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "survived\n"), done.stderr
    assert "Exception ignored" not in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(("name", "tensor_cores"), [("cuda-turing", 1), ("cuda-pascal", 0)])
def test_float16_on_older_nvidia_chips(use_rig, name, tensor_cores):
    """Turing has a shallower tensor-core instruction, and NVRTC no longer knows Pascal."""
    rig = use_rig(name)
    work = Conv(batch=1, height=9, width=9, channels=40, filters=48, kernel=(3, 3), dtype="float16")
    schedule = catalog.ranked(work, rig.device)[0]
    assert schedule.tensor_cores == tensor_cores
    assert rig.error(Kernel(work), schedule) < 1e-3


@pytest.mark.slow
def test_a_kernel_that_faults_the_device_costs_one_trial(use_rig, home):
    gpu, kernel = use_rig("cuda-interpreted").device, Kernel(Dense(rows=4, depth=64, columns=32))
    schedules = catalog.ranked(kernel.work, gpu)[:3]
    (task,) = make_tasks(Counter([kernel]), {kernel.work: schedules[0]}, gpu, History())
    too_large = build(Kernel(replace(kernel.work, rows=400)), schedules[1], gpu)
    binary.save(replace(too_large, symbol=binary.symbol_of(kernel, schedules[1], gpu)))
    with Compiler(gpu, silent) as compiler, Lab(compiler, store.Writer(store.own_folder())) as lab:
        lab.run(task, *lab.build([(task, schedules)]))
    status = {tuple(r["knobs"].values()): r["status"] for r in logged(home)}
    assert [status[tuple(s.knobs.values())] for s in schedules] == ["ok", "failed", "ok"]


@pytest.mark.slow
def test_hip_is_given_the_plan(use_rig, calls, tmp_path):
    """The stand-in computes nothing, so the outputs are wrong, and must be refused."""
    path, file = mixed_network(tmp_path / "model.onnx"), tmp_path / "model.tvmb"
    use_rig("rocm-recorded")
    with pytest.MonkeyPatch.context() as without_hip:
        without_hip.setattr(discovery, "survey", lambda names: [Survey("rocm", missing="absent")])
        assert tvmbench.export(path, file, model="gfx90a").rel_error is None
    (row,) = tvmbench.run(file, device=1).results
    assert (row.status, row.target, row.device) == ("wrong", "rocm", "AMD Instinct MI210")

    seen, plan = calls(), saved.read(file).plan()
    assert {call["device"] for call in seen} == {1}
    kinds = "".join(call["call"][0] for call in seen)
    launches = [call for call in seen if call["call"] == "launch"][: kinds.count("l") // 2]
    one_run = "l" * len(launches) + "s"  # the first is timed, and the second checked
    assert kinds.endswith("ww" + 2 * one_run + "rr")  # inputs, launches and a wait, outputs

    sizes = {call["address"]: call["size"] for call in seen if call["call"] == "malloc"}
    filled = {call["address"] for call in seen if call["call"] == "write"}
    recorded, addresses = iter(launches), {}
    for step in plan.steps:
        for launch in plan.binaries[step.symbol].launches:
            call = next(recorded)
            assert (call["name"], *call["grid"], *call["block"]) == (
                launch.name,
                *launch.grid,
                *launch.block,
            )
            for number, pointer in zip(launch.arguments, call["pointers"], strict=True):
                if number < len(step.operands):
                    place = step.operands[number]
                    assert addresses.setdefault((place.space, place.start), pointer) == pointer
                    assert sizes[pointer] >= place.size
                    assert (pointer in filled) == (place.space != "arena")
    assert next(recorded, None) is None
    assert len(set(addresses.values())) == len(addresses)


@pytest.mark.slow
def test_vulkan_folds_a_grid_that_is_too_long(use_rig):
    rig = use_rig("vulkan")
    work = Pool(op="max_pool2d", batch=1, height=1450, width=1450, channels=1, kernel=(1, 2))
    schedule = next(s for s in catalog.ranked(work, rig.device) if (s.width, s.threads) == (1, 32))
    assert build(Kernel(work), schedule, rig.device).launches[0].grid[0] > 65535
    assert rig.error(Kernel(work), schedule) == 0


@pytest.mark.slow
def test_weights_larger_than_a_buffer_are_split(use_rig, tmp_path):
    gpu = replace(use_rig("vulkan").device, buffer_bytes=40_000)
    body = """
        a = Conv <pads = [1, 1, 1, 1]> (x, w1, b1)
        b = Add(a, x)
        c = Flatten(b)
        d = Gemm <transB = 1> (c, w2, b2)
        y = Relu(d)
    """
    weights = {"w1": (44, 44, 3, 3), "b1": (44,), "w2": (75, 264), "b2": (75,)}
    path = write(tmp_path / "a.onnx", "(float[2, 44, 2, 3] x) => (float[2, 75] y)", body, **weights)
    with Compiler(gpu, silent) as compiler:
        lowered = compiler.lower(importer.load(origin.resolve(path), Shapes(), silent))
        selection = compiler.best_known(lowered, History())
    places = [place for step in selection.build.plan().steps for place in step.operands]
    assert max(place.size for place in places) <= gpu.buffer_bytes
    assert selection.error < 1e-5

    too_small = Compiler(replace(gpu, buffer_bytes=1000), silent)
    with too_small, pytest.raises(tvmbench.InputError, match="smaller batch"):
        too_small.lower(lowered.network)


@pytest.mark.slow
@pytest.mark.pitfall("Vulkan lacked float16, and ROCm failed deep inside LLVM")
def test_doctor_runs_a_kernel_or_names_the_remedy(use_rig):
    for name in ("opencl", "vulkan"):
        use_rig(name)
    findings = cli_json("doctor")["targets"]
    assert {each["target"] for each in findings} == {"cpu", *discovery.TARGETS}
    for each in findings:
        assert each["status"] == "ok" or each["target"] not in ("cpu", "opencl", "vulkan")
        assert 0 < each["rel_error"] < 1e-5 if each["status"] == "ok" else each["reason"]


@pytest.mark.slow
def test_doctor_fails_a_device_that_computes_nothing(use_rig, monkeypatch):
    use_rig("rocm-recorded")
    survey = discovery.survey
    monkeypatch.setattr(discovery, "survey", lambda: survey(["rocm"]))
    assert [(each.target, each.status) for each in tvmbench.doctor()] == [
        ("cpu", "ok"),
        ("rocm", "failed"),
        ("rocm", "failed"),
    ]


@pytest.mark.slow
def test_a_missing_device_is_refused_and_nothing_falls_back(use_rig, home, monkeypatch):
    use_rig("opencl")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    for command in ("tune", "run", "compare"):
        done = cli(command, "resnet-18", "--target", "cuda", "--model", "h100")
        assert (done.returncode, done.stdout) == (2, "")
        assert all(part in done.stderr for part in ("NVIDIA", "opencl", "compile --model", "--rpc"))
    assert (
        "no opencl device 9" in cli("run", "resnet-18", "--target", "opencl", "--device", 9).stderr
    )
    assert not home.exists()


def test_the_default_is_a_real_gpu_and_never_a_software_one(monkeypatch):
    pocl = replace(H100, target="opencl", software=True)
    machine = {"opencl": Survey("opencl", (pocl,))}

    def default():
        return discovery.find(None, None, None, None, notes.append).device

    notes = []
    monkeypatch.setattr(discovery, "_GPU_FILES", ("null",))
    monkeypatch.setattr(discovery, "survey", lambda n: [machine.get(t, Survey(t)) for t in n])
    assert (default().target, notes) == ("cpu", [])
    machine["cuda"] = Survey("cuda", (H100,), missing="NVRTC is missing.")
    assert default().target == "cpu"
    assert "NVRTC is missing" in notes[0].text
    machine["cuda"] = Survey("cuda", (H100,))
    assert default() == H100


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = CumSum(x, axis)", "cumsum for vulkan: it has no schedule"),
        ("y, i = TopK(x, count)", "topk for vulkan: it calls a library"),
        ("a = ArgMax(x) y = Cast <to = 1> (a)", r"cannot take ArgMax \(node 'make_a'"),
    ],
)
def test_an_operator_that_a_gpu_cannot_run_is_named(body, message, tmp_path):
    constants = {"axis": np.array(1), "count": np.array([2])}
    path = write(tmp_path / "a.onnx", "(float[40, 50] x) => (float[] y)", body, **constants)
    with pytest.raises(tvmbench.InputError, match=message):
        Lowering(path, presets.find("h100").under("vulkan"))
