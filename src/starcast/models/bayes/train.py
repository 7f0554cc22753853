"""Runs the Gibbs sampler, and averages its sweeps into a `Posterior`."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from starcast.data.arrays import Arrays, Floats, Indices, Mask, nest, slices, to_arrays, unnest
from starcast.data.distributions import Prediction
from starcast.data.layouts import ROWS, Layouts
from starcast.data.levels import Levels
from starcast.data.matrix import COUNT_CHUNK
from starcast.data.random import seeded_rng
from starcast.data.ratings import Attributes, Ratings
from starcast.models.bayes.gibbs import Chain
from starcast.models.bayes.model import N_ACTIVITY, Bayes, Draw, Posterior, UserPrior
from starcast.models.time_bias import TimeBias
from starcast.training import loop
from starcast.training.device import hardware
from starcast.training.run import Run

INITIAL_STD = 0.3  # wide: a chain that starts with small factors takes long to grow them
INITIAL_PRECISION = 1.5
WARM_BURN_IN = 2  # sweeps that are dropped after the ratings change
FULL_UPDATE_RATINGS = 120_000  # past so many, an update runs only a share of the sweeps
MIN_UPDATE_SHARE = 1 / 7
HALFWAY_SHARE = 0.3  # divided by the sweeps: the share of new data that moves an id halfway
SPILLOVER = 0.1  # of the share that is new in all the data, which counts as new for every id
BASIS_SAMPLE = 16  # items


def train(
    model: Bayes, ratings: Ratings, validation: Mask, run: Run
) -> tuple[Posterior, Prediction]:
    """A short run predicts the validation ratings. The chain then goes on with all the ratings."""
    assert model.sweeps
    levels = Levels.of(ratings, ~validation)
    draw = initial_draw(model, ratings, seeded_rng(run.seed, "bayes"))
    burn_in = 6 + model.sweeps // 10
    stages = (burn_in, math.ceil(model.sweeps / 3)), (WARM_BURN_IN, model.sweeps)
    with hardware(run) as device:
        averager = Averager(model, ratings, validation, levels, (draw, {}), run, device)
        prediction = loop.sample(averager, run, *stages)
        return averager.posterior(), prediction


def initial_draw(model: Bayes, ratings: Ratings, rng: np.random.Generator) -> Draw:
    assert model.rank
    own_rng = ratings.group.worker_rng(rng)
    users = INITIAL_STD * own_rng.standard_normal((ratings.n_users, model.rank + 1), np.float32)
    items = INITIAL_STD * rng.standard_normal((ratings.n_items, model.rank + 1), np.float32)
    return Draw(users, items, INITIAL_PRECISION)


def update(model: Bayes, old: Posterior, ratings: Ratings, new_share: float, run: Run) -> Posterior:
    """The chain goes on from its last draw. New users and items start as copies of old ones."""
    assert model.sweeps
    rng = seeded_rng(run.seed, f"bayes {len(ratings)}")
    last = old.last_draw
    users = np.vstack([last.users, rng.choice(last.users, ratings.n_users - len(last.users))])
    items = np.vstack([last.items, rng.choice(last.items, ratings.n_items - len(last.items))])
    start = Draw(users, items, last.precision), old.time_biases
    no_validation = np.zeros(len(ratings), bool)
    share = np.clip(FULL_UPDATE_RATINGS / len(ratings), MIN_UPDATE_SHARE, 1)
    sweeps = math.ceil(model.sweeps * share)
    with hardware(run) as device:
        averager = Averager(model, ratings, no_validation, old.levels, start, run, device)
        loop.sample(averager, run, (WARM_BURN_IN, sweeps))
        return interpolate(old, averager.posterior(), sweeps)


@dataclass
class Averager:
    """What the sampling loop drives: a chain, and the sums of its sweeps."""

    model: Bayes
    ratings: Ratings
    validation: Mask
    levels: Levels
    start: tuple[Draw, dict[str, TimeBias]]
    run: Run
    device: torch.device
    chain: Chain = field(init=False)

    def __post_init__(self) -> None:
        self.held_out = self.ratings[self.validation]
        self.evidence = _evidence(self.ratings)
        self.sums: list[Arrays] = []  # for each block of sweeps

    def begin(self, with_validation: bool) -> None:
        if self.sums:
            time_biases = {name: effect.draw for name, effect in self.chain.time_effects.items()}
            self.start = self.chain.last_draw(), time_biases
            self.sums = []
            del self.chain  # before the next takes as much memory
        ratings = (
            self.ratings[~self.validation]
            if self.held_out and not with_validation
            else self.ratings
        )
        rng = seeded_rng(self.run.seed, f"chain {ratings.total_size()} {with_validation}")
        self.chain = Chain(self.model, ratings, self.levels, self.start, rng, self.device)
        self.start = self.start[0], {}  # the chain has its own time biases now

    def sweep(self) -> None:
        self.chain.sweep()

    def keep(self, progress: float) -> None:
        users, items = self.chain.users, self.chain.items
        sample = {
            "sweeps": np.ones(()),
            "users": users.means,
            "items": items.means,
            "user_noise": 1 / (self.chain.precision * users.weights),
            "item_noise": 1 / items.weights,
            "loadings": users.prior.loadings.numpy(),
            "covariance": users.prior.covariance.numpy(),
        }
        if int(progress * self.model.n_blocks) >= len(self.sums):
            self.sums.append({name: np.zeros_like(value) for name, value in sample.items()})
        for name, value in sample.items():
            self.sums[-1][name] += value
        for name, effect in self.chain.time_effects.items():  # these need no blocks
            self.sums[0][name] = self.sums[0].get(name, np.float32(0)) + effect.means

    def predict(self, is_final: bool) -> Prediction:
        posterior = self.posterior()
        prediction = posterior.predict(*self.held_out.validation_pairs())
        if is_final and self.run.wants_residuals:
            return replace(
                prediction, residuals=posterior.residuals(self.ratings[~self.validation])
            )
        return prediction

    def snapshot(self) -> Arrays:
        arrays = nest(chain=self.chain.snapshot(), sums=to_arrays(self.sums))
        return arrays | {"basis": self._basis_sample()}

    def layouts(self) -> tuple[Layouts, Layouts]:
        of_block = {"users": ROWS, "user_noise": ROWS} | self.chain.time_layouts()
        sums = {f"sums.{block}": of_block for block in range(len(self.sums))}
        of_prediction = Prediction.layouts_for(self.held_out, self.ratings)
        return nest(chain=self.chain.layouts(), **sums), of_prediction

    def restore(self, snapshot: Arrays) -> None:
        self.chain.restore(unnest(snapshot, "chain"))
        blocks = [unnest(snapshot, f"sums.{block}") for block in range(self.model.n_blocks)]
        self.sums = [sums for sums in blocks if sums]
        # Other workers round differently, which may turn a singular vector round.
        turned = np.flatnonzero((snapshot["basis"] * self._basis_sample()).sum(0) < 0)
        for sums in self.sums:
            sums["loadings"][N_ACTIVITY + turned] *= -1

    def _basis_sample(self) -> Floats:
        most_rated = (-self.chain.items.counts).argsort(kind="stable")[:BASIS_SAMPLE]
        return self.chain.users.prior.features.basis.numpy()[most_rated]

    def posterior(self) -> Posterior:
        n_sweeps = sum(sums["sweeps"].item() for sums in self.sums)
        time_biases = {
            name: effect.draw.with_biases(
                self.sums[0][name] / n_sweeps, effect.groups.members, self.chain.ratings
            )
            for name, effect in self.chain.time_effects.items()
        }
        return Posterior(
            self.levels,
            self._means("users"),
            self._means("items"),
            self._means("user_noise").mean(1),
            self._means("item_noise").mean(1),
            time_biases,
            self._user_prior(),
            self.chain.last_draw(),
            *self.evidence,
        )

    def _user_prior(self) -> UserPrior:
        users, items = self.chain.users, self.chain.items
        features = users.prior.features
        loadings = self._means("loadings")
        of_components = torch.from_numpy(loadings[N_ACTIVITY:][: features.basis.shape[1]])
        min_length = self.ratings.group.quantile(users.counts[users.counts > 0], 0.05)
        return UserPrior(
            activity_loadings=loadings[:N_ACTIVITY],
            item_loadings=torch.tensordot(features.basis, of_components, 1).numpy(),
            item_weights=features.column_weights,
            covariance_roots=np.linalg.cholesky(self._means("covariance").swapaxes(0, 1)),
            popularity=(items.counts / items.counts.sum()).astype(np.float32),
            min_length=int(min_length or 0),
        )

    def _means(self, name: str) -> Floats:
        """Each block's average, along a new second axis."""
        means = [sums[name] / sums["sweeps"].item() for sums in self.sums]
        return np.stack(means, axis=1, dtype=np.float32)


def _evidence(ratings: Ratings) -> tuple[Floats, Floats]:
    """3 × users and 3 × items: how much data each has, and checksums of ratings and attributes."""

    def summary(
        ids: Indices, counts: Indices, event_ids: Indices | None, attributes: Attributes | None
    ) -> Floats:
        n = len(counts)
        rows = np.array([counts, np.zeros(n), np.zeros(n)])
        for chunk in slices(len(ids), COUNT_CHUNK):
            rows[1] += np.bincount(ids[chunk], ratings.values[chunk], n)
        if event_ids is not None:
            rows[0] += np.bincount(event_ids, minlength=n) / 4
        if attributes is not None:
            rows[2] = attributes.values @ np.sqrt(np.arange(attributes.values.shape[1]) + 2)
        return rows

    events = ratings.features.events
    event_users, event_items = (None, None) if events is None else (events.users, events.items)
    of_items = summary(ratings.items, ratings.item_counts, event_items, ratings.features.items)
    of_items[:2] = ratings.group.sum(of_items[:2])
    of_users = summary(ratings.users, ratings.user_counts, event_users, ratings.features.users)
    return of_users, of_items


def interpolate(old: Posterior, new: Posterior, sweeps: int) -> Posterior:
    """Move each user and item from `old` towards `new`, as far as its data is new.

    An update runs few sweeps, so its averages are noisy, and would change everyone's answers.
    """
    spillover = SPILLOVER * (1 - old.user_evidence[0].sum() / new.user_evidence[0].sum())
    halfway = HALFWAY_SHARE / sweeps
    user_steps = _steps(old.user_evidence, new.user_evidence, spillover, halfway)
    item_steps = _steps(old.item_evidence, new.item_evidence, spillover, halfway)

    # Orthogonal Procrustes: the new factors are rotated to match each old block's.
    n_old_items, n_blocks, _ = old.items.shape
    users = new.users.mean(1, keepdims=True).repeat(n_blocks, 1)
    items = new.items.mean(1, keepdims=True).repeat(n_blocks, 1)
    for block in range(n_blocks):
        left, _, right = np.linalg.svd(items[:n_old_items, block, :-1].T @ old.items[:, block, :-1])
        users[:, block, :-1] @= left @ right
        items[:, block, :-1] @= left @ right

    time_biases = {}
    for name, bias in new.time_biases.items():
        steps = user_steps if bias.span.of_users else item_steps
        time_biases[name] = _moved_time_bias(old.time_biases[name], bias, steps)
    item_loadings = _padded(old.prior.item_loadings, len(items))
    return replace(
        new,
        users=_moved(old.users, users, user_steps),
        items=_moved(old.items, items, item_steps),
        user_noise=_moved(old.user_noise, new.user_noise, user_steps),
        item_noise=_moved(old.item_noise, new.item_noise, item_steps),
        time_biases=time_biases,
        prior=replace(
            old.prior,
            item_loadings=item_loadings,
            item_weights=new.prior.item_weights,
            popularity=new.prior.popularity,
        ),
    )


def _steps(old_evidence: Floats, evidence: Floats, spillover: float, halfway: float) -> Floats:
    """How far each id moves, from 0 to 1. A new one goes all the way."""
    before = _padded(old_evidence.T, evidence.shape[1]).T
    has_changed = ~np.isclose(before[1:], evidence[1:], rtol=1e-9).all(0)
    gained = np.maximum(evidence[0] - before[0], has_changed)
    new_shares = gained / evidence[0].clip(min=1) + spillover
    steps = new_shares * (1 + halfway) / (new_shares + halfway)
    steps[old_evidence.shape[1] :] = 1
    return steps.clip(0, 1).astype(np.float32)


def _moved(old: Floats, new: Floats, steps: Floats) -> Floats:
    before = _padded(old, len(new))
    return before + ((new - before).T * steps).T


def _moved_time_bias(old: TimeBias, new: TimeBias, steps: Floats) -> TimeBias:
    found = old.find(new.keys)
    before = np.where(np.isnan(found), _padded(old.averages, len(steps))[new.ids], found)
    biases = _moved(before, new.biases, steps[new.ids])
    return replace(new, biases=biases, averages=_moved(old.averages, new.averages, steps))


def _padded(rows: Floats, n: int) -> Floats:
    return np.concatenate([rows, np.zeros((n - len(rows), *rows.shape[1:]), rows.dtype)])
