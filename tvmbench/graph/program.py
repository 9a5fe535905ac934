"""A lowered network as plain data: kernels to call in order, and where their operands lie.

It does not depend on the schedules, so tuning relinks a network without lowering it again.
"""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from tvmbench.workloads import Kernel

PROGRAM_FILE = "program.json"
CONSTANTS_FILE = "constants.bin"
GENERIC_FILE = "generic.o"

# Loads wait for earlier stores whose addresses look alike within a page. With every tensor on a
# page boundary, a kernel meets the same such conflicts in the network as in the tuner.
PAGE = 4096


@dataclass(frozen=True)
class Place:
    """Bytes in the activation arena or the constants file, or one of the network's inputs."""

    space: Literal["arena", "constant", "input"]
    start: int  # for an input, its number
    size: int


@dataclass(frozen=True)
class TemplateStep:
    kernel: Kernel
    operands: tuple[Place, ...]  # the inputs, then the output
    constants: tuple[Place, ...]


@dataclass(frozen=True)
class GenericStep:
    symbol: str  # in the generic object file
    operands: tuple[Place, ...]


class Program(BaseModel, frozen=True):
    steps: tuple[TemplateStep | GenericStep, ...]
    outputs: tuple[Place, ...]
    arena_size: int

    @classmethod
    def read(cls, folder: Path) -> "Program":
        return cls.model_validate_json((folder / PROGRAM_FILE).read_bytes())

    @property
    def kernels(self) -> Counter[Kernel]:
        """How often each template kernel runs."""
        return Counter(step.kernel for step in self.steps if isinstance(step, TemplateStep))
