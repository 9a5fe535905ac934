"""How large users' files may be, and what they may grow into. `docs/files.md` states the same."""

import os

from tvmbench.errors import InputError

LINE_BYTES = 1 << 20  # of a log
SUITE_BYTES = 256 << 10
RESULT_BYTES = 1 << 30  # and a suite's journal
NESTING = 100  # every parser takes so many levels, and gives up before its stack ends
EXPANSION = 200  # of what is compressed
NUMBER = 1 << 32  # a size, a count or a knob
THREADS = 4096
NAME_LETTERS = 1000  # in a result, since a table pads every row to the longest
CELLS = 10_000
CELL_LETTERS = 10_000_000  # of all cells' networks, inputs and outputs
MEMORY_BYTES = 1 << 40  # of a compiled file's activations and scratch

TOO_DEEP = f"nested more than {NESTING} levels deep"
TOO_EXPANDED = f"unpacks to more than {EXPANSION} times its size"

_CHUNK = 1 << 16


def most_unpacked(packed_bytes: int) -> int:
    """A little may be compressed ever so well."""
    return LINE_BYTES + EXPANSION * packed_bytes


def read_whole(path: str | os.PathLike[str], most: int) -> bytes:
    """A pipe tells no size, so what comes is counted too."""
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a `Path` costs as much again)
        size, count, chunks = os.fstat(file.fileno()).st_size, 0, list[bytes]()
        while max(size, count) <= most:
            if not (chunk := file.read(max(size - count, _CHUNK))):
                return b"".join(chunks)
            chunks.append(chunk)
            count += len(chunk)
    raise InputError(f"{path} is larger than the limit of {most:,} bytes.")
