"""All that the logs know. Records are read only when something asks for their workload."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from tvmbench.devices.device import Device
from tvmbench.devices.presets import Preset
from tvmbench.escaping import printable
from tvmbench.logs import index, record
from tvmbench.logs.index import Group
from tvmbench.logs.lines import unpacked
from tvmbench.logs.record import Record
from tvmbench.logs.store import Sources
from tvmbench.progress import Note, Progress, silent
from tvmbench.workloads import Workload

_NO_LOGS = Sources(usual=False)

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
        self._stamps: dict[Path, str] = {}
        for path in self._sources.files():
            try:
                found = index.of(path)
            except FileNotFoundError:  # `prune` has just merged it into one that is not listed
                return self._load()
            self._stamps[path] = found.stamp
            for group in found.groups:
                work, device = group.place
                self._groups.setdefault(work, defaultdict(list))[device].append((path, group))
            if found.first_skipped:
                number, why = found.first_skipped
                more = f", and {found.skipped - 1} more" if found.skipped > 1 else ""
                self._note(f"Skipped line {number} of {path} ({why}){more}. Any others are in use.")
        return None

    def _read(self, work: Workload, device: Device, spans: _Spans) -> list[Record]:
        found = [r for r in self._fresh if r.workload == work and r.device.kind == device.kind]
        for theirs, groups in self._groups.get(work, {}).items():
            for path, group in groups if theirs.kind == device.kind else ():
                if (usable := self._of_group(path, group, spans(group))) is None:
                    self._load()
                    return self._read(work, device, spans)
                found += usable
        return found

    def _of_group(
        self, path: Path, group: Group, wanted: list[tuple[int, int]]
    ) -> list[Record] | None:
        """None if the file was pruned or replaced meanwhile. One that only grew still serves."""
        with suppress(FileNotFoundError):
            usable, faults = _parse(path, group, wanted)
            if not faults:
                return usable
            if index.stamp_of(path) == self._stamps[path]:
                # An unusable record may have taken a good one's place among the best.
                usable, faults = _parse(path, group, group.spans)
                work, _ = group.place
                self._note(f"Skipped {len(faults)} of {path}'s records of {work}: {faults[0]}.")
                return usable
        return None

    def _note(self, text: str) -> None:
        self._progress(Note(printable(text)))


def _parse(
    path: Path, group: Group, spans: list[tuple[int, int]]
) -> tuple[list[Record], list[str]]:
    """The usable records, and what is wrong with the others."""
    usable, faults, place = [], [], group.place
    with path.open("rb") as raw, unpacked(raw) as file:
        for start, length in sorted(spans):
            file.seek(start)
            found = record.parse(file.read(length))
            if isinstance(found, Record) and (found.workload, found.device) == place:
                usable.append(found)
            else:
                faults.append(found if isinstance(found, str) else "of another workload")
    return usable, faults
