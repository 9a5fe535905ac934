"""All that the logs know. Records are read only when something asks for their workload."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from tvmbench.devices.device import Device
from tvmbench.devices.presets import Preset
from tvmbench.logs import index, record
from tvmbench.logs.index import Group
from tvmbench.logs.lines import open_log
from tvmbench.logs.record import Record, TaggedDevice
from tvmbench.logs.store import Sources
from tvmbench.progress import Note, Progress, silent
from tvmbench.workloads import Workload

_NO_LOGS = Sources(usual=False)
_WORKLOAD: TypeAdapter[Workload] = TypeAdapter(Workload)
_DEVICE: TypeAdapter[Device] = TypeAdapter(TaggedDevice)

_Spans = Callable[[Group], list[tuple[int, int]]]


class History:
    """`lender` is a family of GPUs whose records are to be trusted here."""

    def __init__(
        self, sources: Sources = _NO_LOGS, progress: Progress = silent, lender: Preset | None = None
    ) -> None:
        self._sources, self._progress, self.lender = sources, progress, lender
        self._fresh: list[Record] = []
        self._load()

    def __iter__(self) -> Iterator[tuple[Workload, Device]]:
        """Each workload that has records, with each device that it has them on."""
        logged = (
            (work, device) for work, by_device in self._groups.items() for device in by_device
        )
        return iter(dict.fromkeys([*logged, *((r.workload, r.device) for r in self._fresh)]))

    def add(self, records: Iterable[Record]) -> None:
        """Records that this process has logged since."""
        self._fresh += records
        self._families.clear()

    def like(
        self, work: Workload, family: Callable[[Workload], object]
    ) -> list[tuple[Workload, Device]]:
        """Those that are in this workload's family."""
        if family not in self._families:
            self._families[family] = defaultdict(list)
            for place in self:
                self._families[family][family(place[0])].append(place)
        return self._families[family][family(work)]

    def best(self, work: Workload, device: Device) -> list[Record]:
        """The few that decide on a schedule, from this kind of device."""
        return self._read(work, device, lambda group: group.best)

    def trials(self, work: Workload, device: Device, most: int = 5000) -> list[Record]:
        """Those, and the last `most` of each file's others."""
        return self._read(work, device, lambda group: [*{*group.best, *group.spans[-most:]}])

    def counts(self, work: Workload, device: Device) -> tuple[int, int]:
        """Of trials, and of seeds."""
        groups = [group for _, group in self._groups.get(work, {}).get(device, ())]
        return sum(group.trials for group in groups), sum(group.seeds for group in groups)

    def _load(self) -> None:
        self._groups: dict[Workload, dict[Device, list[tuple[Path, Group]]]] = {}
        self._families: dict[object, dict[object, list[tuple[Workload, Device]]]] = {}
        self._inodes: dict[Path, int] = {}
        read_workload, read_device = cache(_WORKLOAD.validate_json), cache(_DEVICE.validate_json)
        for path in self._sources.files():
            with suppress(FileNotFoundError):  # `prune` has just merged it into another
                self._inodes[path], found = path.stat().st_ino, index.of(path)
                skipped, first = found.skipped, found.first_skipped
                for group in found.groups:
                    try:
                        work, device = read_workload(group.workload), read_device(group.device)
                    except ValidationError as error:
                        skipped += group.trials + group.seeds
                        first = first or f"a record of {path} ({record.explain(error)})"
                        continue
                    self._groups.setdefault(work, defaultdict(list))[device].append((path, group))
                if skipped:
                    more = f", and {skipped - 1} more" if skipped > 1 else ""
                    self._progress(Note(f"Skipped {first}{more}. Any others are in use."))

    def _read(self, work: Workload, device: Device, spans: _Spans) -> list[Record]:
        found = [r for r in self._fresh if r.workload == work and r.device.kind == device.kind]
        for theirs, groups in self._groups.get(work, {}).items():
            for path, group in groups if theirs.kind == device.kind else ():
                if not (path.exists() and path.stat().st_ino == self._inodes[path]):
                    self._load()  # it was pruned or replaced meanwhile
                    return self._read(work, device, spans)
                wanted = spans(group)
                usable = self._parse(path, wanted, work)
                # An unusable record may have taken a good one's place among the best.
                found += (
                    usable if len(usable) == len(wanted) else self._parse(path, group.spans, work)
                )
        return found

    def _parse(self, path: Path, spans: list[tuple[int, int]], work: Workload) -> list[Record]:
        outcomes = []
        with open_log(path) as file:
            for start, length in sorted(spans):
                file.seek(start)
                outcomes.append(record.parse(file.read(length)))
        if faults := [outcome for outcome in outcomes if isinstance(outcome, str)]:
            self._progress(
                Note(f"Skipped {len(faults)} of {path}'s records of {work}: {faults[0]}.")
            )
        return [outcome for outcome in outcomes if isinstance(outcome, Record)]
