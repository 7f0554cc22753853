"""An update runs few sweeps, so its averages are noisy. Where little is new, the old ones stay."""

from dataclasses import replace

import numpy as np

from starcast.data.arrays import Floats
from starcast.data.ratings import Ratings
from starcast.models.bayes.predictor import Posterior
from starcast.models.time_bias import Periods

NOISE = 0.3  # over the sweeps: the share of new evidence at which a row moves half of the way
SPILL = 0.1  # of the share that is new in all the ratings, which every row gains from


def evidence(ratings: Ratings) -> tuple[Floats, Floats]:
    """For the users and the items: how much is known of each, and two sums that show a change."""
    events, sides = ratings.features.events, []
    for side, attributes in enumerate((ratings.features.users, ratings.features.items)):
        n, owners = (ratings.n_users, ratings.n_items)[side], (ratings.users, ratings.items)[side]
        counts = (ratings.user_counts, ratings.item_counts)[side]
        known = np.array([counts, np.bincount(owners, ratings.values, n), np.zeros(n)])
        if events is not None:
            known[0] += np.bincount((events.users, events.items)[side], None, n) / 4
        if attributes is not None:
            known[2] = attributes.values @ np.sqrt(np.arange(attributes.values.shape[1]) + 2)
        sides.append(known)
    return sides[0], sides[1]


def merged(old: Posterior, new: Posterior, sweeps: int) -> Posterior:
    """The new factors are first turned to face as each old block's do, which changes no answer."""
    spill = SPILL * (1 - old.evidence[0][0].sum() / new.evidence[0][0].sum())
    users, items = (
        _moves(*pair, spill, NOISE / sweeps)
        for pair in zip(old.evidence, new.evidence, strict=True)
    )
    of_users, of_items = (
        x.mean(1, keepdims=True).repeat(old.items.shape[1], 1) for x in (new.users, new.items)
    )
    for block in range(old.items.shape[1]):
        overlap = of_items[: len(old.items), block, :-1].T @ old.items[:, block, :-1]
        left, _, right = np.linalg.svd(overlap)
        of_users[:, block, :-1] @= left @ right
        of_items[:, block, :-1] @= left @ right
    return replace(
        new,
        users=_mixed(old.users, of_users, users),
        items=_mixed(old.items, of_items, items),
        user_noise=_mixed(old.user_noise, new.user_noise, users),
        item_noise=_mixed(old.item_noise, new.item_noise, items),
        periods={
            name: _mixed_periods(old.periods[name], each, users if each.span.of_users else items)
            for name, each in new.periods.items()
        },
        prior=replace(
            old.prior,
            rarity=new.prior.rarity,
            of_items=_padded(old.prior.of_items, len(items)),
            popularity=new.prior.popularity,
        ),
    )


def _moves(old: Floats, new: Floats, spill: float, even: float) -> Floats:
    """How far each row goes from its old average to its new one."""
    before, n = _padded(old.T, new.shape[1]).T, old.shape[1]
    changed = ~np.isclose(before[1:], new[1:], rtol=1e-9).all(0)
    share = np.maximum(new[0] - before[0], changed) / new[0].clip(min=1) + spill
    moves = share * (1 + even) / (share + even)
    moves[n:] = 1
    return moves.clip(0, 1).astype(np.float32)


def _mixed(old: Floats, new: Floats, moves: Floats) -> Floats:
    before = _padded(old, len(new))
    return before + ((new - before).T * moves).T


def _mixed_periods(old: Periods, new: Periods, moves: Floats) -> Periods:
    owners, found = new.keys >> 32, old.find(new.keys)
    before = np.where(np.isnan(found), _padded(old.usual, len(moves))[owners], found)
    offsets = _mixed(before, new.offsets, moves[owners])
    return replace(new, offsets=offsets, usual=_mixed(old.usual, new.usual, moves))


def _padded(rows: Floats, n: int) -> Floats:
    return np.concatenate([rows, np.zeros((n - len(rows), *rows.shape[1:]), rows.dtype)])
