"""How kernels are compiled and launched."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

import numba
import torch

P = ParamSpec("P")
R = TypeVar("R")

# Sums may be reordered, which lets them vectorise. NaN keeps its meaning, so divergence shows.
_FAST_MATH = {"reassoc", "contract", "nsz"}

# On macOS, Numba's OpenMP beside PyTorch's own crashes the process.
if sys.platform == "darwin" and "NUMBA_THREADING_LAYER" not in os.environ:
    numba.config.THREADING_LAYER = "workqueue"  # type: ignore[attr-defined]

# Numba's workqueue threading layer aborts the process if two threads launch at once.
_launching = threading.Lock()


def compiled(function: Callable[P, R], parallel: bool = False) -> Callable[P, R]:
    """Compile on first use, and keep the result on disk where a cache folder is writable."""
    dispatcher = numba.njit(parallel=parallel, nogil=True, fastmath=_FAST_MATH)(function)
    with contextlib.suppress(RuntimeError):
        dispatcher.enable_caching()
    return cast(Callable[P, R], dispatcher)


def threaded(function: Callable[P, R]) -> Callable[P, R]:
    """Like `compiled`, with `prange` spread over as many threads as PyTorch uses."""
    kernel = compiled(function, parallel=True)

    @functools.wraps(function)
    def launch(*args: P.args, **kwargs: P.kwargs) -> R:
        with _launching:
            numba.set_num_threads(thread_count())
            return kernel(*args, **kwargs)

    return launch


@functools.cache
def _start_threads() -> None:
    """Numba's pool resets OpenMP's thread count as it starts, and PyTorch's with it. Undo that."""
    before = torch.get_num_threads()
    numba.get_num_threads()
    torch.set_num_threads(before)


def thread_count() -> int:
    _start_threads()
    return min(torch.get_num_threads(), int(numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
