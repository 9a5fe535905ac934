"""A parallel, vectorised schedule for whatever has no template."""

from contextlib import suppress
from math import prod
from typing import Any

import tvm
from tvm import s_tir, tirx

from tvmbench.devices.cpu import Cpu
from tvmbench.errors import InputError, gist
from tvmbench.kernels.binary import Binary
from tvmbench.kernels.cpu.build import object_code

_WORTH_THREADS = 8192  # iterations; below this, waking the pool takes longer than the work
_SPATIAL, _REDUCTION = tirx.IterVar.DataPar, tirx.IterVar.CommReduce


def build(symbol: str, function: Any, cpu: Cpu) -> Binary:
    def attempt(lanes: int) -> Binary:
        scheduled = schedule(function, lanes).with_attr("global_symbol", symbol)
        # Operands arrive as bare pointers, as they do for templates.
        with tvm.transform.PassContext(config={"tirx.disable_assert": True}):
            return Binary(symbol, code=object_code(tirx.build(scheduled, cpu.llvm_target)))

    with suppress(RuntimeError):  # TVM has no vector form of some operators
        return attempt(cpu.lanes)
    try:
        return attempt(1)
    except RuntimeError as error:
        operators = symbol.removeprefix("generic_")
        raise InputError(f"TVM cannot compile {operators}: {gist(error)}") from error


def schedule(function: Any, lanes: int) -> Any:
    is_opaque = function.body.block.name_hint != "root"
    if is_opaque or function.attrs.get("tirx.is_scheduled"):
        return function
    sch = s_tir.Schedule(function)
    root = sch.get_sblock("root")
    for block in sch.get_child_blocks(root):
        _inline_if_free(sch, block)
    for block in sch.get_child_blocks(root):
        # Scans, sorts and scatters come as opaque blocks, with the loops that TVM wrote for them.
        if _is_plain_nest(sch, block):
            if partial_sums := _split_contiguous_reduction(sch, block, lanes):
                _spread(sch, partial_sums, lanes)
            _spread(sch, block, lanes)
    return sch.mod["main"]


def is_schedulable(function: Any) -> bool:
    """Whether it is made of plain loop nests alone."""
    if function.body.block.name_hint != "root":
        return False
    sch = s_tir.Schedule(function)
    return all(_is_plain_nest(sch, block) for block in sch.get_child_blocks(sch.get_sblock("root")))


def _inline_if_free(sch: Any, block: Any) -> None:
    """Merge a block into its readers, unless they would compute its elements many times."""
    readers = sch.get_consumers(block)
    own = _iterations(sch, block)
    if readers and (own == 1 or sum(_iterations(sch, reader) for reader in readers) <= own):
        with suppress(s_tir.ScheduleError):  # a reduction, or an output
            sch.compute_inline(block)


def _split_contiguous_reduction(sch: Any, block: Any, lanes: int) -> Any:
    """For a reduction along the last axis, make a block with one partial result a lane."""
    statement = sch.get(block)
    last = statement.iter_vars[-1]
    along_last = any(
        read.region and read.region[-1].min.same_as(last.var) for read in statement.reads
    )
    width = _vector_width(int(last.dom.extent), lanes)
    if (
        last.iter_type != _REDUCTION
        or not along_last
        or int(last.dom.extent) < 2 * width
        or width < 4
    ):
        return None
    _, lane = sch.split(sch.get_loops(block)[-1], [None, width])
    return sch.rfactor(lane, factor_axis=-1)


def _spread(sch: Any, block: Any, lanes: int) -> None:
    """Threads take the outer spatial loops, and vector lanes the innermost."""
    spatial, reductions = _loops_by_kind(sch, block)
    if not spatial:
        return
    *outer, innermost = spatial
    extent = int(sch.get(innermost).extent)
    width = extent if extent < 2 * lanes else _vector_width(extent, lanes)
    across, lane = sch.split(innermost, [None, width])
    sch.reorder(*outer, across, *reductions, lane)
    if _iterations(sch, block) >= _WORTH_THREADS:
        # An awkward length stays a loop of its own, which LLVM vectorises with a scalar tail.
        whole = outer if outer and (width < 4 or _extent(sch, outer) >= 64) else [*outer, across]
        loops = sch.get_loops(block)  # with those of one iteration, which may lie between
        last = next(i for i, loop in enumerate(loops) if sch.get(loop).same_as(sch.get(whole[-1])))
        sch.parallel(sch.fuse(*loops[: last + 1]))
    if width > 1 and not _touches_booleans(sch.get(block)):
        sch.vectorize(lane)
    if reductions:
        sch.decompose_reduction(block, reductions[0])


def _touches_booleans(block: Any) -> bool:
    """TVM loads a vector of them as bytes, and then takes those for bits."""
    return any(str(region.source.dtype) == "bool" for region in (*block.reads, *block.writes))


def _loops_by_kind(sch: Any, block: Any) -> tuple[list[Any], list[Any]]:
    """The block's spatial loops and its reduction loops, less those of one iteration."""
    kind_of = tvm.get_global_func("s_tir.schedule.GetLoopIterType")
    loops = [loop for loop in sch.get_loops(block) if _extent(sch, [loop]) > 1]
    kinds = [(loop, kind_of(sch, loop)) for loop in loops]
    spatial = [loop for loop, kind in kinds if kind == "S"]
    return spatial, [loop for loop, kind in kinds if kind == "R"]


def _is_plain_nest(sch: Any, block: Any) -> bool:
    axes = sch.get(block).iter_vars
    plain = all(axis.iter_type in (_SPATIAL, _REDUCTION) for axis in axes)
    return plain and len(axes) == len(sch.get_loops(block)) > 0


def _vector_width(extent: int, lanes: int) -> int:
    return next(width for width in (lanes, 8, 4, 1) if width <= lanes and extent % width == 0)


def _extent(sch: Any, loops: list[Any]) -> int:
    return prod(int(sch.get(loop).extent) for loop in loops)


def _iterations(sch: Any, block: Any) -> int:
    return _extent(sch, sch.get_loops(block))
