"""The blocked Gibbs sampler: one sweep draws every unknown, given the others.

A rating's noise has the precision `precision × users.weights[user] × items.weights[item]`. Most of
the work is in solving for the vectors. That runs on the device.

Each worker draws all that belongs to its own users. For the items, the workers sum their sufficient
statistics, and each solves a share. All else is drawn alike by each, from a shared random stream.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import torch

from starcast.data.arrays import Arrays, Floats, Indices, slices, to_arrays
from starcast.data.layouts import ROWS, Layouts
from starcast.data.levels import Levels
from starcast.data.random import rng_state, set_rng_state
from starcast.data.ratings import Ratings
from starcast.data.workers import SINGLE_PROCESS, ProcessGroup
from starcast.kernels.segments import Segments, counting_sort, take
from starcast.kernels.solve import pytorch_rows, rows
from starcast.models.bayes.model import Bayes, Draw, regressors
from starcast.models.bayes.priors import Prior, PriorFeatures, implicit_feedback
from starcast.models.time_bias import TIME_BIAS_VARIANCE, TimeBias

# Adler's over-relaxation: a draw lands across the mean from the last. That leaves the posterior as
# it is, and takes about half the sweeps to explore it.
RELAXATION = -0.8
WEIGHT_PRIOR_DOF = 20  # a noise weight's prior counts as this many ratings
PRIOR_BURN_IN = 3  # draws in which a new prior's penalties find their level
STATISTICS_CHUNK = 2**21  # floats, of which the items' statistics take about half


class Side:
    """The chain's state for the users or the items."""

    def __init__(
        self,
        ids: Indices,
        counts: Indices,
        other_ids: Indices,
        prior: Prior,
        vectors: Floats,
        group: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        self.groups = Segments.of(ids, len(counts))
        self.group = group  # the workers that each have some of a row's ratings
        self.starts = np.append(0, counts.cumsum())
        self.counts = group.sum(counts)
        self.other_ids = other_ids  # of each rating, in this side's order of the ratings
        self.prior = prior
        self.vectors = vectors
        self.means = vectors  # given all else: averaging these is less noisy than the draws
        self.weights = np.ones(len(counts), np.float32)
        for _ in range(PRIOR_BURN_IN):
            prior.draw(vectors)

    def rows(self, targets: Floats) -> rows.Rows:
        return rows.Rows(self.starts, self.other_ids, targets)


@dataclass
class TimeEffect:
    """The chain's state for one span's biases."""

    draw: TimeBias
    groups: Segments
    means: Floats


class Solver(NamedTuple):
    draw: Callable[..., tuple[Floats, Floats]]
    statistics: Callable[..., Floats]


def solver_for(device: torch.device) -> Solver:
    if device.type == "cpu":
        return Solver(rows.draw, rows.statistics)
    return Solver(partial(pytorch_rows.draw, device), partial(pytorch_rows.statistics, device))


class Streams(NamedTuple):
    """Random numbers. PyTorch's normal draws are vectorised, and NumPy's are not."""

    rng: np.random.Generator
    torch_rng: torch.Generator

    @classmethod
    def of(cls, rng: np.random.Generator) -> Self:
        return cls(rng, torch.Generator().manual_seed(int(rng.integers(2**63))))

    def normal(self, shape: tuple[int, ...], std: float) -> Floats:
        return torch.normal(0, std, shape, generator=self.torch_rng).numpy()


class Chain:
    def __init__(
        self,
        model: Bayes,
        ratings: Ratings,
        levels: Levels,
        start: tuple[Draw, dict[str, TimeBias]],
        rng: np.random.Generator,
        device: torch.device,
    ) -> None:
        assert model.components is not None
        draw, time_biases = start
        self.precision = draw.precision
        self.ratings, self.n_ratings = ratings, ratings.total_size()
        self.group = group = ratings.group
        self.solver = solver_for(device)
        self.shared = self.own = Streams.of(rng)

        feedback, attributes, size = implicit_feedback(ratings), ratings.features, model.components
        user_features = PriorFeatures.of(feedback, attributes.users, size, rng, rows=group)
        item_features = PriorFeatures.of(feedback.T, attributes.items, size, rng, columns=group)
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
        prior = Prior(item_features, ratings.total_item_counts() > 0, rng)
        self.items = Side(ratings.items, ratings.item_counts, raters, prior, draw.items, group)

    def sweep(self) -> None:
        users, items = self.users, self.items
        if self.group.size > 1:
            self.own = Streams.of(self.group.worker_rng(self.shared.rng))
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
        self._draw_weights(users, squares, weights, self.own.rng)
        weighted_sum = self._draw_weights(items, squares, weights, self.shared.rng)
        self.precision = float(
            self.shared.rng.gamma(1 + self.n_ratings / 2, 2 / (1 + weighted_sum))
        )

    def _draw_vectors(self, side: Side, other: Side, targets: Floats) -> None:
        """Draw one side's prior and then its vectors."""
        side.prior.draw(side.vectors)
        precision, weighted_means = side.prior.natural_parameters()
        noise = self.own.normal(side.vectors.shape, (1 - RELAXATION**2) ** 0.5)
        weights = side.weights * np.float32(self.precision), other.weights
        fixed = regressors(other.vectors), other.vectors[:, -1]
        solve = self.solver.draw if side.group.size == 1 else self._draw_from_shards
        side.means, draws = solve(
            side.rows(targets), *fixed, weights, precision, weighted_means, noise
        )
        # A row without ratings took no part in the prior's draw, so it is not over-relaxed.
        reflected = side.vectors - side.means
        reflected *= (np.float32(RELAXATION) * (side.counts > 0))[:, None]
        side.vectors = np.add(draws, reflected, out=draws)

    def _draw_from_shards(
        self,
        given: rows.Rows,
        fixed: Floats,
        shifts: Floats,
        weights: tuple[Floats, Floats],
        precision: Floats,
        information: Floats,
        noise: Floats,
    ) -> tuple[Floats, Floats]:
        """`rows.draw`, where each worker has some of each row's ratings."""
        row_weights, column_weights = weights
        solved = np.zeros((2, *noise.shape), np.float32)
        for chunk in slices(len(noise), STATISTICS_CHUNK // precision.size + 1):
            own = self.solver.statistics(given.subset(chunk), fixed, shifts, column_weights)
            summed = self.group.all_to_all(torch.from_numpy(own)).sum(0).numpy()
            mine = np.arange(len(noise))[chunk][self.group.share(len(own))]
            no_ratings = rows.Rows(np.zeros(len(mine) + 1, int), given.columns, given.targets)
            solved[:, mine] = self.solver.draw(
                no_ratings,
                fixed[:1],
                shifts[:1],
                (row_weights[mine], column_weights[:1]),
                precision,
                information[mine],
                noise[mine],
                summed,
            )
        means, draws = self.group.sum(solved)
        return means, draws

    def _draw_time_biases(self, effect: TimeEffect, errors: Floats, weights: Floats) -> None:
        """Draw the biases and their variance, and bring the ratings' `errors` up to date."""
        old = effect.draw.biases
        weight_sums, error_sums = effect.groups.weighted_sums(errors, weights)
        of_bins, streams = self.group, self.own
        if not effect.draw.span.of_users:
            weight_sums, error_sums = self.group.sum(weight_sums), self.group.sum(error_sums)
            of_bins, streams = SINGLE_PROCESS, self.shared
        # In place, since there may be nearly as many bins as ratings.
        means = np.multiply(weight_sums, old, out=effect.means)
        means += error_sums
        precisions = np.add(
            weight_sums, 1 / (self.precision * effect.draw.variance), out=weight_sums
        )
        means /= precisions
        new = streams.normal(old.shape, self.precision**-0.5)
        new /= np.sqrt(precisions, out=precisions)
        new += means
        effect.groups.subtract(np.subtract(new, old, out=error_sums), errors)
        squares, n_bins = of_bins.sum(np.square(new, out=error_sums).sum()), of_bins.sum(len(new))
        variance = (squares + TIME_BIAS_VARIANCE) / self.shared.rng.chisquare(n_bins + 1)
        effect.draw = replace(effect.draw, biases=new, variance=float(variance))

    def _draw_weights(
        self, side: Side, squares: Floats, weights: Floats, rng: np.random.Generator
    ) -> float:
        """Draw the side's noise weights, and bring the ratings' `weights` up to date.

        Returns the sum of the squared errors under the new weights.
        """
        old = side.weights
        sums = side.group.sum(side.groups.weighted_sums(squares, weights)[1]) / old
        shapes = (WEIGHT_PRIOR_DOF + side.counts) / 2
        new = rng.gamma(shapes, 2 / (WEIGHT_PRIOR_DOF + self.precision * sums))
        side.weights = new.astype(np.float32)
        side.groups.scale(side.weights / old, weights)
        return float((sums * new).sum())

    def last_draw(self) -> Draw:
        return Draw(self.users.vectors, self.items.vectors, self.precision)

    def snapshot(self) -> Arrays:
        """All that the next sweep depends on, and that the last has changed."""
        state = {
            "precision": self.precision,
            "rng": rng_state(self.shared.rng),
            "torch_rng": self.shared.torch_rng.get_state().numpy(),
        }
        for name, side in (("users", self.users), ("items", self.items)):
            state[f"{name}.vectors"] = side.vectors
            state[f"{name}.weights"] = side.weights
            state[f"{name}.penalties"] = side.prior.penalties
        for name, effect in self.time_effects.items():
            state[name] = {"biases": effect.draw.biases, "variance": effect.draw.variance}
        return to_arrays(state)

    def time_layouts(self) -> Layouts:
        """Of an array with a number for each bin, for the spans that are the users'."""
        layouts = {
            name: x.draw.layout(self.ratings.n_users) for name, x in self.time_effects.items()
        }
        return {name: layout for name, layout in layouts.items() if layout}

    def layouts(self) -> Layouts:
        """Of the snapshot."""
        return {"users.vectors": ROWS, "users.weights": ROWS} | self.time_layouts()

    def restore(self, snapshot: Arrays) -> None:
        self.precision = snapshot["precision"].item()
        set_rng_state(self.shared.rng, snapshot["rng"])
        self.shared.torch_rng.set_state(torch.from_numpy(snapshot["torch_rng"]))
        for name, side in (("users", self.users), ("items", self.items)):
            side.vectors = snapshot[f"{name}.vectors"]
            side.weights = snapshot[f"{name}.weights"]
            side.prior.penalties = snapshot[f"{name}.penalties"]
        for name, effect in self.time_effects.items():
            biases, variance = snapshot[f"{name}.biases"], snapshot[f"{name}.variance"].item()
            effect.draw = replace(effect.draw, biases=biases, variance=variance)
