"""What NVIDIA's compiler says of the default kernels for an H100. No GPU is needed."""

import argparse
import re
from collections import defaultdict
from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

from comparisons import table

from tvmbench.compiler.compiler import Compiler
from tvmbench.devices.gpu import Gpu
from tvmbench.integers import round_up
from tvmbench.kernels import catalog
from tvmbench.progress import silent
from tvmbench.settings import Settings
from tvmbench.toolchains import cuda
from tvmbench.workloads import Kernel

NETWORKS = ("resnet-50", "mobilenet_v2", "bert-base")
# Of one multiprocessor, from the table of compute capabilities in NVIDIA's programming guide:
_THREADS, _BLOCKS, _REGISTERS, _SHARED_BYTES, _RESERVED_BYTES = 2048, 32, 65536, 228 << 10, 1 << 10
_LOAD = re.compile(rb"ld\.global\S*?(?:\.v(\d))?\.[a-z](\d+)\s")


class Usage(NamedTuple):
    registers: int
    spilled: int
    occupancy: float  # of a multiprocessor's threads, if the grid is large enough
    blocks_each: float
    loaded: int  # bytes, over the loads in the code
    wide: int  # those among them that come 16 at a time


def gpu_code(options: argparse.Namespace) -> None:
    lines = []
    for dtype in ("float32", "float16"):
        by_stage = defaultdict(list)
        for kernel, gpu in dict.fromkeys(_kernels(dtype)):
            for stage, usage in _launches(kernel, gpu):
                by_stage[stage].append(usage)
        for stage, usages in sorted(by_stage.items()):
            registers, spilled, occupancy, blocks, loaded, wide = zip(*usages, strict=True)
            shares = (
                f"{min(occupancy):.0%}",
                f"{median(blocks):.1f}",
                f"{sum(wide) / sum(loaded):.0%}",
            )
            lines.append([stage, dtype, len(usages), max(registers), sum(spilled), *shares])
    headings = ["Most registers", "Spilled", "Least occupancy", "Blocks a unit", "16-byte loads"]
    table(["Launch", "Type", "Kernels", *headings], lines)


def _kernels(dtype: str) -> Iterator[tuple[Kernel, Gpu]]:
    chosen = Settings.resolve(NETWORKS, {"model": "h100"}, silent, may_be_absent=True)
    with Compiler(chosen.device, silent) as compiler:
        for source in chosen.sources:
            program = compiler.lower(chosen.load(source, silent), dtype).program
            yield from ((kernel, chosen.device) for kernel in program.kernels)


def _launches(kernel: Kernel, gpu: Gpu) -> Iterator[tuple[str, Usage]]:
    from tvmbench.kernels.gpu.build import generate  # both import TVM
    from tvmbench.kernels.gpu.code import Launches

    schedule, written = catalog.ranked(kernel.work, gpu)[0], Launches(kernel, gpu)
    schedule.emit(written, kernel, gpu)
    for code in written.added:
        compiled = cuda.compile_module(generate(code.stage, code.finish(), gpu), gpu)
        registers, spilled, shared = (
            compiled.reported(what) or 0 for what in ("registers", "bytes spill", "bytes smem")
        )
        threads = round_up(code.threads, gpu.warp)
        resident = min(
            _BLOCKS,
            _THREADS // threads,
            _REGISTERS // (round_up(registers, 8) * threads),
            _SHARED_BYTES // (shared + _RESERVED_BYTES),
        )
        loads = [int(count or 1) * int(bits) // 8 for count, bits in _LOAD.findall(compiled.ptx)]
        fill = resident * threads / _THREADS, code.blocks / gpu.units
        usage = Usage(registers, spilled, *fill, sum(loads), 16 * loads.count(16))
        yield f"{schedule.template.removeprefix('gpu_')}: {code.stage}", usage
