"""The prior of the users' or the items' vectors: a regression on side features, as in Macau.

A row is a user or an item, and the columns are the other side.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch.linalg import cholesky, solve_triangular

from starcast.data.arrays import Floats, Indices, Mask
from starcast.data.ratings import Attributes, Ratings
from starcast.data.workers import SINGLE_PROCESS, ProcessGroup
from starcast.kernels.linalg import gram, randomised_svd
from starcast.kernels.segments import take
from starcast.models.bayes.model import N_ACTIVITY, activity

type Sparse = scipy.sparse.csr_array | scipy.sparse.csc_array

PSEUDO_COUNT = 5  # interactions, added to each column's before it is weighted by their number
IMPUTATION_L2 = 5
WISHART_SCALE = 1.5  # what the covariance's prior adds to each coordinate's sum of squares
PENALTY_RATE = 0.01  # of the penalties' gamma prior


def implicit_feedback(ratings: Ratings) -> scipy.sparse.csr_array:
    """Users × items: 1 for a rating, and its strength for an event."""
    rated = ratings.matrix(np.ones_like(ratings.values))
    events = ratings.features.events
    if events is None:
        return rated
    return rated + scipy.sparse.csr_array(
        (events.values, (events.users, events.items)), rated.shape
    )


@dataclass(frozen=True)
class PriorFeatures:
    """A row's implicit feedback is weighted, scaled to length 1 and projected on `basis`."""

    values: Tensor  # rows × features: `activity`, the projection, and then attributes
    groups: Indices  # the features of a group share a penalty
    column_weights: Floats  # higher for rarer columns
    basis: Tensor  # the leading singular vectors
    rows: ProcessGroup = SINGLE_PROCESS  # the workers among which the rows are sharded

    @classmethod
    def of(
        cls,
        feedback: Sparse,
        attributes: Attributes | None,
        size: int,
        rng: np.random.Generator,
        rows: ProcessGroup = SINGLE_PROCESS,
        columns: ProcessGroup = SINGLE_PROCESS,
    ) -> Self:
        """Either the `rows` or the `columns` may be sharded: they are the users."""
        counts = columns.sum(_row_sums(feedback, np.ones_like(feedback.data)))
        column_weights = (rows.sum(feedback.sum(0)) + PSEUDO_COUNT) ** -0.25
        weighted = _unit_rows(feedback, column_weights, columns) if size else feedback
        size = min(size, rows.sum(feedback.shape[0]), columns.sum(feedback.shape[1]))
        basis, projection = randomised_svd(weighted, size, rng, rows, columns)

        # The constant, the count, each octave of singular vectors and each attribute are a group.
        octaves = np.log2(np.arange(basis.shape[1]) / 4 + 1).astype(int)
        groups = np.append([0, 1, 1], 2 + octaves)
        described = np.zeros((len(counts), 0), np.float32)
        if attributes is not None:
            described = attributes.values
            groups = np.append(groups, 3 + octaves.max(initial=0) + attributes.groups)

        values = np.hstack([activity(counts.astype(int)), projection.numpy(), described])
        if rows.any(not counts.all()):
            _impute(values[:, : N_ACTIVITY + basis.shape[1]], described, counts > 0, rows)
        return cls(torch.from_numpy(values), groups, column_weights, basis, rows)


def _unit_rows(matrix: Sparse, column_weights: Floats, columns: ProcessGroup) -> Sparse:
    def for_each_entry(values: Floats, of_rows: bool) -> Floats:
        is_outer = of_rows == (matrix.format == "csr")
        return values.repeat(np.diff(matrix.indptr)) if is_outer else take(matrix.indices, values)

    data = for_each_entry(column_weights, of_rows=False)
    data *= matrix.data
    data /= for_each_entry(np.sqrt(columns.sum(_row_sums(matrix, data**2))), of_rows=True)
    return _with_data(matrix, data)


def _row_sums(pattern: Sparse, data: Floats) -> Floats:
    return _with_data(pattern, data) @ np.ones(pattern.shape[1], np.float32)


def _with_data(pattern: Sparse, data: Floats) -> Sparse:
    return type(pattern)((data, pattern.indices, pattern.indptr), pattern.shape)


def _impute(features: Floats, attributes: Floats, has_feedback: Mask, rows: ProcessGroup) -> None:
    """Fill in the cold-start rows' feedback features, by a ridge regression on the attributes.

    Feedback says much of what attributes do, so the attributes' own loadings are not enough.
    """
    n_known = rows.sum(int(has_feedback.sum()))
    mean = rows.sum(features.sum(0, where=has_feedback[:, None])) / n_known
    inputs = torch.from_numpy(attributes * has_feedback[:, None])
    moments = inputs.T @ torch.from_numpy(features) - inputs.sum(0).outer(torch.from_numpy(mean))
    penalty = IMPUTATION_L2 * torch.eye(inputs.shape[1])
    slopes = torch.linalg.solve(
        rows.all_reduce(inputs.T @ inputs) + penalty, rows.all_reduce(moments)
    )
    features[~has_feedback] = mean + (torch.from_numpy(attributes[~has_feedback]) @ slopes).numpy()


class Prior:
    """vector ~ N(features @ loadings, covariance), loadings[f] ~ N(0, covariance / penalty[f])

    The covariance has an inverse Wishart prior, and each group's penalty a gamma one. Rows without
    ratings are left out of these draws, where they would only echo the last one.
    """

    def __init__(self, features: PriorFeatures, rated: Mask, rng: np.random.Generator) -> None:
        self.features = features
        self.rated = torch.from_numpy(rated)
        self.rng = rng
        self.penalties = np.ones(features.groups.max() + 1)
        self.n_rated = features.rows.sum(int(rated.sum()))
        own = gram(features.values) - gram(features.values[~self.rated])
        self.gram = features.rows.all_reduce(own)

    def draw(self, vectors: Floats) -> None:
        """Draw the covariance with the loadings integrated out, the loadings, and the penalties."""
        rng, groups, summed = self.rng, self.features.groups, self.features.rows.all_reduce
        size = vectors.shape[1]
        targets = torch.from_numpy(vectors) * self.rated[:, None]
        gram_root = cholesky(self.gram + torch.from_numpy(self.penalties[groups]).diag())
        moments = summed((targets.T @ self.features.values).double()).T
        whitened = solve_triangular(gram_root, moments, upper=False)
        residual_squares = summed((targets.T @ targets).double()) - whitened.T @ whitened
        scale_root = cholesky(residual_squares + WISHART_SCALE * torch.eye(size))

        # Bartlett's decomposition of a Wishart draw.
        bartlett = np.tril(rng.standard_normal((size, size)), -1)
        bartlett += np.diag(rng.chisquare(self.n_rated + size - np.arange(size)) ** 0.5)
        precision_root = solve_triangular(scale_root.T, torch.from_numpy(bartlett), upper=True)
        covariance_root = precision_root.inverse()
        self.precision = precision_root @ precision_root.T
        self.covariance = covariance_root.T @ covariance_root

        noise = torch.from_numpy(rng.standard_normal(whitened.shape)) @ covariance_root
        self.loadings = solve_triangular(gram_root.T, whitened + noise, upper=True)

        squares = np.bincount(groups, (self.loadings @ precision_root).square().sum(1).numpy())
        self.penalties = rng.gamma(1 + size * np.bincount(groups) / 2, 2 / (PENALTY_RATE + squares))

    def natural_parameters(self) -> tuple[Floats, Floats]:
        """The precision, and each row's prior mean times it."""
        weighted_means = self.features.values @ (self.loadings @ self.precision).float()
        return self.precision.float().numpy(), weighted_means.numpy()
