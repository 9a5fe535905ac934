"""Turns options that list several values into one setting for each combination."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from operator import index
from typing import Any, cast

from tvmbench.errors import InputError
from tvmbench.settings import Options, SingleOptions, as_list

_SWEPT = ("dtype", "threads", "batch", "streams")  # the last changes fastest


class SweptOptions(SingleOptions, total=False):
    """Each of these is one value, a sequence, or text like `1,8,16`."""

    dtype: str | Sequence[str] | None
    threads: int | str | Sequence[int] | None
    batch: int | str | Sequence[int] | None
    streams: int | str | Sequence[int] | None


@dataclass(frozen=True)
class Point:
    options: Options
    streams: int


def points(options: Mapping[str, Any]) -> list[Point]:
    found = []
    for values in product(*(_values(name, options.get(name)) for name in _SWEPT)):
        own = {**options, **dict(zip(_SWEPT, values, strict=True))}
        streams = own.pop("streams")
        if streams is not None and streams < 1:
            raise InputError(f"--streams must be 1 or more, not {streams}.")
        found.append(Point(cast(Options, own), streams or 1))
    return found


def _values(name: str, given: Any) -> list[Any]:
    if given is None:
        return [None]
    values = given.replace(",", " ").split() if isinstance(given, str) else as_list(given)
    if not values:
        raise InputError(f"--{name} lists no value.")
    try:
        if name != "dtype":
            values = [int(value) if isinstance(value, str) else index(value) for value in values]
    except (TypeError, ValueError):
        raise InputError(f"--{name} takes whole numbers, like 1 or 1,2, not {given!r}.") from None
    return list(dict.fromkeys(values))
