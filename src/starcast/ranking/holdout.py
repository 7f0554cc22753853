"""The interactions that are kept from the scorers, for the re-ranker to learn on."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from starcast.data.arrays import Floats, Indices, Mask, slices
from starcast.data.histories import Histories

MIN_QUERIES, MAX_QUERIES, MAX_SCORES = 3200, 10_000, 10**8  # the last is of queries × items
HOLDOUT_SHARE = 0.1  # of a user's interactions, where more than their next basket is wanted
MAX_SESSIONS = 2**18  # that are drawn from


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
    With an order, they are the same for any number of workers.
    """
    group, counts, starts = histories.group, histories.user_counts, histories.user_bounds()[:-1]
    users = rng.permutation(np.flatnonzero(group.concatenate(counts > 1)))
    n_seen = counts - np.ceil(HOLDOUT_SHARE * counts).astype(int)
    if not histories.is_ordered:
        _, users = group.own(users[:MIN_QUERIES], histories.n_users)
        return _at_random(histories, users, n_seen, group.worker_rng(rng))

    n_queries, is_next_basket = MIN_QUERIES, False
    if not histories.has_ratings:
        n_queries = int(np.clip(MAX_SCORES // histories.n_items, MIN_QUERIES, MAX_QUERIES))
        baskets = histories.starts_basket.cumsum()
        before_last = baskets.searchsorted(baskets[(starts + counts - 1).clip(min=0)]) - starts
        with_several = users[group.concatenate(before_last > 0)[users]]
        is_next_basket = len(with_several) > len(users) / 10  # unless nearly all have just one
        if is_next_basket:
            users, n_seen = with_several, before_last
    if histories.times is not None:
        n_returning = min(n_queries, len(users)) // (2 if histories.has_ratings else 8)
        returning, n_before = _late_sessions(histories, session_gap, rng)[:, :n_returning]
        is_own, own = group.own(returning, histories.n_users)
        n_seen[own] = n_before[is_own]
        users = np.append(returning, users[~np.isin(users, returning)])
    _, users = group.own(users[:n_queries], histories.n_users)

    held_out, is_positive = np.zeros((2, len(histories)), bool)
    firsts = starts[users] + n_seen[users]
    for first, end in zip(firsts, starts[users] + counts[users], strict=True):
        held_out[first:end] = True
        is_positive[first:end] = baskets[first:end] == baskets[first] if is_next_basket else True
    times = np.zeros(len(users))
    if histories.times is not None:
        times = histories.times[firsts]
        latest = max(group.gather(histories.times.max(initial=0)))
        times[~np.isfinite(times)] = latest  # for a history with no times
    return Holdout(users, times, held_out, is_positive)


def _at_random(
    histories: Histories, users: Indices, n_seen: Indices, rng: np.random.Generator
) -> Holdout:
    counts, starts = histories.user_counts, histories.user_bounds()
    held_out = np.zeros(len(histories), bool)
    for user in users:
        held_out[starts[user] + rng.permutation(counts[user])[n_seen[user] :]] = True
    return Holdout(users, np.zeros(len(users)), held_out, held_out)


def _late_sessions(histories: Histories, gap: float, rng: np.random.Generator) -> Indices:
    """Sessions that start in a history's second half, in random order and one a user.

    The rows are their users, numbered among all the workers', and those users' earlier entries.
    """
    group, times = histories.group, histories.times
    assert times is not None
    firsts = np.flatnonzero(times[1:] > times[:-1] + gap) + 1
    users = histories.users[firsts]
    n_before = firsts - histories.user_bounds()[users]
    is_late = 2 * n_before >= histories.user_counts[users]
    sessions = np.stack([users + group.place(histories.n_users)[0].start, n_before])[:, is_late]

    total = group.sum(sessions.shape[1])
    drawn = rng.permutation(total) if total < MAX_SESSIONS else rng.choice(total, MAX_SESSIONS)
    is_own, own = group.own(drawn, sessions.shape[1])
    chosen = np.zeros((2, len(drawn)), int)
    chosen[:, is_own] = sessions[:, own]
    chosen = group.sum(chosen)
    _, one_each = np.unique(chosen[0], return_index=True)
    return chosen[:, np.sort(one_each)]
