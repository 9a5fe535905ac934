"""Tunes a network with stock MetaSchedule as TVM's tutorial does, and keeps its progress.

It runs as a program of its own, on the cores of its affinity: `python stock.py NETWORK FOLDER`.
"""

import json
import os
import re
import shutil
import sys
import time
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import numpy as np
import psutil

from tvmbench.frontends import importer
from tvmbench.progress import silent
from tvmbench.settings import Settings

TRIALS, MOST_PER_TASK = 512, 16
_LOG = "logs/tvm.s_tir.meta_schedule.logging.task_scheduler.log"
_BUSY = "busy.txt"  # CPU time over wall time
_RECORDS, _WORKLOADS = "database_tuning_record.json", "database_workload.json"
_MODULE, _ARGUMENTS, _TARGET = "module.json", "arguments.npz", "target.json"


def tune(name: str, folder: Path) -> None:
    import torch
    import tvm
    from tvm import relax
    from tvm.relax.frontend.torch import from_exported_program
    from tvm.s_tir.meta_schedule import relax_integration
    from tvm.s_tir.meta_schedule.builder import LocalBuilder

    from tvmbench.frontends.torch_sources import open_source

    chosen = Settings.resolve([name], {"target": "cpu"}, silent)
    network = importer.load(chosen.sources[0], chosen.shapes, silent)
    inputs = network.sample_inputs()
    with torch.no_grad():
        module = open_source(network.origin).module
        program = torch.export.export(module, tuple(map(torch.from_numpy, inputs)))
    module, weights = relax.frontend.detach_params(
        from_exported_program(program, keep_params_as_input=True)
    )
    target = {**chosen.device.llvm_target, "num-cores": chosen.device.threads}
    folder.mkdir(parents=True)
    (folder / _MODULE).write_text(tvm.ir.save_json(module))
    (folder / _TARGET).write_text(json.dumps(target))
    np.savez(folder / _ARGUMENTS, *inputs, *(weight.numpy() for weight in weights["main"]))

    target = tvm.target.Target(target)
    fused = relax.get_pipeline("zero")(relax.transform.DecomposeOpsForInference()(module))
    tasks = len(relax_integration.extract_tasks(fused, target))
    each = min(MOST_PER_TASK, TRIALS // tasks)  # so that no task is left out
    # MetaSchedule starts a worker for each of the machine's cores, whatever its affinity.
    psutil.cpu_count = lambda logical=True: len(os.sched_getaffinity(0))
    # Its builders take half a minute to start, and with the usual limit every build times out.
    LocalBuilder._cls.__init__.__kwdefaults__["timeout_sec"] = 300.0
    relax.get_pipeline(
        "static_shape_tuning",
        target=target,
        work_dir=str(folder),
        total_trials=TRIALS,
        max_trials_per_task=each,
    )(module)
    me = psutil.Process()
    used = sum(sum(each.cpu_times()[:4]) for each in (me, *me.children()))
    (folder / _BUSY).write_text(str(used / (time.time() - me.create_time())))


def timeline(folder: Path) -> list[tuple[float, int]]:
    """Seconds and trials at the end of each batch, from MetaSchedule's own log.

    Time in which another program had its core is not counted.
    """
    log, busy = (folder / _LOG).read_text(), min(float((folder / _BUSY).read_text()), 1)
    lines = re.findall(r"^(\S+ \S+) \[INFO\] (.*)", log, re.MULTILINE)
    began, points, trials = datetime.fromisoformat(lines[0][0]), [], 0
    for (_, text), (then, _) in pairwise(lines):
        if sent := re.search(r"Sending (\d+) sample", text):
            trials += int(sent[1])
        elif "to runner" in text:
            points.append((busy * (datetime.fromisoformat(then) - began).total_seconds(), trials))
    return points


class AsOf:
    """The network as it was after so many trials, loaded on the VM."""

    def __init__(self, folder: Path, trials: int) -> None:
        import tvm
        from tvm import relax

        then = folder / f"after-{trials}"
        then.mkdir(exist_ok=True)
        shutil.copy(folder / _WORKLOADS, then)
        lines = (folder / _RECORDS).read_text().splitlines(keepends=True)
        (then / _RECORDS).write_text("".join(lines[:trials]))
        target = tvm.target.Target(json.loads((folder / _TARGET).read_text()))
        module = relax.get_pipeline(
            "static_shape_tuning", target=target, work_dir=str(then), total_trials=0
        )(tvm.ir.load_json((folder / _MODULE).read_text()))
        self._main = relax.VirtualMachine(tvm.compile(module, target), tvm.cpu())["main"]
        with np.load(folder / _ARGUMENTS) as archive:
            self._arguments = [tvm.runtime.tensor(archive[name]) for name in archive.files]

    def run(self) -> object:
        return self._main(*self._arguments)

    def outputs(self) -> list[np.ndarray]:
        return [output.numpy() for output in self.run()]


if __name__ == "__main__":
    tune(sys.argv[1], Path(sys.argv[2]))
