"""The cores and memory that this process may use: the machine's, or its container's share."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from starcast import forks

MEMBERSHIPS, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def allowed_cpus() -> set[int]:
    """The CPUs that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def cores() -> int:
    """How many threads can run at once, within any CPU quota."""
    quotas = [
        *_numbers("", "cpu.max"),
        *_numbers("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    shares = [math.ceil(quota / period) for quota, period in quotas if quota > 0]
    return min([len(allowed_cpus()), *shares])


def most_threads() -> int:
    """For a kernel. After a fork, OpenMP would wait for good for any of its threads but one."""
    return 1 if "torch" in forks.inherited else cores()


def memory() -> int:
    """In bytes, swap included."""
    machine = psutil.virtual_memory().total + psutil.swap_memory().total
    limits = [*_numbers("", "memory.max"), *_numbers("memory", "memory.limit_in_bytes")]
    return min([machine, *(limit for (limit,) in limits)])


def _numbers(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files, for each cgroup that sets a limit there."""
    for folder in _cgroups(controller):
        with suppress(OSError, ValueError):  # no such file, or "max"
            yield [int(word) for file in files for word in (folder / file).read_text().split()]


def _cgroups(controller: str) -> Iterator[Path]:
    """This process's cgroup and all above it, since each one's limit holds.

    Version 1 has a tree for each controller. Version 2 has one tree, whose controller is "".
    """
    lines = MEMBERSHIPS.read_text().splitlines() if MEMBERSHIPS.exists() else []
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (CGROUPS / controller / group for group in (own, *own.parents))
