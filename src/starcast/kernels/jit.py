"""How Numba kernels are compiled and spread over threads. Only threaded ones load PyTorch."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from numba.core.cpu_options import ParallelOptions
lazy import torch

from starcast.data.arrays import Indices

# Sums may be reordered, which lets them vectorise. NaN keeps its meaning, so divergence shows.
_FAST_MATH = {"reassoc", "contract", "nsz"}
# A kernel allocates nothing and raises nothing. Without the code for those, it compiles far sooner.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": _FAST_MATH,
    "error_model": "numpy",
    "_nrt": False,
}
_BESIDE_PRANGE = (
    "comprehension",
    "reduction",
    "inplace_binop",
    "setitem",
    "numpy",
    "stencil",
    "fusion",
)

# On macOS, Numba's OpenMP beside PyTorch's own crashes the process.
if sys.platform == "darwin" and "NUMBA_THREADING_LAYER" not in os.environ:
    numba.config.THREADING_LAYER = "workqueue"  # type: ignore[attr-defined]

# Numba's workqueue threading layer aborts the process if two threads launch at once.
_launch_lock = threading.Lock()


def compiled[**P, R](function: Callable[P, R], **options: Any) -> Callable[P, R]:
    """Compile on first use, and keep the result on disk where a cache folder is writable."""
    dispatcher = numba.njit(**_OPTIONS, **options)(function)
    with contextlib.suppress(RuntimeError):
        dispatcher.enable_caching()
    return cast(Callable[P, R], dispatcher)


def subroutine[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """A part of other kernels, which Python never calls."""
    options: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}
    return cast(Callable[P, R], numba.njit(**options)(function))


def threaded[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Like `compiled`, with `prange` spread over as many threads as PyTorch uses."""
    kernel = compiled(function, parallel=ParallelOptions(dict.fromkeys(_BESIDE_PRANGE, False)))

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


def split_work(starts: Indices, overhead: int, n_parts: int) -> Indices:
    """The bounds that split the rows of a CSR matrix (or columns of a CSC) into equal work.

    A row costs as much as its non-zeros, and `overhead` more.
    """
    bounds = np.full(n_parts + 1, len(starts) - 1)
    _split_work(starts, overhead, bounds)
    return bounds


@compiled
def _split_work(starts: Indices, overhead: int, bounds: Indices) -> None:
    n_parts, total = len(bounds) - 1, starts[-1] + overhead * (len(starts) - 1)
    part = 0
    for row in range(len(starts)):
        while part < n_parts and (starts[row] + overhead * row) * n_parts >= total * part:
            bounds[part] = row
            part += 1
