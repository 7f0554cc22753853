"""How Numba kernels are compiled and spread over threads. Only threaded ones load PyTorch."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import cast

import numba
import numpy as np
lazy import torch

from starcast.data.arrays import Indices

# Sums may be reordered, which lets them vectorise. NaN keeps its meaning, so divergence shows.
_FAST_MATH = {"reassoc", "contract", "nsz"}

# On macOS, Numba's OpenMP beside PyTorch's own crashes the process.
if sys.platform == "darwin" and "NUMBA_THREADING_LAYER" not in os.environ:
    numba.config.THREADING_LAYER = "workqueue"  # type: ignore[attr-defined]

# Numba's workqueue threading layer aborts the process if two threads launch at once.
_launch_lock = threading.Lock()


def compiled[**P, R](function: Callable[P, R], parallel: bool = False) -> Callable[P, R]:
    """Compile on first use, and keep the result on disk where a cache folder is writable."""
    dispatcher = numba.njit(parallel=parallel, nogil=True, fastmath=_FAST_MATH)(function)
    with contextlib.suppress(RuntimeError):
        dispatcher.enable_caching()
    return cast(Callable[P, R], dispatcher)


def threaded[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Like `compiled`, with `prange` spread over as many threads as PyTorch uses."""
    kernel = compiled(function, parallel=True)

    @functools.wraps(function)
    def launch(*args: P.args, **kwargs: P.kwargs) -> R:
        with _launch_lock:
            numba.set_num_threads(thread_count())
            return kernel(*args, **kwargs)

    return launch


def thread_count() -> int:
    return min(_pool_size(), torch.get_num_threads())


@functools.cache
def _pool_size() -> int:
    """Start Numba's pool. That resets OpenMP's thread count and so PyTorch's, which is put back."""
    before = torch.get_num_threads()
    numba.get_num_threads()
    torch.set_num_threads(before)
    return numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]


@compiled
def split_work(starts: Indices, overhead: int, n_parts: int) -> Indices:
    """The bounds that split the rows of a CSR matrix (or columns of a CSC) into equal work.

    A row costs as much as its non-zeros, and `overhead` more.
    """
    n_rows = len(starts) - 1
    bounds = np.full(n_parts + 1, n_rows)
    total = starts[-1] + overhead * n_rows
    part = 0
    for row, start in enumerate(starts):
        while part < n_parts and (start + overhead * row) * n_parts >= total * part:
            bounds[part] = row
            part += 1
    return bounds
