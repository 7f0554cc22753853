"""Making the libraries' thread pools safe to use: within a CPU quota, and after a fork.

A forked process inherits its parent's pools without their threads, and would wait for them for
good. Polars cannot start them anew, so that is refused.
"""

import multiprocessing
import os
import threading

import polars as pl
from threadpoolctl import threadpool_limits

from starcast import forks, limits
from starcast.errors import StarcastError

PATIENCE = 5.0  # seconds, for Polars to show that it has threads
FORKED = (
    "This process was forked from one that had already used Polars, which cannot work after that. "
    "Fork before anything but starcast.load, or start the workers afresh: use "
    "multiprocessing.get_context('spawn'), or a web server without preloading."
)

_prepared_in: int | None = None  # a process id


def prepare_threads() -> None:
    """Call this before using Polars or BLAS. Only the first call in a process does any work."""
    global _prepared_in
    prepared_in = _prepared_in  # read once, since another thread may set it
    if prepared_in == os.getpid():
        return
    may_be_forked = "polars" in forks.inherited or multiprocessing.parent_process() is not None
    if prepared_in is not None or (may_be_forked and not _polars_answers()):
        raise StarcastError(FORKED)
    if limits.cores() < len(limits.allowed_cpus()):
        threadpool_limits(limits.cores(), "blas")
    _prepared_in = os.getpid()


def _polars_answers() -> bool:
    """The parent may have used it without Starcast."""
    query = pl.LazyFrame({"key": [1, 2]}).group_by("key").len()
    probe = threading.Thread(target=query.collect, daemon=True)
    probe.start()
    probe.join(PATIENCE)
    return not probe.is_alive()
