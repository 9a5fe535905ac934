"""Results as terminal tables."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby

from rich import box
from rich.table import Table
from rich.text import Text

from tvmbench.bench import statistics
from tvmbench.bench.profile import Profile
from tvmbench.bench.result import Result, Row
from tvmbench.devices.gpu import route
from tvmbench.engines.engine import ENGINES
from tvmbench.escaping import printable

_Cell = Callable[[Row], str]
_Columns = Mapping[str, _Cell]


def milliseconds(ms: float) -> str:
    return f"{ms:.{3 if ms < 1 else 2 if ms < 100 else 1}f}"


def comparison(result: Result) -> Iterator[Table | Text]:
    """A table for each network and setting, with what does not fit a cell below it."""
    for heading, group in groupby(result.results, key=lambda row: _heading(row, result)):
        rows = list(group)
        yield Text(heading, style="bold")
        yield _filled("Engine", _title, _comparison_columns(rows), rows)
        if details := [row for row in rows if row.median_ms and row.load_ms is not None]:
            yield Text()
            yield _filled("Engine", _title, _detail_columns(details), details)
        for row in rows:
            if row.evaluator_ms is not None:
                yield Text(f"{_title(row)} by time_evaluator: {_evaluated(row)}")
            if row.schedules:
                yield Text(f"TVM's kernels: {coverage(row.schedules)}")
        versions = [f"{ENGINES[row.engine].title} {row.version}" for row in rows if row.version]
        yield Text("; ".join(dict.fromkeys(versions)), style="dim")
        yield from _remarks(rows, _title)
        yield Text()


def timings(result: Result) -> Iterator[Table | Text]:
    """TVM alone, led by `time_evaluator`'s figure."""
    for setting, group in groupby(result.results, key=lambda row: _setting(row, result)):
        rows = list(group)
        name = _network if len({row.batch for row in rows}) == 1 else _network_and_batch
        yield Text(f"TVM: {setting}", style="bold")
        yield _filled("Network", name, _timing_columns(rows), rows)
        if details := [row for row in rows if row.median_ms and row.load_ms is not None]:
            yield Text()
            yield _filled("Network", name, _detail_columns(details), details)
        for row in rows:
            if row.schedules:
                yield Text(f"{_network_and_batch(row)}: kernels {coverage(row.schedules)}")
            if row.evaluator_stream_ms or (row.evaluator_ms and row.mode == "train"):
                yield Text(f"{name(row)} by time_evaluator: {_evaluated(row)}")
        yield from _remarks(rows, name)
        yield Text()


def profile(result: Profile) -> Iterator[Table | Text]:
    table = _table("Kernel", "Uses", "ms", "Share", "Rate", "Of limit", "Schedule")
    for kernel in result.kernels:
        shape = " " + "x".join(map(str, kernel.shapes[-1])) if kernel.origin == "generic" else ""
        computes = kernel.bound == "arithmetic"
        rate = f"{kernel.gflops:,.0f} GFLOP/s" if computes else f"{kernel.gbps:,.1f} GB/s"
        times = str(kernel.uses), milliseconds(kernel.ms), f"{kernel.share:.1%}"
        table.add_row(
            Text(kernel.name + shape), *times, rate, f"{kernel.of_limit:.0%}", kernel.origin
        )
    yield Text(f"{result.network}: {result.dtype}, {result.device}", style="bold")
    yield table
    yield Text(
        f"Latency: {milliseconds(result.latency_ms)} ms. "
        "The kernels were timed one by one, so their sum is not the latency."
    )
    yield Text(
        f"Measured limits: {result.limit_gflops:,.0f} GFLOP/s, {result.limit_gbps:,.1f} GB/s."
    )


def coverage(schedules: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {rung}" for rung, count in schedules.items())


def _comparison_columns(rows: Sequence[Row]) -> _Columns:
    if rows[0].mode == "train":
        return {**_training_columns(), "TVM's speed-up": _speedup}
    return {
        "Median ms": _ms("median_ms"),
        "Spread": lambda row: _spread(row.samples_ms),
        "Samples/s": _throughput,
        "TVM's speed-up": _speedup,
        "Error": _error,
    }


def _timing_columns(rows: Sequence[Row]) -> _Columns:
    if rows[0].mode == "train":
        return _training_columns()
    return {
        "time_evaluator ms": _ms("evaluator_ms"),
        "Spread": lambda row: _spread(row.evaluator_samples_ms or row.samples_ms),
        "Host clock ms": _ms("median_ms"),
        "Samples/s": _throughput,
        "Error": _error,
    }


def _training_columns() -> _Columns:
    times = {"Step ms": "median_ms", "Forward": "forward_ms", "Backward": "backward_ms"}
    return {**{heading: _ms(field) for heading, field in times.items()}, "Images/s": _throughput}


def _detail_columns(rows: Sequence[Row]) -> _Columns:
    start = (
        {"Error": _error} if rows[0].mode == "train" else {"First call ms": _ms("first_call_ms")}
    )
    return {
        "Min ms": _ms("min_ms"),
        "p90": _ms("p90_ms"),
        "p99": _ms("p99_ms"),
        "Load s": lambda row: f"{(row.load_ms or 0) / 1e3:.2f}",
        **start,
        "Peak MB": lambda row: f"{row.peak_memory_mb or 0:,.0f}",
    }


def _filled(first: str, name: _Cell, columns: _Columns, rows: Sequence[Row]) -> Table:
    """A row with no time has its status in the first column that would hold one."""
    table = _table(first, *columns)
    for row in rows:
        cells = [cell(row) for cell in columns.values()]
        table.add_row(Text(name(row)), cells[0] if row.median_ms else row.status, *cells[1:])
    return table


def _remarks(rows: Sequence[Row], name: _Cell) -> Iterator[Text]:
    for row in rows:
        if row.stream_ms:
            yield Text(f"{name(row)}, each stream's median: {_listed(row.stream_ms)} ms")
    for row in rows:
        if row.note:
            yield Text(printable(f"{name(row)}: {row.note}"))
        if row.reason:
            style = "dim" if row.status == "skipped" else "red"
            yield Text(printable(f"{name(row)}, {row.status}: {row.reason}"), style=style)
    if noisy := [name(row) for row in rows if row.noisy]:
        remedy = "Close other programs, or raise --repeat."
        yield Text(f"Noisy: {'; '.join(noisy)}. {remedy}", style="yellow")


def _table(first: str, *others: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    table.add_column(first, overflow="fold")
    for heading in others:
        table.add_column(heading, justify="right", no_wrap=True)
    return table


def _heading(row: Row, result: Result) -> str:
    return f"{_network(row)}: batch {row.batch}, {_setting(row, result)}"


def _setting(row: Row, result: Result) -> str:
    """What a table's rows share. TF32 is a variant of float32, and says so itself."""
    parts = [
        "training" * (row.mode == "train"),
        "float32" if row.dtype == "tf32" else row.dtype,
        f"{row.threads} thread{'s' * (row.threads > 1)}" * (row.target == "cpu"),
        f"{row.streams} streams" * (row.streams > 1),
        "end to end" * row.end_to_end,
        result.machine.cpu if row.target == "cpu" else f"{row.device}, {route(row.target)}",
        "software" * row.software,
    ]
    return ", ".join(filter(None, parts))


def _ms(field: str) -> _Cell:
    return lambda row: "" if (ms := getattr(row, field)) is None else milliseconds(ms)


def _listed(times: Sequence[float]) -> str:
    return ", ".join(map(milliseconds, times))


def _evaluated(row: Row) -> str:
    streams = f" ({_listed(each)} by stream)" if (each := row.evaluator_stream_ms) else ""
    return f"{_ms('evaluator_ms')(row)} ms{streams}{', without the copies' * row.end_to_end}"


def _throughput(row: Row) -> str:
    return "" if row.throughput is None else f"{row.throughput:,.1f}"


def _spread(samples: list[float]) -> str:
    return f"±{statistics.spread(samples):.1%}" if samples else ""


def _speedup(row: Row) -> str:
    ratio = row.tvm_speedup
    if ratio is None:
        return ""
    interval = "" if ratio.low is None else f" ({ratio.low:.2f}-{ratio.high:.2f})"
    return f"{'tie' if ratio.is_tie else f'{ratio.value:.2f}x'}{interval}"


def _error(row: Row) -> str:
    return "" if row.rel_error is None else f"{row.rel_error:.1e}"


def _title(row: Row) -> str:
    return ENGINES[row.engine].title + (f" ({row.variant})" if row.variant else "")


def _network(row: Row) -> str:
    return printable(row.network)


def _network_and_batch(row: Row) -> str:
    return f"{_network(row)}, batch {row.batch}"
