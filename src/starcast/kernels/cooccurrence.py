"""Item co-occurrence: how often two items are near each other in the users' histories."""

from typing import NamedTuple, Self

import numpy as np
from numba import prange

from starcast.data.arrays import Floats, Indices
from starcast.data.matrix import UserItemMatrix
from starcast.kernels.jit import compiled, thread_count, threaded
from starcast.kernels.segments import counting_sort
from starcast.kernels.simd import prefetch_line

PREFETCH_AHEAD = 8  # occurrences of an item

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
) -> tuple[Indices, Floats, Floats]:
    """Parts of the items × items co-occurrence matrix C, which is never stored whole:

    C[a, b] = Σ user_weights[u] × lag_weights[window + b's position − a's], over users u with both

    `lag_weights` has 2 × window + 1 values, and every weight must be above 0. Returns each item's
    `k` other items with the largest C[a, b] × item_scales[b], in no order; those similarities,
    which are 0 where it has fewer; and the dense block of C among the items `head`.
    """
    n_items = len(item_scales)
    neighbours = np.zeros((n_items, k), np.int32)
    similarities = np.zeros((n_items, k), np.float32)
    block = np.zeros((len(head), len(head)), np.float32)
    block_rows = np.full(n_items, -1)
    block_rows[head] = np.arange(len(head))
    weights = tuple(each.astype(np.float32) for each in (user_weights, lag_weights, item_scales))
    out = neighbours, similarities, block
    _cooccurrences(thread_count(), sequences, weights, head, block_rows, out)
    return neighbours.astype(np.min_scalar_type(-n_items)), similarities, block


@threaded
def _cooccurrences(
    threads: int,
    sequences: Sequences,
    weights: _Weights,
    head: Indices,
    block_rows: Indices,
    out: tuple[Indices, Floats, Floats],
) -> None:
    _, lag_weights, item_scales = weights
    n_items = len(item_scales)
    is_flat = lag_weights.min() == lag_weights.max()
    for thread in prange(threads):
        neighbours, similarities, block = out
        row = np.zeros(n_items, np.float32)
        buffer = np.empty(n_items + 1, np.int32)
        for item in range(thread, n_items, threads):
            found = buffer[: _sum_row(sequences, item, weights, is_flat, row, buffer)]
            if block_rows[item] >= 0:
                for at in range(len(head)):
                    block[block_rows[item], at] = row[head[at]]
            row[item] = 0
            _top_k(found, row[found] * item_scales[found], neighbours[item], similarities[item])
            for other in found:
                row[other] = 0


@compiled
def _sum_row(
    sequences: Sequences, item: int, weights: _Weights, is_flat: bool, row: Floats, found: Indices
) -> np.uint64:
    """Add C[item] to `row`, which is all 0. List its non-zeros in `found`, and count them."""
    user_starts, users, items, item_starts, positions = sequences
    user_weights, lag_weights, _ = weights
    occurrences = positions[item_starts[item] : item_starts[item + 1]]
    window = len(lag_weights) // 2
    n_found = np.uint64(0)
    # With more additions than items, scanning the row afterwards is quicker than noting each.
    is_dense = is_flat and len(occurrences) * len(items) > len(row) * len(user_starts)
    for number, position in enumerate(occurrences):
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
        for candidate in range(len(row)):
            found[n_found] = candidate
            n_found += np.uint64(row[candidate] != 0)
    return n_found


@compiled
def _top_k(items: Indices, scores: Floats, top_items: Indices, top_scores: Floats) -> None:
    """Fill the outputs with the scores above the k-th largest, and then with those equal to it."""
    k = len(top_items)
    cutoff = -np.partition(-scores, k - 1)[k - 1] if 0 < k < len(items) else np.float32(0)
    kept = 0
    for ties in (False, True):
        for at, score in enumerate(scores):
            if kept < k and (score == cutoff if ties else score > cutoff):
                top_items[kept], top_scores[kept] = items[at], score
                kept += 1
