"""Shares this machine's cores among streams."""

from tvmbench.devices.allowance import cores, usable_cpus
from tvmbench.errors import InputError


def require_room(streams: int, threads: int) -> None:
    if streams * threads > (cpus := usable_cpus()):
        raise InputError(
            f"{streams} streams of {threads} thread{'s' * (threads > 1)} would share cores: this "
            f"process may use {cpus} CPUs. Pass fewer --streams or --threads."
        )


def share(streams: int, threads: int) -> list[set[int]]:
    """Each stream's CPUs."""
    require_room(streams, threads)
    return divide(cores(), streams, threads)


def divide(cores: list[list[int]], streams: int, threads: int) -> list[set[int]]:
    """Whole cores where there are enough, and otherwise hardware threads."""
    units = cores if streams * threads <= len(cores) else [[cpu] for core in cores for cpu in core]
    each = len(units) // streams
    return [set().union(*units[number * each :][:each]) for number in range(streams)]
