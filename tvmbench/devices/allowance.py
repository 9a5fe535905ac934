"""The CPUs that this process was given, by its affinity and its control groups' quotas."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_ROOT = Path("/")
# In microseconds: the quota, then its period. Version 2 of control groups has one file for both.
_QUOTA_FILES = {"": ("cpu.max",), "cpu": ("cpu.cfs_quota_us", "cpu.cfs_period_us")}


def cores() -> list[list[int]]:
    """The hardware threads of each physical core, within the affinity."""
    found: dict[str, list[int]] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = _ROOT / f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"
        found.setdefault(siblings.read_text() if siblings.exists() else str(cpu), []).append(cpu)
    return list(found.values())


def usable_cpus() -> int:
    """A quota is rounded down: threads that overdraw it are stopped for tens of milliseconds."""
    return max(int(min([len(os.sched_getaffinity(0)), *_quotas()])), 1)


def usable_cores() -> int:
    return min(len(cores()), usable_cpus())


def _quotas() -> Iterator[float]:
    """In CPUs, of our group and each above it. A container may see only the top one's files."""
    memberships = _ROOT / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        for controller in _QUOTA_FILES.keys() & controllers.split(","):
            for level in (group, *group.parents):
                folder = _ROOT / "sys/fs/cgroup" / controller / level
                with suppress(OSError):
                    texts = [(folder / name).read_text() for name in _QUOTA_FILES[controller]]
                    quota, period = " ".join(texts).split()
                    if quota.isdigit():  # or else "max" or -1
                        yield int(quota) / int(period)
