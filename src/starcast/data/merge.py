"""Which rating of a (user, item) pair counts: the later one.

Within one source, rows with the same time go by their order. Between two, the newer source wins
unless its rating has a time and the older source's is later. Against *live* ratings, which a server
or a query was given, only a trusted time counts: one that was neither filled in nor in the future.
All merging in memory is here. The database applies the same rule to its own rows, in `store.py`.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from starcast.data.arrays import Floats, Indices, Mask
from starcast.data.matrix import BLOCK
from starcast.data.ratings import DAY, Ratings


class Comparison(NamedTuple):
    """How each of some newer ratings stands to the older rating of its pair."""

    is_shared: Mask  # there is one
    same_value: Mask
    is_repeat: Mask  # it has the same value, and no other time
    is_superseded: Mask  # it is later

    @property
    def is_new(self) -> Mask:
        return ~self.is_repeat & ~self.is_superseded


def compare(older: Ratings, newer: Ratings, is_live: bool = False) -> Comparison:
    """Both must be numbered alike. Only `older` must be sorted."""
    never = np.zeros(len(newer), bool)
    if not len(older):
        return Comparison(never, never, never, never)
    old_codes, new_codes = older.pair_codes(), newer.pair_codes()
    places = old_codes.searchsorted(new_codes).clip(max=len(older) - 1)
    matches = older[places]
    is_shared = old_codes[places] == new_codes
    same_value = is_shared & (matches.values == newer.values)
    if newer.times is None:
        return Comparison(is_shared, same_value, same_value, never)

    times = matches.trusted_times() if is_live or matches.times is None else matches.times
    same_time = times == newer.times
    if is_live:  # a time alone is no news, where the model keeps none
        same_time |= matches.times is None or np.isinf(matches.times)
    is_later = _precedence(times) > _precedence(newer.times)
    return Comparison(is_shared, same_value, same_value & same_time, is_shared & is_later)


def merge_ratings(older: Ratings, newer: Ratings, is_live: bool, now: float | None) -> Ratings:
    """The later rating of each pair; `older` itself, if nothing is new.

    The result has times if `older` has. A newer rating without one gets `now` or, for training,
    the latest time so far.
    """
    newer = newer[compare(older, newer, is_live).is_new]
    if not len(newer):
        return older
    changes_times = (older.times is None) != (newer.times is None)
    if (changes_times and not is_live) or older.trusted is not None or newer.trusted is not None:
        older = replace(older, trusted=older.trusted_times())
        newer = replace(newer, trusted=newer.trusted_times())
    if older.times is not None and newer.times is None:
        if now is None:
            now = min(float(older.times.max()), time.time()) if len(older) else time.time()
        newer = replace(newer, times=np.full(len(newer), now))
    return older.upsert(newer)


def latest_of_each_pair(rows: Ratings) -> Ratings:
    """From one source's rows, in any order and with repeats, to sorted ratings."""
    codes, order = _stable_sort(rows.pair_codes())
    has_next = np.append(codes[1:] == codes[:-1], False)[: len(codes)]
    if has_next.any():
        if rows.times is not None:
            repeated = np.flatnonzero(has_next | np.roll(has_next, 1))
            by_time = np.lexsort((_precedence(rows.times[order[repeated]]), codes[repeated]))
            order[repeated] = order[repeated[by_time]]
        codes, order = codes[~has_next], order[~has_next]
    if len(order) < BLOCK:  # too few to be worth starting threads
        return rows[order]
    users, items = np.empty((2, len(codes)), np.int32)
    with ThreadPoolExecutor() as pool:
        times = pool.submit(lambda: None if rows.times is None else rows.times.take(order))
        values = pool.submit(rows.values.take, order)
        np.divmod(codes, rows.n_items, out=(users, items), casting="unsafe")
    return replace(rows, users=users, items=items, values=values.result(), times=times.result())


def _precedence(times: Floats) -> Floats:
    """Sort keys for a pair's ratings. A time further ahead than any time zone comes first."""
    return np.where(times > time.time() + DAY, times - 1e12, times)


def _stable_sort(codes: Indices) -> tuple[Indices, Indices]:
    """The sorted codes, and the order that sorts them. It overwrites `codes`."""
    bits = len(codes).bit_length()
    if int(codes.max(initial=0)).bit_length() + bits > 63:
        order = codes.argsort(kind="stable")
        return codes[order], order
    # Sorting numbers is many times quicker than finding their order, so each carries its place.
    order = np.arange(len(codes))
    codes <<= bits
    codes |= order
    codes.sort()
    np.bitwise_and(codes, 2**bits - 1, out=order)
    codes >>= bits
    return codes, order
