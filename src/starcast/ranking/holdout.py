"""The interactions that are kept from the scorers, for the re-ranker to learn on."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from starcast.data.arrays import Floats, Indices, Mask, slices
from starcast.data.histories import Histories

MIN_QUERIES, MAX_QUERIES, MAX_SCORES = 3200, 10_000, 10**8  # the last is of queries × items
HOLDOUT_SHARE = 0.1  # of a user's interactions, where more than their next basket is wanted


class Holdout(NamedTuple):
    users: Indices  # who are queried
    times: Floats  # at which they are
    mask: Mask  # the entries that are held out
    is_positive: Mask  # those of them that a list should hold

    def queries(
        self, histories: Histories, size: int, limit: int | None = None
    ) -> Iterator[tuple[Histories, Histories, Floats]]:
        """For chunks of `size` users: what they did before, their positives, and their times."""
        seen, positives = self.parts(histories)
        for chunk in slices(len(self.users), size)[:limit]:
            users = self.users[chunk]
            yield seen.of_users(users), positives.of_users(users), self.times[chunk]

    def parts(self, histories: Histories) -> tuple[Histories, Histories]:
        is_queried = np.isin(np.arange(histories.n_users), self.users).repeat(histories.user_counts)
        return histories[is_queried & ~self.mask], histories[self.mask & self.is_positive]


def hold_out(histories: Histories, session_gap: float, rng: np.random.Generator) -> Holdout:
    """Without order, a random share of some users' interactions; with it, their last.

    Their last is a share for ratings, and their last basket for events. For some users it is all
    from the start of a late session, so that the re-ranker also meets users who come back.
    """
    counts, starts = histories.user_counts, histories.user_bounds()[:-1]
    users = rng.permutation(np.flatnonzero(counts > 1))
    n_seen = counts - np.ceil(HOLDOUT_SHARE * counts).astype(int)
    if not histories.is_ordered:
        return _at_random(histories, users[:MIN_QUERIES], n_seen, rng)

    n_queries, is_next_basket = MIN_QUERIES, False
    if not histories.has_ratings:
        n_queries = int(np.clip(MAX_SCORES // histories.n_items, MIN_QUERIES, MAX_QUERIES))
        baskets = histories.starts_basket.cumsum()
        before_last = baskets.searchsorted(baskets[(starts + counts - 1).clip(min=0)]) - starts
        with_several = users[before_last[users] > 0]
        is_next_basket = len(with_several) > len(users) / 10  # unless nearly all have just one
        if is_next_basket:
            users, n_seen = with_several, before_last
    if histories.times is not None:
        sessions = _late_sessions(histories, histories.times, session_gap, rng)
        sessions = sessions[: min(n_queries, len(users)) // (2 if histories.has_ratings else 8)]
        returning = histories.users[sessions]
        n_seen[returning] = sessions - starts[returning]
        users = np.append(returning, users[~np.isin(users, returning)])
    users = users[:n_queries]

    held_out, is_positive = np.zeros((2, len(histories)), bool)
    firsts = starts[users] + n_seen[users]
    for first, end in zip(firsts, starts[users] + counts[users], strict=True):
        held_out[first:end] = True
        is_positive[first:end] = baskets[first:end] == baskets[first] if is_next_basket else True
    times = np.zeros(len(users))
    if histories.times is not None:
        times = histories.times[firsts]
        times[~np.isfinite(times)] = histories.times.max(initial=0)  # for a history with no times
    return Holdout(users, times, held_out, is_positive)


def _at_random(
    histories: Histories, users: Indices, n_seen: Indices, rng: np.random.Generator
) -> Holdout:
    counts, starts = histories.user_counts, histories.user_bounds()
    held_out = np.zeros(len(histories), bool)
    for user in users:
        held_out[starts[user] + rng.permutation(counts[user])[n_seen[user] :]] = True
    return Holdout(users, np.zeros(len(users)), held_out, held_out)


def _late_sessions(
    histories: Histories, times: Floats, gap: float, rng: np.random.Generator
) -> Indices:
    """In random order and one a user: entries that start a session in a history's second half."""
    firsts = np.flatnonzero(times[1:] > times[:-1] + gap) + 1
    users = histories.users[firsts]
    is_late = 2 * (firsts - histories.user_bounds()[users]) >= histories.user_counts[users]
    firsts = rng.permutation(firsts[is_late])
    _, one_each = np.unique(histories.users[firsts], return_index=True)
    return firsts[np.sort(one_each)]
