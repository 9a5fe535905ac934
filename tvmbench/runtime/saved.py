"""A `.tvmb` file: a zip archive with a plan, its constants, and a sample to check it by."""

import io
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from glob import escape
from importlib import metadata
from pathlib import Path
from tokenize import TokenError
from typing import IO, Literal

import numpy as np
from pydantic import BaseModel, Field, ValidationError

import tvmbench
from tvmbench import bounds, cache, leftovers
from tvmbench.devices.device import Device
from tvmbench.errors import InputError
from tvmbench.frontends.network import SAMPLE_FILES, Network, Signature
from tvmbench.runtime.plan import Loadable, Plan

_HEADER, _PLAN, _CONSTANTS = "tvmb.json", "plan.json", "constants.bin"
_FIRST_NAME = 30  # the byte at which an archive has the name of its first member
_CHUNK = 1 << 24
# What `zipfile`, NumPy and pydantic raise for bytes that make no sense.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, OverflowError, RuntimeError),
    *(SyntaxError, TokenError, TypeError, ValueError),
)


class Header(BaseModel, frozen=True):
    format: Literal[1]
    tvmbench: str
    tvm: str
    network: str
    signature: Signature
    precision: str
    device: Device = Field(discriminator="target")
    model: str | None  # the preset that stood in for the device
    schedules: dict[str, int]


@dataclass(frozen=True)
class _Archive:
    path: Path
    checksums: tuple[int, ...]

    @contextmanager
    def member(self, name: str) -> Iterator[tuple[IO[bytes], int]]:
        """With its size. Reading that much verifies its checksum."""
        with _opened(self.path) as archive:
            if _checksums(archive) != self.checksums:
                raise InputError(f"{self.path} has changed since it was opened. Load it again.")
            with archive.open(name) as file:
                yield file, archive.getinfo(name).file_size

    def read(self, name: str) -> bytes:
        with self.member(name) as (file, size):
            return file.read(size)


@dataclass(frozen=True, kw_only=True)
class _SavedNetwork(Network):
    archive: _Archive

    def sample_file(self, name: str) -> io.BytesIO:
        content = io.BytesIO(self.archive.read(name))
        with _opened(self.archive.path, content):  # it is an archive itself
            content.seek(0)
        return content

    def sample_inputs(self) -> list[np.ndarray]:
        with _damage(self.archive.path):
            arrays = super().sample_inputs()
            if [array.nbytes for array in arrays] != [s.nbytes for s in self.signature.inputs]:
                raise ValueError
            return arrays

    def reference_outputs(self) -> list[np.ndarray]:
        with _damage(self.archive.path):
            return super().reference_outputs()


@dataclass(frozen=True)
class Saved:
    header: Header
    device: Device  # the header's, until it is replaced with the one that will run it
    archive: _Archive

    @property
    def network(self) -> Network:
        path = self.archive.path
        signature = self.header.signature
        return _SavedNetwork(path.name, path.parent, signature, archive=self.archive)

    def plan(self) -> Plan:
        signature = self.header.signature
        with self.archive.member(_CONSTANTS) as (_, constants_size):
            plan = Plan.model_validate_json(self.archive.read(_PLAN))
            if plan.constants_size != constants_size or not _fits(plan, signature):
                raise ValueError
            sizes = [spec.nbytes for spec in (*signature.inputs, *signature.outputs)]
            sizes += [plan.arena_size, *plan.scratch]
        if min(sizes) < 0 or sum(sizes) > bounds.MEMORY_BYTES:
            limits = f"0 to {bounds.MEMORY_BYTES:,} bytes"
            raise InputError(f"{self.archive.path} asks for memory outside the limits of {limits}.")
        return plan

    def write_constants(self, target: np.ndarray) -> None:
        with self.archive.member(_CONSTANTS) as (file, _):
            for start in range(0, target.size, _CHUNK):
                target[start : start + _CHUNK] = np.frombuffer(file.read(_CHUNK), np.uint8)


def is_saved(source: object) -> bool:
    if not isinstance(source, str | os.PathLike):
        return False
    path = Path(source).expanduser()
    if path.suffix.lower() == ".tvmb":
        return True
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return file.read(_FIRST_NAME + len(_HEADER))[_FIRST_NAME:] == _HEADER.encode()


def read(source: str | os.PathLike[str]) -> Saved:
    path = Path(source).expanduser().absolute()
    with _opened(path) as opened:
        archive = _Archive(path, _checksums(opened))
    try:
        header = Header.model_validate_json(archive.read(_HEADER))
    except ValidationError as error:
        first = error.errors()[0]
        newer = first["loc"] == ("format",) and first["type"] != "missing"
        problem = (
            f"has format {first['input']!r}, and this version reads 1" if newer else "is damaged"
        )
        raise InputError(f"{path} {problem}. Compile it again with this version.") from None
    return Saved(header, header.device, archive)


def destination(target: str | os.PathLike[str]) -> Path:
    """Check it before the work that would fill it."""
    path = Path(target).expanduser().absolute()
    if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"Cannot write {path}. Name a file in a folder that you may write to.")
    if path.exists() and not is_saved(path):
        raise InputError(f"{path} exists and is not a .tvmb file, so it is left alone.")
    return path


def describe(source: Loadable, schedules: dict[str, int], model: str | None) -> Header:
    return Header(
        format=1,
        tvmbench=tvmbench.__version__,
        tvm=metadata.version("apache-tvm"),
        network=source.network.name,
        signature=source.network.signature,
        precision=source.plan().precision,
        device=source.device,
        model=model,
        schedules=schedules,
    )


def write(source: Loadable, header: Header, path: Path) -> None:
    """The file appears whole, or not at all."""
    plan = source.plan()
    constants = np.zeros(plan.constants_size, np.uint8)
    source.write_constants(constants)
    leftovers.remove_drafts(path.parent, f"*-{escape(path.name)}")
    with cache.draft_of(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        archive.writestr(_HEADER, header.model_dump_json(indent=1))
        archive.writestr(_PLAN, plan.model_dump_json(), zipfile.ZIP_DEFLATED)
        for name in SAMPLE_FILES:
            with source.network.sample_file(name) as file:
                archive.writestr(name, file.read())
        archive.writestr(_CONSTANTS, constants.data)


def _fits(plan: Plan, signature: Signature) -> bool:
    """Whether all that the plan points at is there."""
    room = {"arena": plan.arena_size, "constant": plan.constants_size}
    places = [*plan.outputs, *(place for step in plan.steps for place in step.operands)]
    return (
        all(step.symbol in plan.binaries for step in plan.steps)
        and len(plan.outputs) == len(signature.outputs) + len(plan.guards)
        and all(
            0 <= place.start < len(signature.inputs)
            if place.space == "input"
            else 0 <= place.start <= place.start + place.size <= room[place.space]
            for place in places
        )
    )


@contextmanager
def _opened(path: Path, content: IO[bytes] | None = None) -> Iterator[zipfile.ZipFile]:
    """The file, or an archive that it holds."""
    with _damage(path), zipfile.ZipFile(content or path) as archive:
        members = archive.infolist()
        # `zipfile` unpacks the other methods' data whole, whatever size a member claims.
        if any(m.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for m in members):
            raise ValueError
        if sum(m.file_size for m in members) > bounds.most_unpacked(path.stat().st_size):
            raise InputError(f"{path} {bounds.TOO_EXPANDED}.")
        yield archive


@contextmanager
def _damage(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except MemoryError:
        raise InputError(f"{path} asks for more memory than there is.") from None
    except _DAMAGE:
        raise InputError(
            f"{path} is not a .tvmb file, or is damaged or cut short.\n"
            "`tvmbench compile NETWORK -o FILE.tvmb` makes one."
        ) from None


def _checksums(archive: zipfile.ZipFile) -> tuple[int, ...]:
    return tuple(member.CRC for member in archive.infolist())
