"""The cores, memory and thread pools that this process may use: in a container, or after a fork.

`starcast` imports this first, so that it sees every fork. Its own imports are therefore lazy.
"""

import math
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
lazy import ctypes
lazy from multiprocessing import parent_process

lazy import polars as pl
lazy import psutil
lazy from threadpoolctl import threadpool_limits

from starcast.errors import StarcastError, quote

MEMBERSHIPS, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
MEMORY_VARIABLE = "STARCAST_MEMORY_GB"
GB = 10**9
PROBE_TIMEOUT = 5.0  # seconds, for Polars to show that it has threads
FORKED = (
    "This process was forked from one that had already used Polars, which cannot work after that. "
    "Fork before anything but starcast.load, or start the workers afresh: use "
    "multiprocessing.get_context('spawn'), or a web server without preloading."
)

_inherited: set[str] = set()  # libraries with thread pools that were loaded before a fork
_prepared_in: int | None = None  # a process id


def _note_inherited() -> None:
    _inherited.update(name for name in ("polars", "torch") if name in sys.modules)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_inherited)


def allowed_cpus() -> set[int]:
    """The CPUs that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def cores() -> int:
    """How many threads can run at once, within any CPU quota."""
    quotas = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    shares = [math.ceil(quota / period) for quota, period in quotas if quota > 0]
    return min([len(allowed_cpus()), *shares])


def max_threads() -> int:
    """For a kernel. After a fork, OpenMP would wait forever for any of its threads but one."""
    return 1 if "torch" in _inherited else cores()


def default_threads() -> int:
    """For a pool of ours. As PyTorch's and NumPy's do, it obeys OMP_NUM_THREADS, which `torchrun`
    sets for the workers that share a machine."""
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    return min(max_threads(), int(wanted) if wanted.isdecimal() and int(wanted) else cores())


def memory_limit() -> float:
    """In bytes: what the user allows, or else the machine's memory and swap, or its cgroup's."""
    if text := os.environ.get(MEMORY_VARIABLE):
        with suppress(ValueError):
            if float(text) > 0:
                return float(text) * GB
        raise StarcastError(
            f"{MEMORY_VARIABLE} is a number of gigabytes, such as 16, not {quote(text)}."
        )
    machine = psutil.virtual_memory().total + psutil.swap_memory().total
    limits = [*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min([machine, *(limit for (limit,) in limits)])


def release_memory() -> None:
    """After a large job. glibc would keep what it has freed in small blocks, and reuse little."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def prepare_threads() -> None:
    """Call this before using Polars or BLAS. Only the first call in a process does any work.

    A forked process inherits its parent's pools without their threads, and would wait for them
    forever. Polars cannot start them anew, so that is refused.
    """
    global _prepared_in
    prepared_in = _prepared_in  # read once, since another thread may set it
    if prepared_in == os.getpid():
        return
    may_be_forked = "polars" in _inherited or parent_process() is not None
    if prepared_in is not None or (may_be_forked and not _polars_responds()):
        raise StarcastError(FORKED)
    if cores() < len(allowed_cpus()):
        threadpool_limits(cores(), "blas")
    _prepared_in = os.getpid()


def _polars_responds() -> bool:
    """The parent may have used Polars without Starcast."""
    query = pl.LazyFrame({"key": [1, 2]}).group_by("key").len()
    probe = threading.Thread(target=query.collect, daemon=True)
    probe.start()
    probe.join(PROBE_TIMEOUT)
    return not probe.is_alive()


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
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
