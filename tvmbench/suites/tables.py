"""A suite's rows as CSV files, and as one table for the terminal."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

from rich import box
from rich.table import Table
from rich.text import Text

from tvmbench.bench.result import Result, Row
from tvmbench.escaping import printable
from tvmbench.report.records import spreadsheet
from tvmbench.report.table import milliseconds
from tvmbench.suites.dlbench import Experiment

_HEADER = (
    "network,engine,variant,version,target,device,mode,dtype,batch,threads,streams,end_to_end,"
    "status,median_ms,mean_ms,min_ms,max_ms,p90_ms,p99_ms,throughput,forward_ms,backward_ms,"
    "evaluator_ms,load_ms,first_call_ms,peak_memory_mb,rel_error,noisy,note,reason"
)
_DLBENCH_HEADER = (
    "net_name,tool,device_id,thread_or_gpu_count,batch_size,epoch_size,num_epoch,learning_rate,"
    "seconds_per_batch"
)


def as_csv(rows: Iterable[Row]) -> str:
    columns = _HEADER.split(",")
    return spreadsheet([columns, *map(attrgetter(*columns), rows)])


def as_dlbench_csv(rows: Iterable[tuple[Experiment, Row]]) -> str:
    """A row that was not timed has no seconds."""
    lines: list[Sequence[object]] = [_DLBENCH_HEADER.split(",")]
    for line, row in rows:
        device: tuple[object, int] = (",".join(map(str, line.device_id)), line.device_count)
        if row.target == "cpu":
            device = (-1, row.threads)
        elif line.on_cpu:  # `--target` has moved it
            device = (0, 1)
        seconds = row.median_ms and float(f"{row.median_ms / 1e3:.6g}")
        training = row.batch, line.epoch_size, line.num_epoch, line.learning_rate
        lines.append([line.network, _engine(row), *device, *training, seconds])
    return spreadsheet(lines)


def overview(result: Result) -> Iterator[Table | Text]:
    """Settings that every row shares go into the title, to keep the table narrow."""
    rows = result.results
    settings = {
        "Target": [row.target for row in rows],
        "Mode": [row.mode for row in rows],
        "Precision": [row.dtype for row in rows],
        "Batch": [str(row.batch) for row in rows],
        "Threads": [str(row.threads) if row.target == "cpu" else "" for row in rows],
        "Streams": [str(row.streams) for row in rows],
    }
    varying = {name: values for name, values in settings.items() if len(set(values)) > 1}
    shared = [f"{k.lower()} {v[0]}" for k, v in settings.items() if k not in varying and any(v)]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for heading in ("Network", "Engine", *varying):
        table.add_column(heading, overflow="fold")
    for heading in ("Median ms", "Samples/s"):
        table.add_column(heading, justify="right", no_wrap=True)
    reasons = list(dict.fromkeys(row.reason for row in rows if row.reason))
    for i, row in enumerate(rows):
        times = f"{row.status} [{reasons.index(row.reason) + 1}]" if row.reason else row.status, ""
        if row.median_ms:
            times = milliseconds(row.median_ms), f"{row.throughput:,.1f}"
        cells = row.network, _engine(row), *(values[i] for values in varying.values()), *times
        table.add_row(*(Text(printable(cell)) for cell in cells))
    yield Text(", ".join(shared).capitalize(), style="bold")
    yield table
    for number, reason in enumerate(reasons, 1):
        yield Text(f"[{number}] {printable(reason)}", style="dim")
    for note in dict.fromkeys(f"{row.network}: {row.note}" for row in rows if row.note):
        yield Text(printable(note), style="dim")
    counts = Counter(row.status for row in rows)
    yield Text(f"Rows: {', '.join(f'{count} {status}' for status, count in counts.items())}")


def _engine(row: Row) -> str:
    return f"{row.engine} ({row.variant})" if row.variant else row.engine
