"""A lowered network as plain data: kernels to call in order, and where their operands lie.

It does not depend on the schedules, so tuning relinks a network without lowering it again.
"""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel

from tvmbench.kernels.binary import Binary
from tvmbench.workloads import Kernel

PROGRAM_FILE = "program.json"
CONSTANTS_FILE = "constants.bin"
ALIGNMENT = 64  # bytes, of constants; TVM's own kernels assume it

# Loads wait for earlier stores whose addresses look alike within a page. With every tensor on a
# page boundary, a kernel meets the same such conflicts in the network as in the tuner.
PAGE = 4096


@dataclass(frozen=True)
class Place:
    """Bytes in the activation arena or the constants file, or one of the network's inputs."""

    space: Literal["arena", "constant", "input"]
    start: int  # for an input, its number
    size: int

    def within(self, space: np.ndarray) -> np.ndarray:
        return space[self.start : self.start + self.size]


@dataclass(frozen=True)
class TemplateStep:
    kernel: Kernel
    operands: tuple[Place, ...]  # the inputs, then the output
    constants: tuple[Place, ...]


@dataclass(frozen=True)
class Step:
    """A call of code that is already compiled."""

    symbol: str
    operands: tuple[Place, ...]


class Program(BaseModel, frozen=True, ser_json_bytes="base64", val_json_bytes="base64"):
    precision: str
    steps: tuple[TemplateStep | Step, ...]
    generic: tuple[Binary, ...]  # the code of all that has no template
    fused: dict[str, Kernel]  # by symbol, those among it that Ansor can tune
    generic_shapes: dict[str, tuple[tuple[int, ...], ...]]  # of its operands, by symbol
    outputs: tuple[Place, ...]  # the network's, and then a float for each guard
    guards: tuple[str, ...]  # what is wrong with the inputs, if that float is not zero
    arena_size: int

    @classmethod
    def read(cls, folder: Path) -> "Program":
        return cls.model_validate_json((folder / PROGRAM_FILE).read_bytes())

    def kernel_of(self, step: TemplateStep | Step) -> Kernel | None:
        return step.kernel if isinstance(step, TemplateStep) else self.fused.get(step.symbol)

    @property
    def all_kernels(self) -> Counter[Kernel]:
        """How often each kernel runs, the fused ones included."""
        return Counter(filter(None, map(self.kernel_of, self.steps)))

    @property
    def kernels(self) -> Counter[Kernel]:
        """How often each template kernel runs."""
        return Counter(step.kernel for step in self.steps if isinstance(step, TemplateStep))
