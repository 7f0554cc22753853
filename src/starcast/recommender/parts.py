"""Long answers in parts: made on several threads, and handed over in order."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeAlias, TypeVar

from threadpoolctl import ThreadpoolController

from starcast.data.arrays import slices
from starcast.resources import max_threads

T = TypeVar("T")
Counter: TypeAlias = Callable[[int, int], object]

MOST_THREADS = 4  # more would only wait for the interpreter
TURNS = 4  # parts that each thread makes before any is handed over


def in_parts(
    make: Callable[[slice], T], total: int, size: int, progress: Counter | None
) -> Iterator[T]:
    parts = slices(total, size)
    for part, made in zip(parts, _made(make, parts), strict=True):
        yield made
        if progress:
            progress(min(part.stop, total), total)


def _made(make: Callable[[slice], T], parts: list[slice]) -> Iterator[T]:
    yield make(parts[0])  # alone, since it fills the caches
    if len(parts) == 1:
        return
    threads, libraries = min(max_threads(), MOST_THREADS), ThreadpoolController()
    with ThreadPoolExecutor(threads) as pool:
        for start in range(1, len(parts), threads * TURNS):
            with libraries.limit(limits=1, user_api="blas"):
                made = list(pool.map(make, parts[start : start + threads * TURNS]))
            yield from made
