"""What the sampler leaves. It answers in NumPy alone.

A vector is some factors and then an offset. Users and items have one for each block of sweeps, and
a prediction is the mean over the blocks.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from starcast.data.arrays import Arrays, Floats, Indices, nest, unnest
from starcast.data.distributions import Prediction
from starcast.data.levels import Levels
from starcast.data.ratings import Ratings
from starcast.models.base import Predictor
from starcast.models.fold_in import growing_trust, ridge_with_groups
from starcast.models.time_bias import Periods, at_periods, periods_from_arrays, periods_to_arrays

PAIRS_AT_ONCE = 512  # so that their vectors stay in cache
SHORT_HISTORY = 3
DOUBT = 1.15  # on a history's noise, for what is unknown of the items' vectors


def regressors(vectors: Floats) -> Floats:
    """What a partner's vector is dotted with: the factors, and 1 for the offset."""
    return np.concatenate([vectors[..., :-1], np.ones_like(vectors[..., :1])], axis=-1)


def activity(counts: Indices) -> Floats:
    """A row's first features: a constant, and a curve in the log of its count."""
    logs = np.log1p(counts, dtype=np.float32) - 3
    return np.column_stack([np.ones_like(logs), logs, logs**2 / 4])


@dataclass(frozen=True)
class State:
    """A draw, from which a chain can go on."""

    vectors: tuple[Floats, Floats]  # of the users and of the items
    precision: float
    periods: dict[str, Periods]


@dataclass(frozen=True)
class UserPrior:
    """What is expected of a user's vector, from the items that they met.

    A history shorter than any usual one is filled up with average items.
    """

    of_activity: Floats
    rarity: Floats
    of_items: Floats
    roots: Floats  # of each block's covariance
    popularity: Floats  # each item's share of the ratings
    least: Indices  # one number: the ratings of a light user

    def mean(self, items: Indices) -> Floats:
        count, (pull, square) = max(len(items), self.least.item()), self._average
        missing, weights = count - len(items), self.rarity[items]
        busy = np.einsum("j,jbk->bk", activity(np.array([count]))[0], self.of_activity)
        pulls = np.einsum("j,jbk->bk", weights, self.of_items[items]) + missing * pull
        return busy + pulls / np.sqrt(weights @ weights + missing * square)

    @cached_property
    def _average(self) -> tuple[Floats, float]:
        weights = self.popularity * self.rarity
        return np.tensordot(weights, self.of_items, 1), float(weights @ self.rarity)


@dataclass(frozen=True)
class Posterior(Predictor):
    levels: Levels
    users: Floats  # users × blocks × vector
    items: Floats
    user_noise: Floats  # a rating's variance is the user's times the item's
    item_noise: Floats
    periods: dict[str, Periods]
    prior: UserPrior
    state: State  # without periods: their averages serve
    evidence: tuple[Floats, Floats]  # what it has learnt from, for an update to compare

    def score(self, users: Indices, items: Indices) -> Floats:
        return self.predict(users, items).means

    def predict(self, users: Indices, items: Indices, times: Floats | None = None) -> Prediction:
        own, levels = self.users.reshape(len(self.users), -1), self.levels
        theirs, offsets = self._items
        means, doubts = at_periods(self.periods, users, items, times)
        timing = levels.std * (means - at_periods(self.periods, users, items, None)[0])
        means += offsets[items]
        for start in range(0, len(users), PAIRS_AT_ONCE):
            part = slice(start, start + PAIRS_AT_ONCE)
            means[part] += np.vecdot(own[users[part]], theirs[items[part]])
        variances = DOUBT * self.user_noise[users] * self.item_noise[items] + doubts
        logits = (levels.z_scores - means) ** 2 / (-2 * variances)
        return Prediction(levels.mean + levels.std * means, logits, timing)

    def predict_all(self, users: Indices, n_items: int) -> Floats:
        theirs, offsets = self._items
        means = self.users[users].reshape(len(users), theirs.shape[1]) @ theirs.T + offsets
        for each in self.periods.values():
            means += each.usual[users, None] if each.span.of_users else each.usual
        return self.levels.mean + self.levels.std * means

    def fold_in(self, histories: Ratings) -> Self:
        """Each user's vectors and periods' offsets are one Bayesian regression on their ratings."""
        (theirs, offsets), (_, blocks, size) = self._items, self.items.shape
        timed = {
            n: p for n, p in self.periods.items() if p.span.of_users and histories.times is not None
        }
        own = {name: Periods.over(p.span, histories) for name, p in timed.items()}
        own = {n: (replace(p, variance=timed[n].variance), g) for n, (p, g) in own.items()}
        shared = {name: each for name, each in self.periods.items() if not each.span.of_users}
        targets = self.levels.standardise(histories.values) - offsets[histories.items]
        targets -= at_periods(shared, histories.users, histories.items, histories.times)[0]
        noise, roots = np.median(self.user_noise), self.prior.roots * blocks**0.5
        vectors = np.empty((histories.n_users, blocks, size), np.float32)

        for user, entries in histories.by_user():
            items = histories.items[entries]
            vectors[user] = self.prior.mean(items)
            met = theirs[items].reshape(-1, blocks, size).swapaxes(0, 1)
            # Scaled so that every coefficient has a standard normal prior.
            sureness = (DOUBT * noise * self.item_noise[items]) ** -0.5
            features = np.hstack(met @ roots) * sureness[:, None]
            left = targets[entries] - theirs[items] @ vectors[user].ravel()
            effects = [
                (groups[entries], sureness * np.float32(periods.variance**0.5))
                for periods, groups in own.values()
            ]
            moves, shifts = ridge_with_groups(features, left * sureness, effects)
            vectors[user] += (roots @ moves.reshape(blocks, size, 1))[..., 0]
            for (periods, groups), shift in zip(own.values(), shifts, strict=True):
                periods.offsets[groups[entries]] = shift * periods.variance**0.5

        counts = histories.user_counts, histories.item_counts
        solved_periods = {n: p.with_offsets(p.offsets, g, counts) for n, (p, g) in own.items()}
        user_noise = np.full(histories.n_users, noise)
        others = replace(
            self, users=vectors, user_noise=user_noise, periods=shared | solved_periods
        )
        vars(others)["_items"] = self._items  # the same items, so the cache holds
        return others

    def fold_in_weight(self, lengths: Indices) -> Floats:
        return growing_trust(lengths, SHORT_HISTORY)

    @cached_property
    def _items(self) -> tuple[Floats, Floats]:
        """What a user's blocks are dotted with, in one row, and the item's offset."""
        theirs = regressors(self.items).reshape(len(self.items), -1) / self.items.shape[1]
        return theirs, self.items[:, :, -1].mean(1)

    def arrays(self) -> Arrays:
        own = {name: getattr(self, name) for name in ("users", "items", "user_noise", "item_noise")}
        users, items = self.state.vectors
        return own | nest(
            levels=self.levels.arrays(),
            periods=periods_to_arrays(self.periods),
            prior={field.name: getattr(self.prior, field.name) for field in fields(self.prior)},
            evidence=dict(zip(("users", "items"), self.evidence, strict=True)),
            last={"users": users, "items": items, "precision": np.array(self.state.precision)},
        )

    @classmethod
    def restore(cls, arrays: Arrays) -> Self:
        periods, last = periods_from_arrays(unnest(arrays, "periods")), unnest(arrays, "last")
        return cls(
            Levels.restore(unnest(arrays, "levels")),
            arrays["users"],
            arrays["items"],
            arrays["user_noise"],
            arrays["item_noise"],
            periods,
            UserPrior(**unnest(arrays, "prior")),
            State((last["users"], last["items"]), last["precision"].item(), {}),
            (arrays["evidence.users"], arrays["evidence.items"]),
        )
