"""How throughput grows with the batch, the threads or the streams, all else being equal."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter

from tvmbench.report import names
from tvmbench.report.entries import CONDITIONS, Entry, experiment, grouped, newest

AXES = ("batch", "threads", "streams")


@dataclass(frozen=True)
class Sweep:
    network: str
    axis: str
    setting: str
    lines: dict[str, dict[int, float]]  # each engine's samples a second, along the axis


def sweeps(entries: Sequence[Entry]) -> list[Sweep]:
    """For each network and axis, the setting in which the most points were measured."""
    timed = newest([entry for entry in entries if entry.throughput], experiment).values()
    networks = grouped(timed, attrgetter("network"))
    return [
        max(found, key=lambda sweep: sum(map(len, sweep.lines.values())))
        for _, rows in sorted(networks.items(), key=lambda item: names.in_natural_order(item[0]))
        for axis in AXES
        if (found := list(_along(axis, rows)))
    ]


def _along(axis: str, entries: Sequence[Entry]) -> Iterator[Sweep]:
    if len({getattr(entry, axis) for entry in entries}) < 2:
        return
    others = [name for name in CONDITIONS if name != axis]
    setting = attrgetter("device", "target", *others)
    for rows in grouped(entries, lambda entry: (setting(entry), _one_sample(entry))).values():
        lines: dict[str, dict[int, float]] = {}
        for entry in rows:
            if (step := getattr(entry, axis)) and entry.throughput:
                lines.setdefault(names.engine(entry), {})[step] = entry.throughput
        if any(len(points) > 1 for points in lines.values()):
            words = ", ".join([names.place(rows[0]), *names.conditions(rows[0], others)])
            yield Sweep(rows[0].network, axis, words, lines)


def _one_sample(entry: Entry) -> tuple[tuple[int, ...], ...]:
    return tuple(s[1:] if s and s[0] == entry.batch else s for s in entry.inputs)
