"""Devices, engines and conditions as a report words them."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache

from tvmbench.engines.engine import ENGINES
from tvmbench.escaping import printable
from tvmbench.report import cnn_benchmarks
from tvmbench.report.entries import CONDITIONS, Entry

_CLUTTER = re.compile(
    r"\((R|TM)\)|^NVIDIA |\bGeForce |( CPU)? @ [\d.]+ ?GHz| \d+-Core Processor| Processor\b"
    r"|-(SXM\d|PCIE)-\d+GB| with Radeon Graphics|^\d+th Gen ",
    re.IGNORECASE,
)
_FAMILY = re.compile(r" \(family \d+, model \d+\)$")
_TITANS = {
    "TITAN X": "Pascal Titan X",
    "TITAN X (Pascal)": "Pascal Titan X",
    "GTX TITAN X": "Maxwell Titan X",
}
_MODES = {"infer": "inference", "train": "training"}


def friendly(device: str) -> str:
    name = " ".join(_CLUTTER.sub("", device).split())
    # A cloud's "AMD EPYC" has only the family and model to tell its generations apart.
    if re.search(r"\d{3}", short := _FAMILY.sub("", name)):
        name = short
    return _TITANS.get(name, name or device)


def name_devices(entries: Sequence[Entry]) -> None:
    """Devices that would share a friendly name keep their full ones."""
    names = {device: friendly(device) for device in {entry.device for entry in entries} if device}
    uses = Counter(names.values())
    for entry in entries:
        if entry.device:
            name = names[entry.device] if uses[names[entry.device]] == 1 else entry.device
        else:
            name = "Unnamed CPU" if entry.target == "cpu" else "Unnamed GPU"
        entry.device_name = name + " (software)" * entry.software


def engine(entry: Entry) -> str:
    return _title(entry.engine) + (f" ({entry.variant})" if entry.variant else "")


def place(entry: Entry) -> str:
    """The device, and the way to it where a GPU has several."""
    usual = entry.target in ("cpu", "cuda")
    return entry.device_name if usual else f"{entry.device_name}, {entry.target}"


@cache
def shapes(inputs: tuple[tuple[int, ...], ...]) -> str:
    return ", ".join("x".join(map(str, shape)) or "scalar" for shape in inputs)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def conditions(entry: Entry, which: Iterable[str] = CONDITIONS) -> list[str]:
    """Those that go without saying are left out."""
    return [words for name in which if (words := _CONDITIONS[name](entry))]


def describe(entry: Entry) -> str:
    setting = ", ".join([place(entry), *conditions(entry)])
    return printable(f"{entry.network} in {engine(entry)} ({setting})")


@cache
def in_natural_order(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(9), name.casefold())


@cache
def _title(name: str) -> str:
    if name == cnn_benchmarks.ENGINE:
        return "Torch7"
    return ENGINES[name].title if name in ENGINES else name


_CONDITIONS: dict[str, Callable[[Entry], str]] = {
    "mode": lambda e: _MODES.get(e.mode, e.mode),
    "dtype": lambda e: e.dtype,
    "batch": lambda e: f"batch {e.batch}" if e.batch else "",
    "threads": lambda e: counted(e.threads, "thread") if e.threads and e.target == "cpu" else "",
    "streams": lambda e: f"{e.streams} streams" if e.streams > 1 else "",
    "end_to_end": lambda e: "with copies" if e.end_to_end else "",
}
