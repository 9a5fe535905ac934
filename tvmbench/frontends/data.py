"""Reads the file that `--input-data` names. Nothing is unpickled."""

import zipfile
from math import prod
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from tvmbench.errors import InputError, gist
from tvmbench.frontends.sizes import MOST_ELEMENTS, check_size


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Those of an `.npz` file, or the one of an `.npy` file."""
    try:
        with path.open("rb") as file:
            is_one = file.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX
            return _read({"arr_0": file} if is_one else _members(zipfile.ZipFile(file)), path)
    except InputError:
        raise
    except Exception as error:  # zipfile, its decompressors and NumPy's parser share no base class
        raise InputError(f"Cannot read {path}: {gist(error)}\nWrite it with numpy.savez.") from None


def _members(archive: zipfile.ZipFile) -> dict[str, IO[bytes]]:
    return {name.removesuffix(".npy"): archive.open(name) for name in archive.namelist()}


def _read(files: dict[str, IO[bytes]], path: Path) -> dict[str, np.ndarray]:
    """All the headers come first, since a small file can decompress to any size."""
    total = sum(_count(file, f"The array {name!r} of {path}") for name, file in files.items())
    if not 0 < total <= MOST_ELEMENTS:
        raise InputError(f"{path} holds {total:,} numbers, and must hold 1 to {MOST_ELEMENTS:,}.")
    return {name: npy.read_array(file) for name, file in files.items()}


def _count(file: IO[bytes], what: str) -> int:
    file.seek(0)
    # NumPy writes a later version, whose header may be of any length, only for records.
    if npy.read_magic(file) == (1, 0):
        shape, _, dtype = npy.read_array_header_1_0(file)
        if dtype.kind in "fiub" and min(shape, default=1) > 0:
            check_size(what, shape)
            file.seek(0)
            return prod(shape)
    raise InputError(f"{what} holds no plain numbers. Write it with numpy.savez.")
