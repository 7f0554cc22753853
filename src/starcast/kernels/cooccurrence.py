"""Item co-occurrence: how often two items are near each other in the users' histories."""

from typing import NamedTuple, Self

import numpy as np
import torch
from numba import prange

from starcast.data.arrays import Floats, Indices, slices
from starcast.data.matrix import UserItemMatrix
from starcast.data.workers import SINGLE_PROCESS, ProcessGroup
from starcast.kernels.jit import subroutine, thread_count, threaded
from starcast.kernels.segments import counting_sort
from starcast.kernels.simd import NARROW, prefetch_line

PREFETCH_AHEAD = 8  # occurrences of an item
SHORTLIST = 3  # times k: the neighbours of which a worker reports its counts
MERGE_CHUNK = 2**18  # neighbours

_Weights = tuple[Floats, ...]  # of users, lags and items


class Sequences(NamedTuple):
    """The users' histories, end to end, with an index of where each item occurs in them."""

    user_starts: Indices  # in `users` and `items`
    users: Indices
    items: Indices
    item_starts: Indices  # in `positions`
    positions: Indices  # in `users` and `items`, sorted by item

    @classmethod
    def of(cls, histories: UserItemMatrix) -> Self:
        item_counts, positions = counting_sort(histories.items, histories.n_items)
        user_starts = np.append(0, histories.user_counts.cumsum())
        item_starts = np.append(0, item_counts.cumsum())
        return cls(user_starts, histories.users, histories.items, item_starts, positions)


def cooccurrences(
    sequences: Sequences,
    user_weights: Floats,
    lag_weights: Floats,
    item_scales: Floats,
    k: int,
    head: Indices,
    group: ProcessGroup = SINGLE_PROCESS,
) -> tuple[Indices, Floats, Floats]:
    """Parts of the items × items co-occurrence matrix C, which is never stored whole:

    C[a, b] = Σ user_weights[u] × lag_weights[window + b's position − a's], over users u with both

    `lag_weights` has 2 × window + 1 values, and every weight must be above 0. Returns each item's
    `k` other items with the largest C[a, b] × item_scales[b], in no order; those similarities,
    which are 0 where it has fewer; and the dense block of C among the items `head`.

    Workers sum their blocks exactly. For the neighbours they sum their longer shortlists, so a pair
    loses the counts of any worker for which it is a weak one.
    """
    n_items = len(item_scales)
    n_listed = k if group.size == 1 else min(SHORTLIST * k, n_items)
    neighbours = np.zeros((n_items, n_listed), np.int32)
    similarities = np.zeros((n_items, n_listed), np.float32)
    block = np.zeros((len(head), len(head)), np.float32)
    block_rows = np.full(n_items, -1)
    block_rows[head] = np.arange(len(head))
    weights = tuple(each.astype(np.float32) for each in (user_weights, lag_weights, item_scales))
    is_flat = bool(np.ptp(lag_weights) == 0)
    shape = thread_count(), n_items + NARROW  # so that no two threads share a cache line
    scratch = np.zeros(shape, np.float32), np.empty(shape, np.int32)
    out = neighbours, similarities, block
    _cooccurrences(sequences, weights, is_flat, head, block_rows, scratch, out)
    if group.size > 1:
        chunks = slices(n_items, MERGE_CHUNK // (n_listed + 1))
        merged = [_merged(neighbours[x], similarities[x], k, group) for x in chunks]
        neighbours, similarities = map(np.concatenate, zip(*merged, strict=True), strict=False)
        group.all_reduce(torch.from_numpy(block))
    return neighbours.astype(np.min_scalar_type(-n_items)), similarities, block


def _merged(
    neighbours: Indices, similarities: Floats, k: int, group: ProcessGroup
) -> tuple[Indices, Floats]:
    """The best `k` in each row, by the sum over the workers. Each merges its share of the rows."""
    items, values = (
        torch.cat(list(group.all_to_all(torch.from_numpy(each))), dim=1)
        for each in (neighbours, similarities)
    )
    items, order = items.sort(dim=1)
    slots = (items.diff(dim=1, prepend=items[:, :1]) > 0).cumsum(1)  # one for each distinct item
    sums = torch.zeros_like(values).scatter_add_(1, slots, values.gather(1, order))
    sums, best = sums.topk(k, sorted=False)
    items = torch.zeros_like(items).scatter_(1, slots, items).gather(1, best)
    return group.concatenate(items.numpy()), group.concatenate(sums.numpy())


@threaded
def _cooccurrences(
    sequences: Sequences,
    weights: _Weights,
    is_flat: bool,
    head: Indices,
    block_rows: Indices,
    scratch: tuple[Floats, Indices],
    out: tuple[Indices, Floats, Floats],
) -> None:
    n_items, threads = len(block_rows), len(scratch[0])
    for thread in prange(threads):
        neighbours, similarities, block = out
        item_scales, row, found = weights[2], scratch[0][thread], scratch[1][thread]
        for item in range(thread, n_items, threads):
            n_found = _sum_row(sequences, item, weights, is_flat, row, found)
            if block_rows[item] >= 0:
                for at in range(len(head)):
                    block[block_rows[item], at] = row[head[at]]
            row[item] = 0
            top_items, top_scores = neighbours[item], similarities[item]
            for at in range(n_found):
                other = np.uint32(found[at])
                score, row[other] = row[other] * item_scales[other], 0
                if len(top_scores) and score > top_scores[0]:
                    _replace_lowest(top_items, top_scores, other, score)


@subroutine
def _sum_row(
    sequences: Sequences, item: int, weights: _Weights, is_flat: bool, row: Floats, found: Indices
) -> np.uint64:
    """Add C[item] to `row`, which is all 0. List its non-zeros in `found`, and count them."""
    user_starts, users, items, item_starts, positions = sequences
    user_weights, lag_weights, _ = weights
    occurrences = positions[item_starts[item] : item_starts[item + 1]]
    n_items, window = len(item_starts) - 1, len(lag_weights) // 2
    n_found = np.uint64(0)
    # With more additions than items, scanning the row afterwards is quicker than noting each.
    is_dense = is_flat and len(occurrences) * len(items) > n_items * len(user_starts)
    for number in range(len(occurrences)):
        position = occurrences[number]
        coming = occurrences[min(number + PREFETCH_AHEAD, len(occurrences) - 1)]
        prefetch_line(users, coming)
        for shift in (-16, 0, 16):
            prefetch_line(items, coming + shift)
        user = users[position]
        start = max(user_starts[user], position - window)
        near = items[start : min(user_starts[user + 1], position + window + 1)]
        near_weights = lag_weights[start - position + window :]
        weight = user_weights[user]
        if is_dense:
            weight *= near_weights[0]
            for at in range(len(near)):
                row[np.uint32(near[at])] += weight
            continue
        for at in range(len(near)):
            other = np.uint32(near[at])
            before = row[other]
            found[n_found] = other
            n_found += np.uint64(before == 0)  # keeps it if it is new, without a branch
            row[other] = before + weight * near_weights[at]
    if is_dense:
        for candidate in range(n_items):
            found[n_found] = candidate
            n_found += np.uint64(row[candidate] != 0)
    return n_found


@subroutine
def _replace_lowest(items: Indices, scores: Floats, item: np.uint32, score: float) -> None:
    """In a binary heap, which has its lowest score first."""
    at, last = 0, len(scores) - 1
    while 2 * at < last:
        left, right = 2 * at + 1, min(2 * at + 2, last)
        child = right if scores[right] < scores[left] else left
        if scores[child] >= score:
            break
        items[at], scores[at] = items[child], scores[child]
        at = child
    items[at], scores[at] = item, score
