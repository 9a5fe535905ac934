"""Gives any front end's inputs static shapes, and values to check the network with."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tvmbench.errors import InputError
from tvmbench.frontends.data import read_arrays
from tvmbench.frontends.network import DTYPES, Shapes, TensorSpec, random_inputs
from tvmbench.frontends.sizes import check_size


@dataclass(frozen=True)
class Declared:
    """What a model says of one input."""

    name: str
    dtype: str | None = None
    axes: tuple[int | None, ...] | None = None  # None for a free axis, or for an unknown rank
    usual: tuple[int, ...] | None = None  # the shape to take unless the user gives one

    @property
    def pattern(self) -> str:
        return "x".join(str(axis or "N") for axis in self.axes or ()) or "AxBx..."


@dataclass(frozen=True)
class Bound:
    specs: tuple[TensorSpec, ...]
    batch: int
    notes: tuple[str, ...]
    data: tuple[np.ndarray, ...] | None  # the user's own, to be used as they are
    examples: Sequence[np.ndarray] = ()

    def with_tables(self, sizes: Sequence[int | None]) -> "Bound":
        pairs = zip(self.specs, sizes, strict=True)
        return replace(self, specs=tuple(replace(spec, table_size=size) for spec, size in pairs))

    def sample(self) -> list[np.ndarray]:
        """It goes into compiled files, so examples lend only what cannot be guessed.

        That is their integers, such as masks and lengths, unless they are token ids.
        """
        if self.data is None:
            sample = random_inputs(self.specs)
            for i, (spec, example) in enumerate(zip(self.specs, self.examples, strict=False)):
                private = example.dtype.kind == "f" or example.dtype == "uint8" or spec.table_size
                if example.shape == spec.shape and not private:
                    sample[i] = example
            return sample
        for spec, array in zip(self.specs, self.data, strict=True):
            spec.check(array)
        return list(self.data)


def bind(declared: Sequence[Declared] | None, shapes: Shapes, any_name: bool = False) -> Bound:
    """With nothing `declared`, the inputs are what the user says, in that order.

    With `any_name`, a model's only input answers to whatever the user calls it.
    """
    data = read_arrays(shapes.data) if shapes.data else {}
    if declared is None:
        declared = [Declared(name) for name in data or (spec.name for spec in shapes.inputs)]
        if not declared:
            raise InputError(
                "The model does not say what it takes. Pass --input NAME:SHAPE for each input in "
                "order, like x:1x3x224x224, or --input-data FILE.npz."
            )
    if not declared:
        raise InputError("The model has no inputs, so it computes only constants.")
    for each in declared:
        if each.dtype not in (None, *DTYPES):
            raise InputError(f"The input {each.name!r} is {each.dtype}. Convert it to float32.")
    names = [each.name for each in declared]
    given = {spec.name: spec for spec in shapes.inputs}
    if any_name and len(names) == len(given) == 1:
        given = {names[0]: shapes.inputs[0]}
    if unknown := given.keys() - names:
        raise InputError(f"The model has no input {min(unknown)!r}. It has: {', '.join(names)}.")
    arrays = _match(data, declared) if data else None
    for name, array in zip(names, arrays or (), strict=False):
        given.setdefault(name, TensorSpec(name, array.shape, array.dtype.name))

    leading = (spec.shape[0] for spec in given.values() if spec.shape)
    batch = shapes.batch or next(leading, None)
    # Token ids and their mask have one usual shape, and change together.
    changed = {each.usual: given[each.name].shape for each in declared if each.name in given}
    specs, notes = [], []
    for each in declared:
        twin = changed.get(each.usual) if each.usual else None
        specs.append(_bind(replace(each, usual=twin or each.usual), given.get(each.name), batch))
        check_size(f"The input {each.name!r}", specs[-1].shape)
        if each.axes and each.axes[0] is None and not (batch or each.usual):
            notes.append(f"the batch axis of {each.name!r} is set to 1; --batch changes it.")

    # A vector or a scalar is one sample, whatever its length.
    actual = next((spec.shape[0] for spec in specs if len(spec.shape) > 1), 1)
    if shapes.batch not in (None, actual):
        if given:
            raise InputError(f"The inputs have a batch of {actual}, and --batch is {shapes.batch}.")
        raise InputError(
            f"The model's batch size is fixed at {actual}, so --batch {shapes.batch} cannot apply. "
            "Export it with a dynamic batch axis, or at that size."
        )
    if arrays and shapes.data_is_example:
        return Bound(tuple(specs), actual, tuple(notes), None, arrays)
    return Bound(tuple(specs), actual, tuple(notes), arrays)


def select(available: Sequence[str], shapes: Shapes) -> list[int]:
    """The positions of the outputs that the user picked; of all, if none."""
    if unknown := [name for name in shapes.outputs if name not in available]:
        listed = ", ".join(available)
        raise InputError(f"The model has no output {unknown[0]!r}. It has: {listed}.")
    return [available.index(name) for name in shapes.outputs or available]


def _bind(declared: Declared, given: TensorSpec | None, batch: int | None) -> TensorSpec:
    name, axes, pattern = declared.name, declared.axes, declared.pattern
    if given:
        fits = axes is None or (
            len(axes) == len(given.shape)
            and all(axis in (None, size) for axis, size in zip(axes, given.shape, strict=True))
        )
        dtype = declared.dtype or given.dtype or "float32"
        if not fits or given.dtype not in (None, dtype):
            raise InputError(f"The model's input is {name}:{pattern}:{dtype}, and not {given}.")
        return TensorSpec(name, given.shape, dtype)
    if declared.usual is not None:
        free = batch and axes and axes[0] is None
        shape = (batch or 1, *declared.usual[1:]) if free else declared.usual
        return TensorSpec(name, shape, declared.dtype)
    if axes is None or None in axes[1:]:
        raise InputError(
            f"The input {name!r} has axes of unknown size. "
            f"Pass --input {name}:{pattern} with a number for each letter."
        )
    return TensorSpec(name, tuple(axis or batch or 1 for axis in axes), declared.dtype)


def _match(data: Mapping[str, np.ndarray], declared: Sequence[Declared]) -> tuple[np.ndarray, ...]:
    """By name, or in order where the arrays have no names. Each takes its input's dtype."""
    names = [each.name for each in declared]
    unnamed = len(data) == 1 or all(re.fullmatch(r"arr_\d+", name) for name in data)
    if not data.keys() >= set(names):
        if not (unnamed and len(data) == len(names)):
            raise InputError(
                f"The input data has {', '.join(data)}, and the model takes {', '.join(names)}."
            )
        data = dict(zip(names, data.values(), strict=True))

    def converted(each: Declared) -> np.ndarray:
        array = data[each.name]
        dtype = np.dtype(each.dtype or ("float32" if array.dtype.kind == "f" else array.dtype.name))
        with np.errstate(invalid="ignore"):
            result = np.array(array, dtype, order="C")
        if dtype.kind != "f" and not np.array_equal(result, array):
            raise InputError(f"The input {each.name!r} is {dtype}, which cannot hold its data.")
        return result

    return tuple(map(converted, declared))
