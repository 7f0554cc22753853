"""The blocked Gibbs sampler: one sweep draws every unknown, given the others.

A rating's noise has the precision `precision × users.weights[user] × items.weights[item]`. Most of
the work is in solving for the vectors. That runs on the device, and workers share it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from starcast.data.arrays import Arrays, Floats, Indices, to_arrays
from starcast.data.levels import Levels
from starcast.data.random import rng_state, set_rng_state
from starcast.data.ratings import Ratings
from starcast.kernels.segments import Segments, counting_sort, take
from starcast.kernels.solve import pytorch_rows, rows
from starcast.models.bayes.model import Bayes, Draw, regressors
from starcast.models.bayes.priors import Prior, PriorFeatures, implicit_feedback
from starcast.models.time_bias import TIME_BIAS_VARIANCE, TimeBias
from starcast.training.distributed import ProcessGroup

# Adler's over-relaxation: a draw lands across the mean from the last. That leaves the posterior as
# it is, and takes about half the sweeps to explore it.
RELAXATION = -0.8
WEIGHT_PRIOR_DOF = 20  # a noise weight's prior counts as this many ratings
PRIOR_BURN_IN = 3  # draws in which a new prior's penalties find their level


class Side:
    """The chain's state for the users or the items."""

    def __init__(
        self, ids: Indices, counts: Indices, other_ids: Indices, prior: Prior, vectors: Floats
    ) -> None:
        self.groups = Segments.of(ids, len(counts))
        self.counts = counts
        self.other_ids = other_ids  # of each rating, in this side's order of the ratings
        self.prior = prior
        self.vectors = vectors
        self.means = vectors  # given all else: averaging these is less noisy than the draws
        self.weights = np.ones(len(counts), np.float32)
        for _ in range(PRIOR_BURN_IN):
            prior.draw(vectors)

    def rows(self, targets: Floats) -> rows.Rows:
        return rows.Rows(np.append(0, self.counts.cumsum()), self.other_ids, targets)


@dataclass
class TimeEffect:
    """The chain's state for one span's biases."""

    draw: TimeBias
    groups: Segments
    means: Floats


def solver_for(device: torch.device) -> Callable[..., tuple[Floats, Floats]]:
    return rows.draw if device.type == "cpu" else partial(pytorch_rows.draw, device)


class Chain:
    def __init__(
        self,
        model: Bayes,
        ratings: Ratings,
        levels: Levels,
        start: tuple[Draw, dict[str, TimeBias]],
        rng: np.random.Generator,
        device: torch.device,
        process_group: ProcessGroup,
    ) -> None:
        assert model.components is not None
        draw, time_biases = start
        self.precision = draw.precision
        self.process_group = process_group
        self.solve = solver_for(device)
        self.rng = rng
        self.torch_rng = torch.Generator().manual_seed(int(rng.integers(2**63)))

        feedback = implicit_feedback(ratings)
        user_features = PriorFeatures.of(feedback, ratings.features.users, model.components, rng)
        item_features = PriorFeatures.of(feedback.T, ratings.features.items, model.components, rng)
        del feedback

        self.time_effects = {}
        if ratings.times is not None:
            for name, span in model.spans().items():
                bias, bins = TimeBias.over(span, ratings, time_biases.get(name))
                groups = Segments.of(bins, len(bias.keys))
                self.time_effects[name] = TimeEffect(bias, groups, bias.biases.copy())
        self.z_scores = levels.standardise(ratings.values)

        prior = Prior(user_features, ratings.user_counts > 0, rng)
        self.users = Side(ratings.users, ratings.user_counts, ratings.items, prior, draw.users)
        _, self.item_order = counting_sort(ratings.items, ratings.n_items)
        raters = take(self.item_order, ratings.users)
        prior = Prior(item_features, ratings.item_counts > 0, rng)
        self.items = Side(ratings.items, ratings.item_counts, raters, prior, draw.items)

    def sweep(self) -> None:
        users, items = self.users, self.items
        targets = self.z_scores.copy()
        for effect in self.time_effects.values():
            effect.groups.subtract(effect.draw.biases, targets)
        self._draw_vectors(items, users, take(self.item_order, targets))
        self._draw_vectors(users, items, targets)
        fixed = regressors(items.vectors), items.vectors[:, -1]
        errors = rows.residuals(users.rows(targets), users.vectors, *fixed, out=targets)

        weights = take(items.groups.members, items.weights)  # of each rating
        users.groups.scale(users.weights, weights)
        for effect in self.time_effects.values():
            self._draw_time_biases(effect, errors, weights)
        squares = np.square(errors, out=errors)
        self._draw_weights(users, squares, weights)
        weighted_sum = self._draw_weights(items, squares, weights)
        self.precision = float(self.rng.gamma(1 + len(squares) / 2, 2 / (1 + weighted_sum)))

    def _draw_vectors(self, side: Side, other: Side, targets: Floats) -> None:
        """Draw one side's prior and then its vectors. Each worker solves its own rows."""
        side.prior.draw(side.vectors)
        precision, weighted_means = side.prior.natural_parameters()
        noise = self._normal(side.vectors.shape, (1 - RELAXATION**2) ** 0.5)
        given = side.rows(targets)
        bounds = given.balanced_bounds(self.process_group.size)
        mine = slice(bounds[self.process_group.rank], bounds[self.process_group.rank + 1])
        weights = side.weights[mine] * np.float32(self.precision), other.weights
        fixed = regressors(other.vectors), other.vectors[:, -1]
        means, draws = self.solve(
            given.subset(mine), *fixed, weights, precision, weighted_means[mine], noise[mine]
        )
        side.means = self.process_group.all_gather(means, bounds)
        draws = self.process_group.all_gather(draws, bounds)
        # A row without ratings took no part in the prior's draw, so it is not over-relaxed.
        reflected = side.vectors - side.means
        reflected *= (np.float32(RELAXATION) * (side.counts > 0))[:, None]
        side.vectors = np.add(draws, reflected, out=draws)

    def _draw_time_biases(self, effect: TimeEffect, errors: Floats, weights: Floats) -> None:
        """Draw the biases and their variance, and bring the ratings' `errors` up to date."""
        old = effect.draw.biases
        weight_sums, error_sums = effect.groups.weighted_sums(errors, weights)
        # In place, since there may be nearly as many bins as ratings.
        means = np.multiply(weight_sums, old, out=effect.means)
        means += error_sums
        precisions = np.add(
            weight_sums, 1 / (self.precision * effect.draw.variance), out=weight_sums
        )
        means /= precisions
        new = self._normal(old.shape, self.precision**-0.5)
        new /= np.sqrt(precisions, out=precisions)
        new += means
        effect.groups.subtract(np.subtract(new, old, out=error_sums), errors)
        squares = np.square(new, out=error_sums).sum()
        variance = (squares + TIME_BIAS_VARIANCE) / self.rng.chisquare(len(new) + 1)
        effect.draw = replace(effect.draw, biases=new, variance=float(variance))

    def _draw_weights(self, side: Side, squares: Floats, weights: Floats) -> float:
        """Draw the side's noise weights, and bring the ratings' `weights` up to date.

        Returns the sum of the squared errors under the new weights.
        """
        old = side.weights
        sums = side.groups.weighted_sums(squares, weights)[1] / old
        shapes = (WEIGHT_PRIOR_DOF + side.counts) / 2
        new = self.rng.gamma(shapes, 2 / (WEIGHT_PRIOR_DOF + self.precision * sums))
        side.weights = new.astype(np.float32)
        side.groups.scale(side.weights / old, weights)
        return float((sums * new).sum())

    def _normal(self, shape: tuple[int, ...], std: float) -> Floats:
        """PyTorch's normal draws are vectorised, and NumPy's are not."""
        return torch.normal(0, std, shape, generator=self.torch_rng).numpy()

    def last_draw(self) -> Draw:
        return Draw(self.users.vectors, self.items.vectors, self.precision)

    def snapshot(self) -> Arrays:
        """All that the next sweep depends on, and that the last has changed."""
        state = {
            "precision": self.precision,
            "rng": rng_state(self.rng),
            "torch_rng": self.torch_rng.get_state().numpy(),
        }
        for name, side in (("users", self.users), ("items", self.items)):
            state[f"{name}.vectors"] = side.vectors
            state[f"{name}.weights"] = side.weights
            state[f"{name}.penalties"] = side.prior.penalties
        for name, effect in self.time_effects.items():
            state[name] = {"biases": effect.draw.biases, "variance": effect.draw.variance}
        return to_arrays(state)

    def restore(self, snapshot: Arrays) -> None:
        self.precision = snapshot["precision"].item()
        set_rng_state(self.rng, snapshot["rng"])
        self.torch_rng.set_state(torch.from_numpy(snapshot["torch_rng"]))
        for name, side in (("users", self.users), ("items", self.items)):
            side.vectors = snapshot[f"{name}.vectors"]
            side.weights = snapshot[f"{name}.weights"]
            side.prior.penalties = snapshot[f"{name}.penalties"]
        for name, effect in self.time_effects.items():
            biases, variance = snapshot[f"{name}.biases"], snapshot[f"{name}.variance"].item()
            effect.draw = replace(effect.draw, biases=biases, variance=variance)
