"""The analytic model behind the default schedules: a typical core, and a matrix product on it.

The constants were fitted to timings of random schedules. They describe no chip exactly, and need
only put schedules in roughly the right order.
"""

from dataclasses import dataclass
from math import gcd

from tvmbench.devices.cpu import Cpu
from tvmbench.integers import ceil_div
from tvmbench.kernels.cpu.gemm import Blocking
from tvmbench.kernels.cpu.pieces import LINE
from tvmbench.kernels.template import Cost

PIPES = 2  # vector multiply-adds, and loads, in a cycle
LATENCY = 4

# Cycles to move one float, from:
NEAR = 0.084  # the core's own L2
FAR = 0.21  # the shared cache
MEMORY = 0.52
NEIGHBOUR = 0.9  # another core's cache

# Cycles for:
LOAD = 0.052  # each load in the inner loop, besides its slot
_PREFETCH = 0.017
_SUM = 1.5  # starting and storing one register of a tile
_TILE = 14.0
_OUTPUT_PREFETCH = 0.024  # each float
_SCATTER = 0.12  # each float, in pieces of one cache line; half that when prefetched
_CONFLICT = 0.18  # each step of a row that finds its L1 set full

_L1_SETS, _L1_WAYS = 64, 8
_FIRST_RUN = 0.34  # the part of a thread's first run of weights that it waits for
_UNASKED = 0.92  # the factor on a wait where nothing was prefetched
_OVERRUN = 640  # floats that the hardware fetches past the end of a stream


def pace(cpu: Cpu) -> float:
    """A core with one adder has one multiplier too. All else takes half as many of its steps."""
    return (cpu.adders or PIPES) / PIPES


def missing(working_set: float, cache_bytes: int) -> float:
    """The fraction of a working set, in floats, that a cache has lost by its next use."""
    fill = 4 * working_set / cache_bytes
    return fill**3 / (1 + fill**3)


def crowding(rows: float, pitch: int) -> float:
    """How many of `rows` lines, `pitch` floats apart, find their L1 set already full."""
    sets = _L1_SETS * LINE // gcd(pitch, _L1_SETS * LINE)
    return max(rows - sets * _L1_WAYS, 0)


def excess(cycles: float, window: float) -> float:
    """How much of a transfer sticks out of the work that it can hide behind."""
    return float((cycles**2 + window**2) ** 0.5 - window)


def step_cycles(rows: float, vectors: float) -> float:
    """For one step of a register tile's reduction."""
    loads = rows + vectors
    return max(rows * vectors / PIPES, loads / PIPES, LATENCY) + LOAD * loads


def tile_cycles(rows: float, vectors: float) -> float:
    """For starting a register tile, and storing it."""
    return _SUM * rows * vectors + _TILE


@dataclass(frozen=True)
class Product:
    """A blocked matrix product. Sizes are in floats, and averages where pieces differ."""

    blocking: Blocking
    rows: float  # of a register tile
    width: float
    runs: float  # of weights in one panel; a tile enters the registers once for each
    steps: int  # in one run
    pitch: int  # between a tile's rows in the left matrix
    row_size: float  # what one row of the left matrix adds to the data in cache
    prefetch: bool

    @property
    def tiles(self) -> float:
        """The register tiles that the busiest thread computes."""
        return self.blocking.thread_tiles * self.blocking.thread_panels * self.runs

    @property
    def thread_rows(self) -> float:
        return self.blocking.thread_tiles * self.rows

    @property
    def block(self) -> float:
        """The floats that stay in cache while the panels go by."""
        return self.thread_rows * self.row_size / self.blocking.blocks

    def cost(self, cpu: Cpu, step: float | None = None) -> Cost:
        """`step` has the cycles of a register tile's step, if that is not the plain one."""
        blocking, vectors = self.blocking, self.width / cpu.lanes
        arithmetic = self.tiles * self.steps * (step or step_cycles(self.rows, vectors))

        per_step = _CONFLICT * crowding(self.rows, self.pitch)
        per_step += (
            _PREFETCH * self.prefetch * ceil_div(int(self.width), blocking.block_tiles * LINE)
        )
        overhead = self.tiles * (self.steps * per_step + tile_cycles(self.rows, vectors))

        run = self.steps * self.width
        weights = blocking.thread_panels * self.runs * run
        block = self.block
        run_misses = min(
            missing(run + self.rows * self.steps, cpu.l1_bytes) + 1 / blocking.block_tiles, 1
        )
        near = self.tiles * (
            run * run_misses + self.steps * self.rows * missing(block + run, cpu.l1_bytes)
        )

        # The weights come from memory during the first block, and from the shared cache during
        # later ones unless they stay in L2. Without prefetching, a block's first tile waits.
        memory, far = MEMORY * pace(cpu), FAR * pace(cpu)
        cold = weights * memory
        again = weights * (blocking.blocks - 1) * missing(weights + block, cpu.l2_bytes) * far
        window = arithmetic / (blocking.blocks if self.prefetch else blocking.thread_tiles)
        waits = excess(cold, window) + excess(again, window * (blocking.blocks - 1))
        waits += run * memory * _FIRST_RUN
        evicted = missing(block + run * (1 + self.prefetch), cpu.l2_bytes)
        rereads = block * blocking.blocks * blocking.thread_panels * evicted * far
        return Cost(
            arithmetic=arithmetic,
            overhead=overhead,
            near=near * NEAR,
            far=rereads,
            stalls=waits * (1 if self.prefetch else _UNASKED),
        )


def operands(multiply: Product, row_size: float, cpu: Cpu, prefetch_output: bool) -> Cost:
    """Fetching a product's left matrix, whose rows have `row_size`, and storing its result."""
    blocking = multiply.blocking
    thread_width = blocking.thread_panels * multiply.width
    inputs, outputs = multiply.thread_rows * row_size, multiply.thread_rows * thread_width
    # A panel's pieces of the output lie a pixel apart, which the hardware does not foresee.
    scattered = outputs * missing(outputs, cpu.l2_bytes) * LINE / multiply.width
    scattered *= (blocking.panels > 1) / (2 if prefetch_output else 1)
    return Cost(
        arithmetic=0,
        overhead=outputs * _OUTPUT_PREFETCH * prefetch_output,
        far=(inputs + outputs) * FAR * pace(cpu),
        stalls=scattered * _SCATTER * pace(cpu) + exchange(blocking, inputs, outputs, thread_width),
    )


def exchange(blocking: Blocking, inputs: float, outputs: float, thread_width: float) -> float:
    """Cycles lost where threads share out channels, when their neighbours share out pixels.

    Each then reads lines that another wrote, and hardware prefetching runs past the end of its
    part of an output pixel, into a part that another is writing.
    """
    foreign = 1 - 1 / blocking.panel_threads
    return foreign * NEIGHBOUR * (inputs + outputs * min(_OVERRUN / thread_width, 1))
