"""Reads other programs' logs. A convolution's tiles become a seed, and the rest is explained."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from math import prod
from statistics import fmean
from typing import Any

from tvmbench import bounds
from tvmbench.devices import presets
from tvmbench.devices.cpu import Cpu, Isa
from tvmbench.devices.device import Device
from tvmbench.devices.gpu import Gpu
from tvmbench.devices.targets import TARGETS
from tvmbench.errors import InputError
from tvmbench.logs.record import Record, parse
from tvmbench.workloads import Conv, Tail

_GPU_STYLE = ("conv2d_nchw.cuda", "depthwise_conv2d_nchw.cuda")
_X86_STYLE = ("conv2d_NCHWc.x86", "depthwise_conv2d_NCHWc.x86")
_OLD_NAMES = {
    ("topi_nn_conv2d", "direct"): "conv2d_nchw.cuda",
    ("topi_nn_conv2d", "winograd"): "conv2d_nchw_winograd.cuda",
    ("topi_nn_depthwise_conv2d_nchw", "direct"): "depthwise_conv2d_nchw.cuda",
    ("topi_x86_conv2d_NCHWc", "direct"): "conv2d_NCHWc.x86",
    ("topi_x86_depthwise_conv2d_NCHWc_from_nchw", "direct"): "depthwise_conv2d_NCHWc.x86",
}
_UNKNOWN_UNITS = 32
_MOST_AXES = 8  # of a shape or a split

# Of a thread's share and a block's, along the filters, the rows and the columns.
_Tiles = Sequence[tuple[int, int]]


@dataclass(frozen=True)
class Seed:
    record: Record
    seconds: float  # only to pick among one file's records


class _UnusableError(Exception):
    pass


def read(text: bytes) -> Seed | str | None:
    """A seed, or why the line gives none. None if it is in no format known here."""
    try:
        match json.loads(text):
            case {
                "input": [target, name, arguments, _],
                "config": {"entity": knobs},
                "result": result,
            }:
                return _autotvm(target, name, arguments, knobs, result)
            case {"v": float(), "i": [target, task, arguments, _, _, config], "r": result}:
                name = _OLD_NAMES.get((task, config["t"]), task)
                return _autotvm(target, name, arguments, config["e"], result)
            case {"v": str(version), "i": [[key, target, *_], [_, steps]], "r": result}:
                return _ansor(version, json.loads(key), target, steps, result)
            case [int(), [[_, _], _, _, _]] | [str(), str()]:
                return "MetaSchedule: its traces fit only the IR that they were made from"
    except _UnusableError as reason:
        return str(reason)
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError):
        return None
    except (ArithmeticError, AttributeError, LookupError, OSError, TypeError, ValueError):
        return "AutoTVM or Ansor: a field is missing, malformed or past its limit"
    return None


def _autotvm(target: str, name: str, arguments: Any, entity: Any, result: Any) -> Seed:
    if name not in _GPU_STYLE + _X86_STYLE:
        raise _UnusableError(f"AutoTVM: no template here is like {name}")
    (_, image, dtype), (_, weights, _), stride, padding, dilation, *layouts, _ = arguments
    if layouts[:1] not in ([], ["NCHW"]) or dtype not in ("float32", "float16"):
        raise _UnusableError("AutoTVM: not an NCHW convolution of floats")
    (batch, channels, height, width), weights = _numbers(image), _numbers(weights)
    groups = channels if "depthwise" in name else 1
    conv = Conv(
        batch=batch,
        height=height,
        width=width,
        channels=channels,
        filters=weights[0] * (weights[1] if groups > 1 else 1),
        groups=groups,
        kernel=_several(weights[2:], 2),
        stride=_several(stride, 2),
        dilation=_several(dilation, 2),
        padding=_several(padding, 4),
        dtype=dtype,
    )
    device = _device(target)
    knobs = {knob: _numbers(value) for knob, _, value in entity if knob.startswith("tile_")}
    if isinstance(device, Gpu) != (name in _GPU_STYLE):
        raise _UnusableError(f"AutoTVM: no template here is like {name} on {target.split()[0]}")
    if isinstance(device, Cpu):
        pixels = knobs["tile_ow"][-1] * knobs.get("tile_oh", [1])[-1]
        wishes = _cpu_knobs(conv, device, pixels, knobs["tile_oc"][-1])
    else:  # a split is [block, virtual thread, thread, inner], and the first is not to be trusted
        splits = [knobs[f"tile_{axis}"][1:] for axis in "fyx"]
        depth = prod(knobs.get(f"tile_r{axis}", [1])[-1] for axis in "cyx")
        wishes = _gpu_knobs(conv, [(s[0] * s[2], prod(s)) for s in splits], depth)
    return _seed("AutoTVM", conv, device, wishes, result)


def _ansor(version: str, key: Any, target: str, steps: Any, result: Any) -> Seed:
    shapes = key[1:]
    if version != "v0.6" or not (shapes and all(isinstance(shape, list) for shape in shapes)):
        raise _UnusableError("Ansor: its key does not give the tensors' shapes")
    # The main stage's splits come first: four spatial axes, and then three of the reduction.
    splits = [step for step in steps if step[0] == "SP"][:7]
    extents, lengths = [step[3] for step in splits], [step[4] for step in splits]
    is_one_stage = len(splits) == 7 and len({step[1] for step in splits}) == 1
    if is_one_stage and extents == [*shapes[-1], *shapes[1][:3]]:  # NHWC, and HWIO weights
        (batch, *size, channels), (_, *out_size, filters) = map(_numbers, (shapes[0], shapes[-1]))
        kernel, spatial = _numbers(extents[4:6]), [lengths[3], *lengths[1:3]]
    elif is_one_stage and extents == [*shapes[-1], *shapes[1][1:]]:  # NCHW, and OIHW weights
        (batch, channels, *size), (_, filters, *out_size) = map(_numbers, (shapes[0], shapes[-1]))
        kernel, spatial = _numbers(extents[5:]), lengths[1:4]
    else:
        raise _UnusableError("Ansor: not a direct convolution")
    spatial = list(map(_numbers, spatial))
    stride, padding = zip(*map(_stride_and_padding, size, out_size, kernel), strict=True)
    image: dict[str, Any] = {
        "batch": batch,
        "height": size[0],
        "width": size[1],
        "channels": channels,
    }
    conv = Conv(
        **image, filters=filters, kernel=_several(kernel, 2), stride=stride, padding=padding * 2
    )
    if isinstance(device := _device(target), Cpu):
        wishes = _cpu_knobs(conv, device, spatial[1][-1] * spatial[2][-1], spatial[0][-1])
    else:  # a split is [virtual thread, thread, inner, inner]
        tiles = [(prod(split) // split[1], prod(split)) for split in spatial]
        wishes = _gpu_knobs(conv, tiles, prod(prod(_numbers(split)) for split in lengths[4:]))
    return _seed("Ansor", conv, device, wishes, result)


def _stride_and_padding(size: int, out_size: int, taps: int) -> tuple[int, int]:
    """Ansor records neither."""
    for padding in (taps // 2, 0):
        span = size + 2 * padding - taps
        stride = span // out_size + 1  # the shortest that gives no more than `out_size`
        if 1 <= stride <= size and span // stride + 1 == out_size:
            return stride, padding
    raise _UnusableError("Ansor: no usual stride and padding give its shapes")


def _cpu_knobs(conv: Conv, cpu: Cpu, pixels: int, channels: int) -> dict[str, int]:
    return {"pixels" if conv.is_depthwise else "rows": pixels, "vectors": channels // cpu.lanes}


def _gpu_knobs(conv: Conv, tiles: _Tiles, depth: int) -> dict[str, int]:
    (own_filters, filters), (own_lines, lines), (own_columns, columns) = tiles
    if conv.is_depthwise:
        return {"width": own_columns, "threads": prod(whole // own for own, whole in tiles)}
    block = {"rows": lines * columns, "columns": filters, "vectors": depth // 4}
    return {**block, "tile_rows": own_lines * own_columns, "tile_columns": own_filters}


def _seed(tuner: str, conv: Conv, device: Device, knobs: Mapping[str, int], result: Any) -> Seed:
    costs, error, _, timestamp = result
    if error:
        raise _UnusableError(f"{tuner}: its measurement failed")
    direct = "implicit_gemm" if isinstance(device, Gpu) else "direct"
    template = "depthwise" if conv.is_depthwise else "pointwise" if conv.is_pointwise else direct
    record = Record(
        format=1,
        workload=conv,
        tail=Tail(),
        device=device,
        template=f"gpu_{template}" if isinstance(device, Gpu) else template,
        template_version=0,
        knobs=dict(knobs),
        status="seed",
        reason=tuner,
        tvm="",
        time=datetime.fromtimestamp(timestamp, UTC),
    )
    if isinstance(checked := parse(record.model_dump_json().encode()), str):
        raise _UnusableError(f"{tuner}: {checked}")
    return Seed(checked, fmean(costs))


def _device(target: str) -> Device:
    kind, options = target.split()[0], dict(re.findall(r"-(\w+)=(\S+)", target))
    model = options.get("model", "unknown")
    if "device" in options:
        raise _UnusableError(f"AutoTVM: no template here is like those for {options['device']}")
    if kind == "llvm":
        chip = options.get("mcpu", "unknown")
        isa: Isa = (
            "avx512"
            if re.search("avx512|lake|rapids|znver[4-9]", chip) and chip != "skylake"
            else "avx2"
        )
        return Cpu(name=chip if model == "unknown" else model, isa=isa, threads=1)
    if kind not in TARGETS:
        raise _UnusableError(f"AutoTVM or Ansor: there is no target {kind} here")
    try:
        return presets.find(model).under(kind)  # type: ignore[arg-type]
    except InputError:
        arch = options.get("arch") or options.get("mcpu") or model * model.startswith("gfx")
        arch = re.sub(r"^(sm_\d+)[a-z]$", r"\1", arch)  # sm_90a is sm_90 with more instructions
        name, warp = arch or model, 64 if arch.startswith("gfx") else 32
        return Gpu(target=kind, name=name, arch=arch, units=_UNKNOWN_UNITS, warp=warp)  # type: ignore[arg-type]


def _several(value: Any, count: int) -> Any:
    """One number stands for every axis, and a pair of paddings for both ends."""
    values = _numbers(value)
    if count % len(values):
        raise ValueError
    return values * (count // len(values))


def _numbers(value: Any) -> tuple[int, ...]:
    """Only these are computed with, since a text times a number could fill the memory."""
    values = tuple(value) if isinstance(value, list | tuple) else (value,)
    for number in values:  # -1 is what a split leaves over
        if type(number) is not int or not -1 <= number <= bounds.NUMBER or len(values) > _MOST_AXES:
            raise ValueError
    return values
