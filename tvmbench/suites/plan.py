"""Turns a suite file of any kind into the cells to measure."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

from tvmbench import bounds
from tvmbench.bench.result import Row
from tvmbench.devices import cpu, discovery
from tvmbench.devices.device import Device
from tvmbench.devices.gpu import Gpu
from tvmbench.devices.targets import TARGETS
from tvmbench.engines import engine
from tvmbench.errors import InputError
from tvmbench.frontends.network import TensorSpec
from tvmbench.progress import Note, Progress
from tvmbench.runtime import saved
from tvmbench.suites import dlbench, mnn, toml
from tvmbench.suites.document import Document
from tvmbench.suites.matrix import Cell, Matrix
from tvmbench.suites.sources import COMPILED, Allowed

_READERS = {".toml": toml.read, ".json": mnn.read, ".config": dlbench.read}


def read(path: Path, overrides: Matrix, allowed: Allowed, progress: Progress) -> list[Cell]:
    """Each cell once."""
    document = Document.read(path / "config.json" if path.is_dir() else path)
    if (reader := _READERS.get(document.path.suffix.lower())) is None:
        raise InputError(
            f"{path} is not named like a suite. Pass a .toml file, MNN's config.json or its "
            "folder, or a .config file of dlbench's."
        )
    cells, letters = [], 0
    for cell in reader(document, overrides, allowed):
        cells.append(cell)
        letters += len(str([cell.source.text, cell.constants.inputs, cell.constants.outputs]))
        if len(cells) > bounds.CELLS or letters > bounds.CELL_LETTERS:
            raise InputError(
                f"{path} has more than {bounds.CELLS:,} cells, or {bounds.CELL_LETTERS:,} letters "
                "in their networks, inputs and outputs. Split it up."
            )
    for note in document.notes:
        progress(Note(note))

    @cache
    def usual_target() -> str:
        return discovery.find(None, None, None, None, progress).device.target

    settled = (_settled(cell, usual_target) for cell in cells)
    return list({cell.key: cell for cell in settled}.values())


def _settled(cell: Cell, usual_target: Callable[[], str]) -> Cell:
    """With the defaults filled in, and without the settings that do not apply to it."""
    target, threads, constants = cell.target, cell.threads, cell.constants
    if cell.source.kind == COMPILED:
        built = saved.read(cell.source.text).header.device
        target, threads = target or built.target, threads or built.threads
    if cell.mode == "train":
        constants = constants.changed(end_to_end=False)
    if (target := target or usual_target()) != "cpu":
        return replace(cell, target=target, threads=None, constants=constants)
    threads = threads or max(host().threads // cell.streams, 1)
    return replace(cell, target=target, threads=threads, constants=constants.changed(device=None))


def engines_of(cell: Cell) -> list[str]:
    if cell.engines:
        return list(cell.engines)
    target = TARGETS.get(str(cell.target))
    device: Device = Gpu(target=target.name, name="", units=0) if target else host()
    return [entry.name for entry in engine.usual(device)]


@cache
def host() -> cpu.Cpu:
    return cpu.find(None)


def rows(cell: Cell) -> list[Row]:
    """As far as the file tells: `planned`, or `skipped` where it rules an engine out."""
    specs = list(map(TensorSpec.parse, cell.constants.inputs))
    if not specs and cell.source.sample:
        specs = [TensorSpec("input", (cell.batch or 1, *cell.source.sample))]
    return [
        Row(
            network=cell.source.name,
            engine=name,
            target=str(cell.target),
            mode=cell.mode,
            dtype=cell.dtype or "float32",
            batch=cell.batch or next((spec.shape[0] for spec in specs if len(spec.shape) > 1), 1),
            threads=cell.threads or Gpu.threads,
            streams=cell.streams,
            end_to_end=cell.constants.end_to_end,
            input_shapes={spec.name: spec.shape for spec in specs},
            status="skipped" if name in cell.skipped else "planned",
            reason=cell.skipped.get(name),
        )
        for name in engines_of(cell)
    ]
