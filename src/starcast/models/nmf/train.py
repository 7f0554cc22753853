"""Fits NMF by alternating least squares, on the CPU."""

from dataclasses import replace

import numpy as np

from starcast.data.arrays import Arrays, Floats, Mask, from_arrays
from starcast.data.distributions import Prediction
from starcast.data.random import seeded_rng
from starcast.data.ratings import Ratings
from starcast.kernels.segments import counting_sort
from starcast.kernels.solve.rows import Rows, solve
from starcast.models.nmf.model import NMF, Factors
from starcast.training import loop
from starcast.training.device import hardware
from starcast.training.run import Run

SWEEPS = 10  # of coordinate descent, in each solve
PATIENCE = 4  # epochs without a lower validation error
JITTER = 0.3  # tells the factors apart at the start


def train(model: NMF, ratings: Ratings, validation: Mask, run: Run) -> tuple[Factors, Prediction]:
    with hardware(run):
        trainer = NMFTrainer(ratings, validation, _initial(model, ratings, validation, run.seed))
        prediction = loop.train(trainer, run, epochs=model.epochs, steps=1, patience=PATIENCE)
        return trainer.factors, prediction


def update(model: NMF, old: Factors, ratings: Ratings, new_share: float, run: Run) -> Factors:
    """New users and items start as average ones."""
    users = np.pad(old.users, [(0, ratings.n_users - len(old.users)), (0, 0)], "mean")
    items = np.pad(old.items, [(0, ratings.n_items - len(old.items)), (0, 0)], "mean")
    no_validation = np.zeros(len(ratings), bool)
    novelty = ratings.novelty(len(old.users), len(old.items))
    with hardware(run):
        trainer = NMFTrainer(ratings, no_validation, replace(old, users=users, items=items))
        loop.fine_tune(trainer, run, epochs=model.epochs, steps=1, fresh=new_share, novelty=novelty)
        return trainer.factors


def _initial(model: NMF, ratings: Ratings, validation: Mask, seed: int) -> Factors:
    """Every pair starts at the mean rating: users are alike, and items differ only in their mix."""
    values = ratings.values[~validation]
    std = float(values.std(dtype=np.float64)) or 1.0
    origin = ratings.scale.low - std
    size = np.sqrt((values.mean(dtype=np.float64) - origin) / std / model.rank)
    mixes = seeded_rng(seed, "nmf").uniform(1 - JITTER, 1 + JITTER, (ratings.n_items, model.rank))
    items = (size * mixes / mixes.mean(1, keepdims=True)).astype(np.float32)
    users = np.full((ratings.n_users, model.rank), size, np.float32)
    return Factors(model, origin, std, users, items)


class NMFTrainer(loop.Trainer):
    """What the training loop drives."""

    def __init__(self, ratings: Ratings, validation: Mask, factors: Factors) -> None:
        self.ratings = ratings
        self.held_out = ratings[validation]
        self.factors = factors
        self._train_on(ratings[~validation])

    def _train_on(self, ratings: Ratings) -> None:
        targets = (ratings.values - self.factors.origin) / self.factors.std
        _, order = counting_sort(ratings.items, ratings.n_items)
        user_starts = np.append(0, ratings.user_counts.cumsum())
        item_starts = np.append(0, ratings.item_counts.cumsum())
        self.by_user = Rows(user_starts, ratings.items, targets)
        self.by_item = Rows(item_starts, ratings.users[order], targets[order])

    def epoch(self, lr_factors: Floats) -> float:
        old, model = self.factors, self.factors.model
        assert model.l2
        users = solve(self.by_user, old.items, old.users, model.l2, model.floor, SWEEPS)
        items = solve(self.by_item, users, old.items, model.l2, model.floor, SWEEPS)
        self.factors = replace(old, users=users, items=items)
        return float(items.sum())  # no loss is computed, but this is finite when that is

    def predict(self) -> Prediction:
        return self.factors.predict(self.held_out.users, self.held_out.items)

    def include_validation(self) -> None:
        self._train_on(self.ratings)

    def snapshot(self) -> Arrays:
        return self.factors.arrays()

    def restore(self, snapshot: Arrays) -> None:
        self.factors = from_arrays(Factors, snapshot, model=self.factors.model)

    def optimiser_state(self) -> Arrays:
        return {}

    def restore_optimiser(self, optimiser_state: Arrays) -> None:
        """An epoch depends on the factors alone."""
