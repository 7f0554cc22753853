"""The Gibbs sampler: one sweep draws every unknown, given the others."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from starcast.data.levels import Levels
from starcast.data.ratings import Floats, Indices, Ratings
from starcast.kernels import groups, rows
from starcast.models.bayes.features import Features, encounters
from starcast.models.bayes.predictor import State, regressors
from starcast.models.bayes.prior import Prior
from starcast.models.periods import SPANS, USUAL_VARIANCE, Periods

# Adler's over-relaxation: a draw lands across the mean from the last. That leaves the posterior as
# it is, and takes about half the sweeps to explore it.
RELAXATION = -0.8
FREEDOM = 20  # a weight's prior counts as this many ratings
SETTLING = 3  # draws in which a new prior's penalties find their level


@dataclass
class Side:
    """The users or the items."""

    owners: Indices  # of each rating
    counts: Indices
    partners: Indices  # in this side's order of the ratings
    prior: Prior
    vectors: Floats
    weights: Floats
    means: Floats  # of the vectors, given all else: averaging these is less noisy than the draws


@dataclass
class Effect:
    """The offsets of one kind of period."""

    periods: Periods
    groups: Indices  # of each rating
    means: Floats


class Chain:
    def __init__(
        self,
        ratings: Ratings,
        levels: Levels,
        start: State,
        components: int,
        rng: np.random.Generator,
    ) -> None:
        self.ratings, self.rng, self.precision = ratings, rng, start.precision
        self.torch_rng = torch.Generator().manual_seed(int(rng.integers(2**63)))
        self.by_item = ratings.items.argsort(kind="stable").astype(np.int32)
        met, context = encounters(ratings), ratings.context
        layouts = [
            (met, context.users, ratings.users, ratings.user_counts, ratings.items),
            (
                met.T.tocsr(),
                context.items,
                ratings.items,
                ratings.item_counts,
                ratings.users[self.by_item],
            ),
        ]
        self.sides = []
        for (own, attributes, owners, counts, partners), vectors in zip(
            layouts, start.vectors, strict=True
        ):
            prior = Prior(Features.of(own, attributes, components, rng), counts > 0, rng)
            for _ in range(SETTLING):
                prior.draw(vectors)
            weights = np.ones(len(counts), np.float32)
            self.sides.append(Side(owners, counts, partners, prior, vectors, weights, vectors))

        self.targets = levels.standard(ratings.values)  # from here on, less the periods' offsets
        self.effects = {}
        for name, span in SPANS.items() if ratings.times is not None else ():
            periods, places = Periods.over(span, ratings, start.periods.get(name))
            self.effects[name] = Effect(periods, places, periods.offsets)
            groups.subtract(places, periods.offsets, self.targets)

    def state(self) -> State:
        users, items = self.sides
        periods = {name: effect.periods for name, effect in self.effects.items()}
        return State((users.vectors, items.vectors), self.precision, periods)

    def sweep(self) -> None:
        users, items = self.sides
        self._draw_vectors(items, users, groups.spread(self.by_item, self.targets))
        by_user = self._draw_vectors(users, items, self.targets)
        errors = rows.residuals(
            by_user, users.vectors, regressors(items.vectors), items.vectors[:, -1]
        )
        of_items = groups.spread(items.owners, items.weights)
        if self.effects:
            weights = of_items * groups.spread(users.owners, users.weights)
            self.targets -= errors
            for effect in self.effects.values():
                self._draw_offsets(effect, errors, weights)
            self.targets += errors

        errors *= errors
        self._draw_weights(users, errors, of_items)
        squares = self._draw_weights(items, errors, groups.spread(users.owners, users.weights))
        self.precision = self.rng.gamma(1 + len(errors) / 2, 2 / (1 + squares))

    def _draw_vectors(self, own: Side, other: Side, targets: Floats) -> rows.Rows:
        own.prior.draw(own.vectors)
        given = rows.Rows(np.append(0, own.counts.cumsum()), own.partners, targets)
        weights = own.weights * np.float32(self.precision), other.weights
        fixed = regressors(other.vectors), other.vectors[:, -1]
        noise = self._normal(own.vectors.shape, (1 - RELAXATION**2) ** 0.5)
        own.means, drawn = rows.draw(given, *fixed, weights, *own.prior.arguments(), noise)
        # A row without ratings had no say in the prior's draw, so it starts afresh.
        away = own.vectors - own.means
        away *= (np.float32(RELAXATION) * (own.counts > 0))[:, None]
        own.vectors = np.add(drawn, away, out=drawn)
        return given

    def _draw_offsets(self, effect: Effect, errors: Floats, weights: Floats) -> None:
        old, n = effect.periods.offsets, len(effect.means)
        evidence, sums = self.precision * groups.totals(effect.groups, n, errors, weights)
        certainty = evidence + 1 / effect.periods.variance
        effect.means = (sums + evidence * old) / certainty
        new = (effect.means + self._normal((n,)) / np.sqrt(certainty)).astype(np.float32)
        groups.subtract(effect.groups, new - old, errors)
        variance = (np.square(new).sum() + USUAL_VARIANCE) / self.rng.chisquare(n + 1)
        effect.periods = replace(effect.periods, offsets=new, variance=float(variance))

    def _normal(self, shape: tuple[int, ...], spread: float = 1) -> Floats:
        """PyTorch's normal draws are vectorised, and NumPy's are not."""
        return torch.normal(0, spread, shape, generator=self.torch_rng).numpy()

    def _draw_weights(self, side: Side, squares: Floats, others: Floats) -> float:
        """Returns the sum of the squares, under both sides' weights."""
        _, sums = groups.totals(side.owners, len(side.counts), squares, others)
        drawn = self.rng.gamma((FREEDOM + side.counts) / 2, 2 / (FREEDOM + self.precision * sums))
        side.weights = drawn.astype(np.float32)
        return float((sums * drawn).sum())
