"""The Gibbs sampler: one sweep draws every unknown, given the others.

Most of the work is the rows' solves. Those run on the device, and workers share them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from starcast.data.arrays import Arrays, Floats, Indices, nest, unnest
from starcast.data.levels import Levels
from starcast.data.random import rng_state, set_rng_state
from starcast.data.ratings import Ratings
from starcast.kernels import portable_rows, rows
from starcast.kernels.cells import grouped
from starcast.kernels.groups import Groups, spread
from starcast.models.bayes.features import Features, encounters
from starcast.models.bayes.predictor import State, regressors
from starcast.models.bayes.prior import Prior
from starcast.models.time_bias import SPANS, USUAL_VARIANCE, Periods
from starcast.training.team import Team

# Adler's over-relaxation: a draw lands across the mean from the last. That leaves the posterior as
# it is, and takes about half the sweeps to explore it.
RELAXATION = -0.8
FREEDOM = 20  # a weight's prior counts as this many ratings
SETTLING = 3  # draws in which a new prior's penalties find their level


@dataclass
class Side:
    """The users or the items."""

    owners: Groups
    counts: Indices
    partners: Indices  # in this side's order of the ratings
    prior: Prior
    vectors: Floats
    weights: Floats
    means: Floats  # of the vectors, given all else: averaging these is less noisy than the draws

    def rows(self, targets: Floats) -> rows.Rows:
        return rows.Rows(np.append(0, self.counts.cumsum()), self.partners, targets)


@dataclass
class Effect:
    """The offsets of one kind of period."""

    periods: Periods
    groups: Groups
    means: Floats


def solver_for(device: torch.device) -> Callable[..., tuple[Floats, Floats]]:
    return rows.draw if device.type == "cpu" else partial(portable_rows.draw, device)


class Chain:
    def __init__(
        self,
        ratings: Ratings,
        levels: Levels,
        start: State,
        components: int,
        rng: np.random.Generator,
        device: torch.device,
        team: Team,
    ) -> None:
        self.rng, self.precision, self.team = rng, start.precision, team
        self.solve = solver_for(device)
        self.torch_rng = torch.Generator().manual_seed(int(rng.integers(2**63)))
        met, context = encounters(ratings), ratings.features
        features = [
            Features.of(own, attributes, components, rng)
            for own, attributes in ((met, context.users), (met.T, context.items))
        ]
        del met
        self.effects = {}
        for name, span in SPANS.items() if ratings.times is not None else ():
            periods, places = Periods.over(span, ratings, start.periods.get(name))
            self.effects[name] = Effect(
                periods, Groups.of(places, len(periods.keys)), periods.offsets
            )
        self.stars = levels.standardise(ratings.values)

        _, self.by_item = grouped(ratings.items, ratings.n_items)
        layouts = [
            (ratings.users, ratings.user_counts, ratings.items),
            (ratings.items, ratings.item_counts, spread(self.by_item, ratings.users)),
        ]
        self.sides = []
        for own, (owners, counts, partners), vectors in zip(
            features, layouts, start.vectors, strict=True
        ):
            prior = Prior(own, counts > 0, rng)
            for _ in range(SETTLING):
                prior.draw(vectors)
            groups, weights = Groups.of(owners, len(counts)), np.ones(len(counts), np.float32)
            self.sides.append(Side(groups, counts, partners, prior, vectors, weights, vectors))

    def state(self) -> State:
        users, items = self.sides
        periods = {name: effect.periods for name, effect in self.effects.items()}
        return State((users.vectors, items.vectors), self.precision, periods)

    def arrays(self) -> Arrays:
        """All that the next sweep depends on, and that the last has changed."""
        users, items = (
            {"vectors": side.vectors, "weights": side.weights, "penalties": side.prior.penalties}
            for side in self.sides
        )
        effects = {
            name: {"offsets": effect.periods.offsets, "variance": np.array(effect.periods.variance)}
            for name, effect in self.effects.items()
        }
        return nest(users=users, items=items, **effects) | {
            "precision": np.array(self.precision),
            "rng": rng_state(self.rng),
            "torch_rng": self.torch_rng.get_state().numpy(),
        }

    def restore(self, arrays: Arrays) -> None:
        for side, name in zip(self.sides, ("users", "items"), strict=True):
            own = unnest(arrays, name)
            side.vectors, side.weights = own["vectors"], own["weights"]
            side.prior.penalties = own["penalties"]
        for name, effect in self.effects.items():
            offsets, variance = arrays[f"{name}.offsets"], arrays[f"{name}.variance"].item()
            effect.periods = replace(effect.periods, offsets=offsets, variance=variance)
        self.precision = arrays["precision"].item()
        set_rng_state(self.rng, arrays["rng"])
        self.torch_rng.set_state(torch.from_numpy(arrays["torch_rng"]))

    def sweep(self) -> None:
        (users, items), targets = self.sides, self.stars.copy()
        for effect in self.effects.values():
            effect.groups.subtract(effect.periods.offsets, targets)
        self._draw_vectors(items, users, spread(self.by_item, targets))
        self._draw_vectors(users, items, targets)
        fixed = regressors(items.vectors), items.vectors[:, -1]
        errors = rows.residuals(users.rows(targets), users.vectors, *fixed)
        del targets

        weights = spread(items.owners.members, items.weights)
        users.owners.scale(users.weights, weights)
        for effect in self.effects.values():
            self._draw_offsets(effect, errors, weights)
        errors *= errors
        self._draw_weights(users, errors, weights)
        squares = self._draw_weights(items, errors, weights)
        self.precision = float(self.rng.gamma(1 + len(errors) / 2, 2 / (1 + squares)))

    def _draw_vectors(self, own: Side, other: Side, targets: Floats) -> None:
        own.prior.draw(own.vectors)
        given, (precision, pulls) = own.rows(targets), own.prior.arguments()
        noise = self._normal(own.vectors.shape, (1 - RELAXATION**2) ** 0.5)
        bounds = given.shares(self.team.size)
        mine = slice(*bounds[self.team.place : self.team.place + 2])
        weights = own.weights[mine] * np.float32(self.precision), other.weights
        fixed = regressors(other.vectors), other.vectors[:, -1]
        solved = self.solve(given.some(mine), *fixed, weights, precision, pulls[mine], noise[mine])
        own.means, drawn = (self.team.joined(part, bounds) for part in solved)
        # A row without ratings had no say in the prior's draw, so it starts afresh.
        away = own.vectors - own.means
        away *= (np.float32(RELAXATION) * (own.counts > 0))[:, None]
        own.vectors = np.add(drawn, away, out=drawn)

    def _draw_offsets(self, effect: Effect, errors: Floats, weights: Floats) -> None:
        old, n = effect.periods.offsets, effect.groups.size
        evidence, sums = effect.groups.totals(errors, weights)
        doubt = 1 / (evidence + 1 / (self.precision * effect.periods.variance))
        effect.means = (sums + evidence * old) * doubt
        new = effect.means + self._normal((n,), self.precision**-0.5) * np.sqrt(doubt)
        effect.groups.subtract(new - old, errors)
        variance = (np.square(new).sum() + USUAL_VARIANCE) / self.rng.chisquare(n + 1)
        effect.periods = replace(effect.periods, offsets=new, variance=float(variance))

    def _normal(self, shape: tuple[int, ...], spread: float) -> Floats:
        """PyTorch's normal draws are vectorised, and NumPy's are not."""
        return torch.normal(0, spread, shape, generator=self.torch_rng).numpy()

    def _draw_weights(self, side: Side, squares: Floats, weights: Floats) -> float:
        """Brings the ratings' `weights` up to date, and returns the squares' sum under them."""
        sums = side.owners.totals(squares, weights)[1] / side.weights
        drawn = self.rng.gamma((FREEDOM + side.counts) / 2, 2 / (FREEDOM + self.precision * sums))
        old, side.weights = side.weights, drawn.astype(np.float32)
        side.owners.scale(side.weights / old, weights)
        return float((sums * drawn).sum())
