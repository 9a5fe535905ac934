"""Measures one cell at a time. Whatever goes wrong in a cell stays in its rows."""

import traceback
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tvmbench import api, bench_api, settings
from tvmbench.bench import cores
from tvmbench.bench.result import Machine, Result, Row
from tvmbench.devices import discovery
from tvmbench.engines.engine import TVM
from tvmbench.errors import InputError, TvmbenchError, gist
from tvmbench.progress import Event, Note, Progress, Stage, TuningStatus, silent
from tvmbench.settings import Options, Settings
from tvmbench.suites import plan
from tvmbench.suites.folder import Entry, Folder
from tvmbench.suites.matrix import Cell
from tvmbench.suites.sources import COMPILED

_FINAL = ("ok", "wrong")  # the others may come right once a driver or a package is installed


class Runner:
    def __init__(self, folder: Folder, machine: Machine, progress: Progress) -> None:
        self._folder, self._machine, self._progress = folder, machine, progress
        self._last: Event | None = None
        self._absences: dict[object, str | None] = {}

    def report(self, event: Event) -> None:
        if not isinstance(event, TuningStatus) and event != self._last:
            self._folder.log(event.text)
        self._last = event
        self._progress(event)

    def finish(self, cell: Cell, title: str) -> bool:
        """Give each engine that has no result yet its turn. True if the journal changed."""
        earlier = self._folder.entries.get(cell.key)
        kept = earlier.rows if earlier else []
        done = {row.engine for row in kept if row.status in _FINAL}
        blanks = [row for row in plan.rows(cell) if row.engine not in done]
        rows = [row for row in blanks if row.status == "skipped"]
        machine = earlier.machine if earlier else self._machine
        if planned := [row for row in blanks if row.status == "planned"]:
            self.report(Note(title))
            measured = self._attempt(cell, planned)
            rows += [
                row.model_copy(update={"network": cell.source.name}) for row in measured.results
            ]
            machine = merged([machine, measured.machine])
        order, fresh = plan.engines_of(cell), rows
        rows = [*fresh, *(row for row in kept if row.engine in done)]
        rows.sort(key=lambda row: order.index(row.engine) if row.engine in order else len(order))
        if rows != kept:
            self._folder.add(Entry(key=cell.key, machine=machine, rows=rows))
        for row in fresh:  # after the journal, which has first call on a disk that is filling up
            outcome = f"{row.median_ms:.4g} ms" if row.median_ms else row.reason
            self._folder.log(f"{cell}, {row.engine}: {row.status}, {outcome}")
        return rows != kept

    def _attempt(self, cell: Cell, planned: Sequence[Row]) -> Result:
        def untimed(rows: Sequence[Row], status: str, reason: str) -> Result:
            update = {"status": status, "reason": reason}
            return Result(
                machine=self._machine, results=[r.model_copy(update=update) for r in rows]
            )

        try:
            if reason := self._obstacle(cell):
                return untimed(planned, "skipped", reason)
            return self._compare(cell, [row.engine for row in planned])
        except Exception as error:
            expected = isinstance(error, TvmbenchError | OSError)
            if not expected:
                self._folder.log(traceback.format_exc())
            reason = str(error) if expected else repr(error)
        # What failed may have been TVM's tuning or compiling, which the others do not need.
        ours = [row for row in planned if row.engine == TVM]
        others = [row for row in planned if row.engine != TVM]
        if not (ours and others):
            return untimed(planned, "failed", reason)
        result = self._attempt(cell, others)
        result.results += untimed(ours, "failed", reason).results
        return result

    def _obstacle(self, cell: Cell) -> str | None:
        """Why the cell's settings do not suit this machine or its model."""
        device = cell.target, cell.constants.device, None, cell.threads
        if reason := self._absences.get(device):  # asking the drivers takes seconds
            return reason
        try:
            if device not in self._absences:
                discovery.find(*device, silent)
                self._absences[device] = None
            if cell.threads:
                cores.require_room(cell.streams, cell.threads)
            if cell.source.kind == COMPILED:
                settings.open_saved(cell.source.text, _options(cell))
            else:
                Settings.resolve([cell.source.text], _options(cell), silent)
        except InputError as error:
            reason = gist(error)
            self._absences.setdefault(device, reason)
        return reason

    def _compare(self, cell: Cell, engines: Sequence[str]) -> Result:
        constants, options = cell.constants, _options(cell)
        if constants.tune_seconds and TVM in engines and cell.source.kind != COMPILED:
            log = self._tuned(cell)
            options["logs"] = [log] if log.exists() else None  # it applies even with `no_logs`
        return bench_api.compare(
            [cell.source.text],
            engines=engines,
            repeat=constants.repeat,
            warmup=constants.warmup,
            streams=cell.streams,
            end_to_end=constants.end_to_end,
            timeout=constants.timeout_seconds,
            save=False,
            progress=self.report,
            **options,
        )

    def _tuned(self, cell: Cell) -> Path:
        """Once for all the cells that differ only in how they are timed."""
        constants = cell.constants.changed(
            repeat=None, warmup=None, end_to_end=False, timeout_seconds=None
        )
        key = replace(cell, engines=("tuning",), streams=1, constants=constants, label=None).key
        log = entry.tuning_log if (entry := self._folder.entries.get(key)) else None
        if log and (log.exists() or not constants.no_logs):  # `prune` merges it into the usual logs
            return log
        self.report(Stage(f"Tuning {cell.source.name}"))
        (tuned,) = api.tune(
            [cell.source.text],
            seconds=constants.tune_seconds,
            progress=self.report,
            **_options(cell),
        )
        self._folder.add(Entry(key=key, machine=self._machine, tuning_log=tuned.log))
        self.report(Note(f"Tuned {cell}: {tuned.trials} trials in {tuned.seconds:.0f} s."))
        return tuned.log


def merged(machines: Sequence[Machine]) -> Machine:
    """Only a cell that ran on the GPU describes it."""
    known = {name: value for machine in machines for name, value in machine if value}
    libraries = {name: value for machine in machines for name, value in machine.libraries.items()}
    return machines[0].model_copy(update=known | {"libraries": libraries})


def _options(cell: Cell) -> Options:
    constants = cell.constants
    return Options(
        target=cell.target,
        device=constants.device,
        mode=cell.mode,
        dtype=cell.dtype,
        batch=cell.batch,
        threads=cell.threads,
        inputs=constants.inputs,
        outputs=constants.outputs,
        frontend=constants.frontend,
        pretrained=constants.pretrained,
        no_logs=constants.no_logs,
    )
