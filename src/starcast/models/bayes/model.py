"""Bayesian probabilistic matrix factorisation (BPMF; Salakhutdinov and Mnih, 2008).

Each user and item has a vector: its factors, and last its bias. For z-scored ratings:

    rating ~ N(factors[user] · factors[item] + bias[user] + bias[item] + time_biases,
               user_noise[user] × item_noise[item])
    vector ~ N(features @ loadings, covariance)                  as in Macau (Simm et al., 2017)

The features are implicit feedback (who rated what, and how many) and any attributes. Every variance
is sampled too, so there is no learning rate or penalty to tune. The factors drift while they are
sampled, so each block of sweeps has its own average, and a prediction is the mean over the blocks.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from starcast.data.arrays import Floats, Indices
from starcast.data.distributions import Prediction
from starcast.data.layouts import COLUMNS, ROWS, Layouts
from starcast.data.levels import Levels
from starcast.data.ratings import Ratings
from starcast.data.vectors import Vectors, pair_dots
from starcast.errors import option
from starcast.models.base import ALL_INPUTS, Predictor, TrainedApart
from starcast.models.fold_in import history_weight, ridge_with_groups
from starcast.models.time_bias import TimeBias, TimeBinned, total_time_bias
from starcast.settings import Around, Effort, SearchSpace

# With the bias and the rating, these ranks fill whole SIMD vectors of the kernels.
RANKS = {"quick": (14, 30), "normal": (30, 46), "best": (46, 62)}  # for less support, and for more
COMPONENTS = {"quick": 128, "normal": 384, "best": 512}
SWEEPS = {"quick": 24, "normal": 90, "best": 300}
BLOCK_SWEEPS, MIN_BLOCKS, MAX_BLOCKS = 30, 3, 10
MAX_FEATURES = 2**26  # of all users and items; past it, the components fall towards the fewest
FOLD_IN_RATINGS = 3
NOISE_INFLATION = 1.15  # for what is unknown of the vectors
N_ACTIVITY = 3


def regressors(vectors: Floats) -> Floats:
    """What the other side's vectors are dotted with: the factors, and 1 in place of the bias."""
    return np.concatenate([vectors[..., :-1], np.ones_like(vectors[..., :1])], axis=-1)


def activity(counts: Indices) -> Floats:
    """The first N_ACTIVITY features: a constant, and a curve in the log of the count."""
    logs = np.log1p(counts, dtype=np.float32) - 3
    return np.column_stack([np.ones_like(logs), logs, logs**2 / 4])


@dataclass(frozen=True)
class Draw:
    """One sample, from which a chain can go on."""

    users: Vectors
    items: Vectors
    precision: float

    def layouts(self) -> Layouts:
        return {"users": ROWS}


@dataclass(frozen=True)
class UserPrior:
    """The prior of a new user's vector in each block, given the items that they rated."""

    activity_loadings: Floats  # N_ACTIVITY × blocks × vector
    item_loadings: Vectors  # items × blocks × vector
    item_weights: Floats  # higher for rarer items
    covariance_roots: Floats  # blocks × vector × vector
    popularity: Floats  # each item's share of the ratings
    min_length: int  # a light user's; a shorter history is filled up with average items

    def mean(self, items: Indices) -> Floats:
        count = max(len(items), self.min_length)
        missing = count - len(items)
        weights = self.item_weights[items]
        average_loadings, average_square = self._average_item
        by_count = np.einsum("j,jbk->bk", activity(np.array([count]))[0], self.activity_loadings)
        total = np.einsum("j,jbk->bk", weights, self.item_loadings[items])
        total += missing * average_loadings
        return by_count + total / np.sqrt(weights @ weights + missing * average_square)

    @cached_property
    def _average_item(self) -> tuple[Floats, float]:
        """The weighted loadings and the squared weight of an item drawn by popularity."""
        weights = self.popularity * self.item_weights
        return np.tensordot(weights, self.item_loadings, 1), float(weights @ self.item_weights)


@dataclass(frozen=True)
class Posterior(Predictor):
    levels: Levels
    users: Vectors  # users × blocks × vector
    items: Vectors
    user_noise: Floats
    item_noise: Floats
    time_biases: dict[str, TimeBias]
    prior: UserPrior
    # For an update: where the chain stopped, and a summary of the data that shows what is new.
    last_draw: Draw
    user_evidence: Floats
    item_evidence: Floats

    def predict(self, users: Indices, items: Indices, times: Floats | None = None) -> Prediction:
        levels = self.levels
        means, time_variances = total_time_bias(self.time_biases, users, items, times)
        timing = None if times is None else levels.std * (means - self._mean_bias(users, items))
        means += self._products(users, items)
        noise = NOISE_INFLATION * self.user_noise[users] * self.item_noise[items]
        logits = (levels.z_scores - means) ** 2 / (-2 * (noise + time_variances))
        return Prediction(levels.mean + levels.std * means, logits, timing)

    def predict_means(self, users: Indices, items: Indices, times: Floats | None = None) -> Floats:
        if times is None:
            biases = self._mean_bias(users, items)
        else:
            biases, _ = total_time_bias(self.time_biases, users, items, times)
        return self.levels.mean + self.levels.std * (biases + self._products(users, items))

    def predict_all(self, users: Indices, n_items: int) -> Floats:
        item_rows, item_biases = self._item_side
        user_rows = self.users[users].reshape(len(users), item_rows.shape[1])
        means = user_rows @ item_rows.T + item_biases
        for bias in self.time_biases.values():
            means += bias.averages[users, None] if bias.span.of_users else bias.averages
        return self.levels.mean + self.levels.std * means

    def fold_in(self, ratings: Ratings) -> Self:
        """Each user's vectors and time biases are one Bayesian regression on their ratings."""
        time_biases = {}  # the items' as trained, and the users' still to be solved
        bins = {}  # for the users' spans, each rating's bin
        for name, trained in self.time_biases.items():
            if not trained.span.of_users:
                time_biases[name] = trained
            elif ratings.times is not None:
                unsolved, bins[name] = TimeBias.over(trained.span, ratings)
                time_biases[name] = replace(unsolved, variance=trained.variance)
        time_stds = {name: np.float32(time_biases[name].variance ** 0.5) for name in bins}

        item_rows, item_biases = self._item_side
        of_items = {name: bias for name, bias in time_biases.items() if name not in bins}
        targets = self.levels.standardise(ratings.values) - item_biases[ratings.items]
        targets -= total_time_bias(of_items, ratings.users, ratings.items, ratings.times)[0]
        _, n_blocks, size = self.items.shape
        roots = self.prior.covariance_roots * n_blocks**0.5  # `_item_side` averages the blocks
        noise = np.median(self.user_noise)
        vectors = np.empty((ratings.n_users, n_blocks, size), np.float32)
        for user, entries in ratings.by_user():
            items = ratings.items[entries]
            vectors[user] = self.prior.mean(items)
            residuals = targets[entries] - item_rows[items] @ vectors[user].ravel()
            # Whitened, so that the noise and every coefficient's prior are standard normal.
            scales = (NOISE_INFLATION * noise * self.item_noise[items]) ** -0.5
            by_block = item_rows[items].reshape(-1, n_blocks, size).swapaxes(0, 1)
            features = np.hstack(by_block @ roots) * scales[:, None]
            effects = [(bins[name][entries], scales * time_stds[name]) for name in bins]
            coefficients, biases = ridge_with_groups(features, residuals * scales, effects)
            vectors[user] += (roots @ coefficients.reshape(n_blocks, size, 1))[..., 0]
            for name, solved in zip(bins, biases, strict=True):
                time_biases[name].biases[bins[name][entries]] = solved * time_stds[name]

        for name in bins:
            bias = time_biases[name]
            time_biases[name] = bias.with_biases(bias.biases, bins[name], ratings)
        user_noise = np.full(ratings.n_users, noise)
        folded = replace(self, users=vectors, user_noise=user_noise, time_biases=time_biases)
        vars(folded)["_item_side"] = self._item_side  # the same items, so the cache holds
        return folded

    def fold_in_weight(self, counts: Indices) -> Floats:
        return history_weight(counts, FOLD_IN_RATINGS)

    def layouts(self) -> Layouts:
        return {"users": ROWS, "user_noise": ROWS, "user_evidence": COLUMNS}

    def _products(self, users: Indices, items: Indices) -> Floats:
        """All but the time biases."""
        user_rows = self.users.reshape(len(self.users), -1)
        item_rows, item_biases = self._item_side
        return item_biases[items] + pair_dots(user_rows, users, item_rows, items)[0]

    def _mean_bias(self, users: Indices, items: Indices) -> Floats | int:
        """The time biases at an unknown time."""
        return sum(x.averages[x.span.side(users, items)] for x in self.time_biases.values())

    @cached_property
    def _item_side(self) -> tuple[Floats, Floats]:
        """For each item, a row whose product with a user's blocks is their mean; and its bias."""
        items = np.asarray(self.items)
        n_items, n_blocks, _ = items.shape
        return regressors(items).reshape(n_items, -1) / n_blocks, items[:, :, -1].mean(1)


class Bayes(TimeBinned, TrainedApart):
    """Bayesian factors, with who rated what, time, attributes and events."""

    name: ClassVar[str] = "bayes"
    fitted: ClassVar[type[Predictor]] = Posterior
    trainer: ClassVar[str] = "starcast.models.bayes.train"
    gives_residuals = True
    can_shard = True
    search_space: ClassVar[SearchSpace] = {
        "rank": Around(0.25, 3),
        "components": Around(0.1, 2.5),
        "sweeps": Around(0.5, 3),
    }

    effort: Effort = Field("normal", description="Sets the defaults below.")
    rank: PositiveInt | None = Field(None, le=1000, description="The number of factors.")
    components: NonNegativeInt | None = Field(
        None, description="Singular vectors of who rated what, as features."
    )
    sweeps: PositiveInt | None = Field(None, description="Samples that the answers average.")

    @property
    def uses(self) -> frozenset[str]:
        return ALL_INPUTS

    @property
    def n_blocks(self) -> int:
        """Of the sweeps, each with its own average."""
        assert self.sweeps
        return min(max(self.sweeps // BLOCK_SWEEPS, MIN_BLOCKS), MAX_BLOCKS)

    def resolved(self, ratings: Ratings) -> Self:
        sparse_rank, dense_rank = RANKS[self.effort]
        affordable = MAX_FEATURES // (ratings.total_users() + ratings.n_items)
        return self.with_defaults(
            rank=dense_rank if ratings.support >= 100 else sparse_rank,
            components=min(COMPONENTS[self.effort], max(affordable, COMPONENTS["quick"])),
            sweeps=SWEEPS[self.effort],
        )

    def memory(self, ratings: Ratings) -> tuple[float, float]:
        assert self.rank and self.components is not None
        n_ids = ratings.n_users + ratings.n_items
        n_timed = 0 if ratings.times is None else len(ratings)
        vectors = 4 * n_ids * (self.rank + 1)
        features = 4 * n_ids * self.components
        training = (
            28 * len(ratings) + 36 * n_timed + (8 + 2 * self.n_blocks) * vectors + 3 * features
        )
        return training, 5 * n_timed + (2 + self.n_blocks) * vectors

    def memory_advice(self) -> str:
        return f"lower rank or components, or use {option('drop', 'timestamp')}"
