"""Alternating least squares, for the training loop to drive. It runs on the CPU."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from starcast.data.arrays import Arrays, Floats, Mask
from starcast.data.distributions import Prediction
from starcast.data.random import seeded_rng
from starcast.data.ratings import Ratings
from starcast.kernels.cells import grouped
from starcast.models.nmf.predictor import Factors
from starcast.training import loop
from starcast.training.device import hardware
from starcast.training.run import Run

if TYPE_CHECKING:
    from starcast.models.nmf.settings import NMF

SWEEPS = 10
PATIENCE = 4
JITTER = 0.3  # tells the factors apart at the start


def fit(model: "NMF", ratings: Ratings, validation: Mask, run: Run) -> tuple[Factors, Prediction]:
    with hardware(run):
        learner = NMFLearner(model, ratings, validation, run.seed)
        prediction = loop.train(learner, run, epochs=model.epochs, steps=1, patience=PATIENCE)
        return learner.factors, prediction


def update(model: "NMF", old: Factors, ratings: Ratings, fresh: float, run: Run) -> Factors:
    """New users and items start as average ones."""
    users, items = (
        np.pad(vectors, [(0, n - len(vectors)), (0, 0)], "mean")
        for vectors, n in ((old.users, ratings.n_users), (old.items, ratings.n_items))
    )
    with hardware(run):
        learner = NMFLearner(model, ratings, np.zeros(len(ratings), bool), run.seed)
        learner.factors = replace(old, users=users, items=items)
        novelty = ratings.novelty(len(old.users), len(old.items))
        loop.refresh(learner, run, epochs=model.epochs, steps=1, fresh=fresh, novelty=novelty)
        return learner.factors


class NMFLearner:
    def __init__(self, model: "NMF", ratings: Ratings, validation: Mask, seed: int) -> None:
        self.ratings, self.held_out = ratings, ratings[validation]
        self._learn_from(ratings[~validation])
        spread = float(self.seen.values.std(dtype=np.float64)) or 1.0
        origin = ratings.scale.low - spread
        # Every pair starts at the mean rating: users are alike, and items differ only in their mix.
        size = np.sqrt((self.seen.values.mean(dtype=np.float64) - origin) / spread / model.rank)
        mixes = seeded_rng(seed, "nmf").uniform(
            1 - JITTER, 1 + JITTER, (ratings.n_items, model.rank)
        )
        items = (size * mixes / mixes.mean(1, keepdims=True)).astype(np.float32)
        users = np.full((ratings.n_users, model.rank), size, np.float32)
        self.factors = Factors(model, origin, spread, users, items)

    def epoch(self, paces: Floats) -> float:
        factors = self.factors
        users = factors.solved(*self.by_user, factors.items, factors.users, SWEEPS)
        items = factors.solved(*self.by_item, users, factors.items, SWEEPS)
        self.factors = replace(factors, users=users, items=items)
        return float(items.sum())  # no loss is computed, but this is finite when that is

    def predict(self) -> Prediction:
        return self.factors.predict(self.held_out.users, self.held_out.items)

    def rejoin(self) -> None:
        self._learn_from(self.ratings)

    def snapshot(self) -> Arrays:
        return self.factors.arrays()

    def restore(self, snapshot: Arrays) -> None:
        self.factors = Factors.restore(self.factors.model, snapshot)

    def momentum(self) -> Arrays:
        return {}

    def resume(self, momentum: Arrays) -> None:
        """An epoch depends on the factors alone."""

    def _learn_from(self, seen: Ratings) -> None:
        order = grouped(seen.items, seen.n_items)[1]
        self.seen, self.by_user = seen, (seen.user_counts, seen.items, seen.values)
        self.by_item = seen.item_counts, seen.users[order], seen.values[order]
