"""Each kernel's speed, as a share of what this machine could do at best.

A kernel can be no quicker than its arithmetic at the peak rate; nor than reading the arrays that
it passes through once; nor than fetching the vectors that it reads at random, from a table of their
size. The longest of those three times is its limit.
"""

import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import sizes
import torch
from numba import prange

import starcast
from starcast.data.histories import Histories
from starcast.data.levels import Levels
from starcast.data.ratings import Ratings
from starcast.kernels.cooccurrence import Sequences, cooccurrences
from starcast.kernels.jit import thread_count, threaded
from starcast.kernels.segments import Segments, counting_sort, take
from starcast.kernels.simd import (
    LANES,
    load,
    multiply_add,
    splat,
    sum_lanes,
    with_vector,
    zero_stack,
)
from starcast.kernels.solve import rows
from starcast.kernels.sparse import cpu
from starcast.kernels.sparse.adam import AdamState, AdamStep
from starcast.kernels.sparse.nonzeros import split_rows
from starcast.models.time_bias import Span
from starcast.ranking.train import MAX_HISTORY

MEMORY = 2**30  # bytes, far beyond any cache
CHAINS = (0,) * 4  # of independent sums, each of LANES floats
RANK = 46


class Kernel(NamedTuple):
    name: str
    run: Callable[[], object]
    flops: float
    streamed: float  # bytes
    fetched: float = 0  # bytes, from a table of `table` bytes
    table: int = MEMORY


def machine(_: list[Path]) -> list[dict[str, str]]:
    speeds = {f"{size >> 10:,} KiB": _bandwidth(size) for size in (2**19, 2**23, MEMORY)}
    reads = {f"reading {name}": f"{speed / 1e9:.0f} GB/s" for name, speed in speeds.items()}
    return [{"multiply-adds in float32": f"{_peak() / 1e9:.0f} GFLOP/s"} | reads]


def kernels(_: list[Path]) -> list[dict[str, str]]:
    table: dict[str, dict[str, str]] = {}
    for size in sizes.SIZES:
        ratings = sizes.ratings(size)
        for kind in (_of_networks, _of_the_sampler, _of_the_ranker):
            for kernel in kind(ratings):
                times = {
                    "arithmetic": kernel.flops / _peak(),
                    "stream": kernel.streamed / _bandwidth(min(kernel.streamed, MEMORY)),
                    "fetch": kernel.fetched / _bandwidth(kernel.table),
                }
                bound, taken = max(times, key=times.get), seconds(kernel.run)
                digits = 2 - (taken > 0.01) - (taken > 0.1)
                cell = f"{taken * 1e3:,.{digits}f} ms, **{times[bound] / taken:.0%}** of {bound}"
                row = table.setdefault(kernel.name, {"": kernel.name})
                row[sizes.name(size)] = cell
    return list(table.values())


def _of_networks(ratings: Ratings) -> Iterator[Kernel]:
    """One batch of the default `cf-nade` and `autorec`."""
    for model, channels in ((starcast.CFNade(), 5), (starcast.AutoRec(), 1)):
        model = model.resolved(ratings)
        shape, width = model.orient(ratings.n_users, ratings.n_items), model.hidden[0]
        positions = model.orient(ratings.users, ratings.items)
        ((nonzeros, _),) = split_rows(*positions, shape, [np.arange(model.batch_size)])
        values, hidden = torch.rand(channels, len(nonzeros)), torch.rand(nonzeros.shape[0], width)
        weights = torch.rand(shape[1], channels, width)
        flops = 2 * values.numel() * width
        fetched = 4 * len(nonzeros) * width
        sparse_bytes = values.nbytes + nonzeros.rows.nbytes
        streamed = sparse_bytes + len(nonzeros.columns) * weights[0].nbytes
        spmm = partial(cpu.spmm, nonzeros, values, weights)
        sddmm = partial(cpu.sddmm, nonzeros, hidden, weights)
        adam = AdamState.of(weights), AdamStep.number(100, 1e-3, 1.0)
        fused_adam_step = partial(cpu.fused_adam_step, nonzeros, values, hidden, *adam)
        for name, run, passing in (
            ("spmm", spmm, streamed),
            ("sddmm", sddmm, streamed),
            ("fused_adam_step", fused_adam_step, sparse_bytes + 2 * weights.nbytes),
        ):
            yield Kernel(f"`{name}`, {model.name}", run, flops, passing, fetched, hidden.nbytes)


def _of_the_sampler(ratings: Ratings) -> Iterator[Kernel]:
    n, size, rng = len(ratings), RANK + 1, np.random.default_rng(0)
    by_item, stars = counting_sort(ratings.items, ratings.n_items)[1], ratings.values
    vectors = [rng.random((k, size), np.float32) for k in (ratings.n_users, ratings.n_items)]
    for side, counts, columns, (own, fixed) in (
        ("items", ratings.item_counts, ratings.users[by_item], vectors[::-1]),
        ("users", ratings.user_counts, ratings.items, vectors),
    ):
        given = rows.Rows(np.append(0, counts.cumsum()), columns, stars)
        ones = np.ones(len(own), np.float32), np.ones(len(fixed), np.float32)
        prior = np.eye(size, dtype=np.float32), own
        run = partial(rows.draw, given, fixed, ones[1], ones, *prior, own)
        flops = n * size * (size + 3) + len(own) * size**3 / 3
        yield Kernel(f"`draw`, {side}", run, flops, 8 * n, 4 * size * n, fixed.nbytes)
    run = partial(rows.residuals, given, own, fixed, ones[1])
    yield Kernel("`residuals`", run, 2 * size * n, 8 * n, 4 * size * n, fixed.nbytes)
    keys, places = Span(of_users=True, seconds=86_400).unique_keys(ratings)
    days, weights = Segments.of(places, len(keys)), np.ones_like(stars)
    yield Kernel("`weighted_sums`", partial(days.weighted_sums, stars, weights), 3 * n, 12 * n)
    run = partial(days.subtract, np.zeros(len(keys), np.float32), weights)
    yield Kernel("`subtract`", run, n, 8 * n + 4 * len(keys))
    yield Kernel("`take`, by item", partial(take, by_item, stars), 0, 4 * n, 64 * n, stars.nbytes)


def _of_the_ranker(ratings: Ratings) -> Iterator[Kernel]:
    histories = Histories.of(ratings, None, Levels.of(ratings)).latest(MAX_HISTORY)
    weights = np.ones(histories.n_users), np.ones(2 * MAX_HISTORY + 1), np.ones(histories.n_items)
    run = partial(cooccurrences, Sequences.of(histories), *weights, 96, np.zeros(0, np.int64))
    pairs = float(np.square(histories.user_counts).sum())
    yield Kernel(
        "`cooccurrences`", run, 2 * pairs, 8 * len(histories), 4 * pairs, histories.items.nbytes
    )


def seconds(job: Callable[[], object]) -> float:
    """The quickest of a second's repeats."""
    taken: list[float] = []
    while len(taken) < 2 or (sum(taken[1:]) < 1 and len(taken) < 100):
        started = time.perf_counter()
        job()
        taken.append(time.perf_counter() - started)
    return min(taken)


@cache
def _peak() -> float:
    turns, threads = 10**7, thread_count()
    return (
        2
        * LANES
        * len(CHAINS)
        * turns
        * threads
        / seconds(partial(_multiply, threads, turns, np.zeros(threads)))
    )


@cache
def _bandwidth(size: int) -> float:
    """Bytes a second, with each thread going round one array from a place of its own."""
    # NumPy's memory comes in huge pages, and the array starts on a cache line within it.
    room, threads = np.ones((size // 4096 + 2) * 1024, np.float32), thread_count()
    array = room[-room.ctypes.data % 64 // 4 :][: len(room) - 1024].reshape(-1, LANES * 16)
    turns = max(len(array) // threads, 2**15)
    return (
        threads
        * turns
        * array[0].nbytes
        / seconds(partial(_read, threads, turns, array, np.zeros(threads)))
    )


@threaded
def _multiply(threads, turns, out):
    for thread in prange(threads):
        sums, factor = zero_stack(CHAINS), splat(1 / (2 + thread))
        for chain in range(len(CHAINS)):
            sums = with_vector(sums, chain, splat(chain))
        for _ in range(turns):
            for chain in range(len(CHAINS)):
                sums = with_vector(sums, chain, multiply_add(sums[chain], factor, factor))
        for chain in range(len(CHAINS)):
            out[thread] += sum_lanes(sums[chain])


@threaded
def _read(threads, turns, array, out):
    for thread in prange(threads):
        sums, one, row = splat(0), splat(1), thread * len(array) // threads
        for _ in range(turns):
            for at in range(0, LANES * 16, LANES):
                sums = multiply_add(load(array, row, at), one, sums)
            row = row + 1 if row + 1 < len(array) else 0
        out[thread] += sum_lanes(sums)
