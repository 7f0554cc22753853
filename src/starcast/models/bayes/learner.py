"""Runs the chain, and averages its sweeps into a `Posterior`."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch

from starcast.data.arrays import Arrays, Floats, Mask, nest, unnest
from starcast.data.distributions import Prediction
from starcast.data.levels import Levels
from starcast.data.random import seeded_rng
from starcast.data.ratings import Ratings
from starcast.models.bayes.chain import Chain
from starcast.models.bayes.merging import evidence, merged
from starcast.models.bayes.predictor import Posterior, State, UserPrior
from starcast.training import loop
from starcast.training.device import hardware
from starcast.training.run import Run

if TYPE_CHECKING:
    from starcast.models.bayes.settings import Bayes

FIRST_SPREAD = 0.3  # wide: a chain that starts with small factors takes long to grow them
FIRST_PRECISION = 1.5
BLOCKS = 3  # the factors drift, so each third of the sweeps is averaged on its own
SMALL, LEAST_SHARE = 120_000, 1 / 7  # past so many ratings, an update runs a share of the sweeps
DROPPED = 2  # sweeps that are dropped after the ratings change


def fit(
    model: "Bayes", ratings: Ratings, validation: Mask, run: Run
) -> tuple[Posterior, Prediction]:
    assert model.sweeps
    rng, levels = seeded_rng(run.seed, "bayes"), Levels.of(ratings, ~validation)
    with hardware(run) as device:
        start = first_state(model, ratings, rng)
        sampler = Sampler(model, ratings, validation, levels, start, run, device)
        burn_in, watched = 6 + model.sweeps // 10, math.ceil(model.sweeps / 3)
        prediction = loop.sample(sampler, run, (burn_in, watched), (DROPPED, model.sweeps))
        return sampler.posterior(), prediction


def first_state(model: "Bayes", ratings: Ratings, rng: np.random.Generator) -> State:
    assert model.rank
    users, items = (
        FIRST_SPREAD * rng.standard_normal((n, model.rank + 1), np.float32)
        for n in (ratings.n_users, ratings.n_items)
    )
    return State((users, items), FIRST_PRECISION, {})


def update(model: "Bayes", old: Posterior, ratings: Ratings, run: Run) -> Posterior:
    """The chain goes on from its last draw. New rows start as copies of old ones."""
    assert model.sweeps
    rng, sizes = seeded_rng(run.seed, f"bayes {len(ratings)}"), (ratings.n_users, ratings.n_items)
    users, items = (
        np.vstack([vectors, rng.choice(vectors, n - len(vectors))])
        for vectors, n in zip(old.state.vectors, sizes, strict=True)
    )
    start = State((users, items), old.state.precision, old.periods)
    nothing = np.zeros(len(ratings), bool)
    with hardware(run) as device:
        sampler = Sampler(model, ratings, nothing, old.levels, start, run, device)
        sweeps = math.ceil(model.sweeps * np.clip(SMALL / len(ratings), LEAST_SHARE, 1))
        loop.sample(sampler, run, (DROPPED, sweeps))
        return merged(old, sampler.posterior(), sweeps)


class Sampler:
    chain: Chain

    def __init__(
        self,
        model: "Bayes",
        ratings: Ratings,
        validation: Mask,
        levels: Levels,
        start: State,
        run: Run,
        device: torch.device,
    ) -> None:
        self.model, self.ratings, self.validation = model, ratings, validation
        self.levels, self.start, self.run, self.device = levels, start, run, device
        self.held_out = ratings[validation]
        self.sums: list[Arrays] = []  # of each block of sweeps

    def begin(self, rejoined: bool) -> None:
        if self.sums:
            self.start, self.sums = self.chain.state(), []
            del self.chain  # before the next takes as much memory
        ratings = self.ratings[~self.validation] if self.held_out and not rejoined else self.ratings
        rng = seeded_rng(self.run.seed, f"chain {len(ratings)} {rejoined}")
        size = self.model.components or 0
        self.chain = Chain(ratings, self.levels, self.start, size, rng, self.device, self.run.team)

    def sweep(self) -> None:
        self.chain.sweep()

    def keep(self, progress: float) -> None:
        chain, (users, items) = self.chain, self.chain.sides
        sample = {name: effect.means for name, effect in chain.effects.items()} | {
            "sweeps": np.ones(()),
            "users": users.means,
            "items": items.means,
            "user_noise": 1 / (chain.precision * users.weights),
            "item_noise": 1 / items.weights,
            "loadings": users.prior.loadings.numpy(),
            "covariance": (users.prior.root.T @ users.prior.root).numpy(),
        }
        if int(progress * BLOCKS) >= len(self.sums):
            self.sums.append({name: np.zeros_like(value) for name, value in sample.items()})
        for name, value in sample.items():
            self.sums[-1][name] += value

    def predict(self) -> Prediction:
        return self._averages().predict(*self.held_out.validation_pairs())

    def snapshot(self) -> Arrays:
        return nest(chain=self.chain.arrays(), **{str(n): s for n, s in enumerate(self.sums)})

    def restore(self, snapshot: Arrays) -> None:
        self.chain.restore(unnest(snapshot, "chain"))
        self.sums = [sums for n in range(BLOCKS) if (sums := unnest(snapshot, str(n)))]

    def posterior(self) -> Posterior:
        return replace(self._averages(), evidence=evidence(self.ratings))

    def _averages(self) -> Posterior:
        def blocks(name: str) -> Floats:
            means = [sums[name] / sums["sweeps"].item() for sums in self.sums]
            return np.stack(means, axis=1, dtype=np.float32)

        chain, loadings = self.chain, blocks("loadings")
        features = chain.sides[0].prior.features
        size = features.basis.shape[1]
        pulls = torch.tensordot(features.basis, torch.from_numpy(loadings[3 : 3 + size]), 1)
        roots = np.linalg.cholesky(blocks("covariance").swapaxes(0, 1))
        users, items = (side.counts for side in chain.sides)
        popularity = (items / items.sum()).astype(np.float32)
        light = np.array(np.quantile(users[users > 0], 0.05, method="lower"), np.int64)
        periods = {
            name: effect.periods.with_offsets(
                blocks(name).mean(1), effect.groups.members, (users, items)
            )
            for name, effect in chain.effects.items()
        }
        return Posterior(
            self.levels,
            blocks("users"),
            blocks("items"),
            blocks("user_noise").mean(1),
            blocks("item_noise").mean(1),
            periods,
            UserPrior(loadings[:3], features.rarity, pulls.numpy(), roots, popularity, light),
            replace(chain.state(), periods={}),
            (np.zeros(0), np.zeros(0)),
        )
