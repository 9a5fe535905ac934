"""A log's lines, read only as far as sorting them out needs. That takes a microsecond each."""

import codecs
import gzip
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from functools import partial
from io import BufferedIOBase, BufferedReader
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import msgspec

from tvmbench import bounds
from tvmbench.errors import InputError

COMMENT = b"#"
TOO_LONG = b""  # stands for the text of a line that is past the limit

_GZIP = b"\x1f\x8b"
_RECORD_START = b'{"format":'
# `cat` leaves marks in mid-file, and joins a torn last line to the next file's first.
_JOINT = re.compile(re.escape(codecs.BOM_UTF8) + b"|(?=" + re.escape(_RECORD_START) + b")")
_FASTEST_KEPT = 3


class Line(NamedTuple):
    number: int
    start: int  # in the uncompressed file
    text: bytes


class Outline(msgspec.Struct, gc=False):
    """A `Record`, with its nested parts left as text."""

    format: Literal[1]
    workload: msgspec.Raw
    tail: msgspec.Raw
    device: msgspec.Raw
    template: str
    template_version: int
    knobs: msgspec.Raw
    status: str
    time: Annotated[datetime, msgspec.Meta(tz=True)]
    score_ms: float | None = None
    checked: bool = False
    chosen: bool = False


outline = msgspec.json.Decoder(Outline).decode
Outlined = tuple[Outline, Line]


def unpacked(raw: BufferedReader) -> AbstractContextManager[BufferedIOBase]:
    return gzip.open(raw) if raw.peek().startswith(_GZIP) else nullcontext(raw)


def lines_of(path: Path) -> Iterator[Line]:
    """Those that are not blank, with records that share a line taken apart."""
    number = start = allowed = 0
    continues = False  # a line that is too long
    try:
        with path.open("rb") as raw, unpacked(raw) as file:
            for piece in iter(partial(file.readline, bounds.LINE_BYTES + 1), b""):
                if start > allowed and start > (allowed := bounds.most_unpacked(raw.tell())):
                    raise InputError(f"{path} {bounds.TOO_EXPANDED}. Unpack it first.")
                number += not continues
                if continues or len(piece) > bounds.LINE_BYTES:
                    if not continues:
                        yield Line(number, start, TOO_LONG)
                    continues = not piece.endswith(b"\n")
                elif piece.rfind(_RECORD_START) == 0:
                    yield Line(number, start, piece.rstrip())
                else:
                    yield from _parts(piece, number, start)
                start += len(piece)
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise InputError(f"{path} is a gzip file that is damaged or cut short.") from None


def _parts(line: bytes, number: int, start: int) -> Iterator[Line]:
    """A record that is commented out stays so."""
    unmarked, at = line.removeprefix(codecs.BOM_UTF8).lstrip(), 0
    for part in [unmarked] if unmarked.startswith(COMMENT) else _JOINT.split(line):
        if text := part.strip():
            at = line.find(text, at)
            yield Line(number, start + at, text)


def best_few(records: Iterable[Outlined]) -> list[Outlined]:
    """All that choosing a schedule needs, of one workload's records on one device.

    For each tail and template, that is the last race's winner, the fastest checked trials and the
    last seed. The last verdict on whatever was once wrong stays too.
    """
    kinds: dict[object, list[Outlined]] = defaultdict(list)
    verdicts: dict[object, Outlined] = {}
    for pair in sorted(records, key=lambda pair: pair[0].time):
        record = pair[0]
        schedule = record.template, bytes(record.knobs)
        if record.checked and (record.status == "wrong" or schedule in verdicts):
            verdicts[schedule] = pair
        elif record.status == "seed" or (record.checked and record.score_ms):
            kinds[bytes(record.tail), record.template, record.template_version].append(pair)
    kept = list(verdicts.values())
    for pairs in kinds.values():
        trials = [pair for pair in pairs if pair[0].status == "ok" and not pair[0].chosen]
        by_speed = sorted(trials, key=lambda pair: pair[0].score_ms or 0)
        kept += list({pair[1].text: pair for pair in by_speed}.values())[:_FASTEST_KEPT]
        kept += [pair for pair in pairs if pair[0].chosen][-1:]
        kept += [pair for pair in pairs if pair[0].status == "seed"][-1:]
    return kept
