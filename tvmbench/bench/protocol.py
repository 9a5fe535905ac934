"""The measuring method: check every engine's outputs, then time them in alternating rounds."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Literal

from tvmbench.bench import statistics
from tvmbench.bench.result import Row
from tvmbench.bench.runner import Runner, side_by_side
from tvmbench.engines.engine import TVM, Entry, Job
from tvmbench.errors import InputError
from tvmbench.progress import Progress, Stage
from tvmbench.workers.site import HERE, Site

ROUNDS = 10
_SECONDS_EACH = 1.5  # of samples, by default
_FEWEST_SAMPLES, _MOST_SAMPLES = 10, 1000
_DEFAULT_WARMUP = 5
_DEFAULT_TIMEOUT = 900.0


@dataclass(frozen=True)
class Effort:
    repeat: int | None = None  # samples for each engine and stream
    warmup: int | None = None  # calls before the first round
    timeout: float | None = None  # seconds that an engine may take to load

    def __post_init__(self) -> None:
        if (self.repeat is not None and self.repeat < 1) or (self.warmup or 0) < 0:
            raise InputError("--repeat must be 1 or more, and --warmup 0 or more.")
        if self.timeout is not None and not 0 < self.timeout < 1e6:
            raise InputError("--timeout must be above 0, and under a million seconds.")


def measure(
    job: Job, engines: Sequence[Entry], effort: Effort, progress: Progress, site: Site = HERE[0]
) -> list[Row]:
    """A row for each engine and each of its variants, in their order."""
    jobs = [(entry, own) for entry in engines for own in entry.jobs(job)]
    rows = [_blank_row(own, entry, site) for entry, own in jobs]
    timeout, name = effort.timeout or _DEFAULT_TIMEOUT, job.network.name
    with ExitStack() as stack:
        runners = [
            stack.enter_context(closing(Runner(entry, own, row, site, timeout)))
            for (entry, own), row in zip(jobs, rows, strict=True)
            if row.status == "ok"
        ]
        # Imports are not timed, so they may overlap. Loading is, so it has the machine to itself.
        progress(Stage("Starting the engines"))
        with side_by_side(len(runners)) as threads:
            list(threads.map(Runner.import_engine, runners))
        for runner in _healthy(runners):
            progress(Stage(f"Loading {name} in {runner.entry.title}"))
            with runner.guarded():
                runner.load(_DEFAULT_WARMUP if effort.warmup is None else effort.warmup)
        rounds = min(ROUNDS, effort.repeat or ROUNDS)
        for number in range(rounds):
            # Alternate the direction, so that no engine always follows the same other one.
            for runner in _healthy(runners[:: -1 if number % 2 else 1]):
                progress(Stage(f"Timing {name}"))
                with runner.guarded():
                    runner.take_turn(len(range(number, _samples(runner, effort), rounds)))
        for runner in _healthy(runners):
            with runner.guarded():
                runner.summarise()
    if ours := next((runner for runner in _healthy(runners) if runner.entry.name == TVM), None):
        for runner in _healthy(runners):
            if runner is not ours:
                runner.row.tvm_speedup = statistics.ratio(runner.rounds, ours.rounds)
    return rows


def _healthy(runners: Sequence[Runner]) -> Iterator[Runner]:
    return (runner for runner in runners if runner.row.status == "ok")


def _blank_row(job: Job, entry: Entry, site: Site) -> Row:
    network, reason = job.network, entry.cannot_run(job)
    if site.is_remote and entry.name != TVM:
        reason = "only TVM runs through --rpc"
    status: Literal["ok", "skipped", "failed"] = "skipped" if reason else "ok"
    if entry.name == TVM and job.unbuilt:
        status, reason = job.unbuilt
    return Row(
        network=network.name,
        engine=entry.name,
        variant=str(job.variant) or None,
        target=job.device.target,
        device=job.device.name,
        software=getattr(job.device, "software", False),
        mode=job.mode,
        dtype="tf32" if job.variant.tf32 else job.precision,
        batch=network.signature.batch,
        threads=job.device.threads,
        streams=job.streams,
        end_to_end=job.end_to_end,
        input_shapes={spec.name: spec.shape for spec in network.signature.inputs},
        status=status,
        reason=reason,
        schedules=job.coverage if entry.name == TVM else None,
    )


def _samples(runner: Runner, effort: Effort) -> int:
    affordable = int(1e3 * _SECONDS_EACH / runner.rough_ms)
    return effort.repeat or min(max(affordable, _FEWEST_SAMPLES), _MOST_SAMPLES)
