"""Measures what a device can do at best. This runs in a worker."""

import time
from math import inf

from tvmbench.devices.cpu import Cpu
from tvmbench.devices.device import Device
from tvmbench.kernels import catalog
from tvmbench.kernels.build import build
from tvmbench.kernels.peak import Peak
from tvmbench.kernels.template import Schedule
from tvmbench.tuning.measure import Stopwatch
from tvmbench.workloads import Dense, Kernel, Scale

_STREAM_BYTES, _STREAM_CHANNELS = 128 << 20, 1024  # beyond any cache
_SECONDS = 0.5  # threads that have just woken may share a core for a tenth of a second


def measure(device: Device) -> tuple[float, float]:
    """GFLOP/s of float32 multiply-adds in registers, and GB/s of a stream through memory."""
    stopwatch = Stopwatch(device, 0)

    def billions_a_second(amount: int, kernel: Kernel, schedule: Schedule) -> float:
        candidate, least = (schedule, build(kernel, schedule, device)), inf
        deadline = time.monotonic() + _SECONDS
        while time.monotonic() < deadline:
            least = min(least, *stopwatch.time(kernel, [candidate])[0])
        return amount / least / 1e6

    peak = Peak(200_000) if isinstance(device, Cpu) else Peak(2_000 if device.software else 20_000)
    size = min(_STREAM_BYTES, device.buffer_bytes)
    stream = Scale(rows=size // (4 * _STREAM_CHANNELS), channels=_STREAM_CHANNELS)
    streams: list[tuple[int, Scale | Dense]] = [(2 * size, stream)]
    if isinstance(device, Cpu):  # its stores fetch their lines first, so reading alone is faster
        streams.append((size, Dense(rows=1, depth=stream.rows, columns=stream.channels)))
    return (
        billions_a_second(peak.total(device), peak.kernel(device), peak),
        max(billions_a_second(n, Kernel(w), catalog.ranked(w, device)[0]) for n, w in streams),
    )
