"""The company that items keep: how often two stand near each other in the users' sequences."""

from typing import NamedTuple, Self

import numpy as np
from numba import prange

from starcast.data.arrays import Floats, Indices
from starcast.data.ratings import Ratings
from starcast.kernels.cells import grouped
from starcast.kernels.jit import thread_count, threaded
from starcast.kernels.simd import prefetch_at

AHEAD = 8  # entries of an item, whose users' sequences are on their way from memory


class Sequences(NamedTuple):
    """User `u` has the items from `starts[u]` on. Item `i` has the `places` from `firsts[i]` on."""

    starts: Indices
    users: Indices
    items: Indices
    firsts: Indices
    places: Indices

    @classmethod
    def of(cls, met: Ratings) -> Self:
        starts, firsts = (np.append(0, n.cumsum()) for n in (met.user_counts, met.item_counts))
        return cls(starts, met.users, met.items, firsts, grouped(met.items, met.n_items)[1])


def company(
    sequences: Sequences, of_users: Floats, of_steps: Floats, scales: Floats, k: int, head: Indices
) -> tuple[Indices, Floats, Floats]:
    """Parts of the items × items matrix that is never stored:

    sums[a, b] = Σ of_users[u] × of_steps[middle + b's place − a's place], over users with both

    Returns each item's `k` others with the largest sums × scales[b], those products, which are 0
    where it has fewer, and the sums within `head`. Every weight must be above 0.
    """
    n = len(scales)
    others, strengths = np.zeros((n, k), np.int32), np.zeros((n, k), np.float32)
    within, rows = np.zeros((len(head), len(head)), np.float32), np.full(n, -1)
    rows[head] = np.arange(len(head))
    weights = tuple(each.astype(np.float32) for each in (of_users, of_steps, scales))
    _company(thread_count(), sequences, weights, head, rows, others, strengths, within)
    return others, strengths, within


@threaded
def _company(
    threads: int,
    sequences: Sequences,
    weights: tuple[Floats, ...],
    head: Indices,
    rows: Indices,
    others: Indices,
    strengths: Floats,
    within: Floats,
) -> None:
    (starts, users, items, firsts, places), (of_users, of_steps, scales) = sequences, weights
    (n, k), reach = others.shape, len(of_steps) // 2
    is_flat = of_steps.min() == of_steps.max()
    for thread in prange(threads):
        sums, touched = np.zeros(n, np.float32), np.empty(n + 1, np.int32)
        for item in range(thread, n, threads):
            count, own = np.uint64(0), places[firsts[item] : firsts[item + 1]]
            # Past this many, looking through all the sums afterwards is quicker than noting each.
            is_busy = is_flat and len(own) * len(items) > n * len(starts)
            for entry, place in enumerate(own):
                coming = own[min(entry + AHEAD, len(own) - 1)]
                prefetch_at(users, coming)
                for at in (-16, 0, 16):
                    prefetch_at(items, coming + at)
                user = users[place]
                start = max(starts[user], place - reach)
                near = items[start : min(starts[user + 1], place + reach + 1)]
                steps, weight = of_steps[start - place + reach :], of_users[user]
                if is_busy:
                    weight *= steps[0]
                    for at in range(len(near)):
                        sums[np.uint32(near[at])] += weight
                    continue
                for at in range(len(near)):
                    other = np.uint32(near[at])
                    touched[count], before = other, sums[other]
                    count += np.uint64(before == 0)
                    sums[other] = before + weight * steps[at]
            for each in range(n if is_busy else 0):
                touched[count] = each
                count += np.uint64(sums[each] != 0)
            if rows[item] >= 0:
                for at in range(len(head)):
                    within[rows[item], at] = sums[head[at]]
            sums[item] = 0
            found = touched[:count]
            products = sums[found] * scales[found]
            least = np.partition(-products, k - 1)[k - 1] if count > k else np.float32(0)
            kept = 0
            for ties in (False, True):
                for at in range(len(found)):
                    if kept < k and (products[at] == -least if ties else products[at] > -least):
                        others[item, kept], strengths[item, kept] = found[at], products[at]
                        kept += 1
            for other in found:
                sums[other] = 0
