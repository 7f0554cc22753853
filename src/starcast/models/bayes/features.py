"""What the prior knows of a user or an item: whom or what they met, how often, and attributes."""

from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from starcast.data.arrays import Floats, Indices, Mask
from starcast.data.ratings import Attributes, Ratings
from starcast.kernels.svd import principal
from starcast.models.bayes.predictor import activity

Met: TypeAlias = scipy.sparse.csr_array | scipy.sparse.csc_array

COMMON = 5  # encounters, added to each column's in working out how telling it is


def encounters(ratings: Ratings) -> scipy.sparse.csr_array:
    """Users × items: 1 for a rating, and its strength for an event."""
    shape, events = (ratings.n_users, ratings.n_items), ratings.features.events
    met = ratings.matrix(np.ones_like(ratings.values))
    if events is None:
        return met
    return met + scipy.sparse.csr_array((events.values, (events.users, events.items)), shape)


@dataclass(frozen=True)
class Features:
    """A row's encounters are weighted by `rarity`, scaled to length 1 and projected on `basis`."""

    values: Tensor  # rows × features: `activity`, the projection, and then attributes
    groups: Indices  # the features of a group share a prior variance for their loadings
    rarity: Floats
    basis: Tensor

    @classmethod
    def of(
        cls,
        met: Met,
        attributes: Attributes | None,
        size: int,
        rng: np.random.Generator,
    ) -> Self:
        rarity, counts = (met.sum(0) + COMMON) ** -0.25, _row_sums(met, np.ones_like(met.data))
        weighted = _weighted(met, rarity) if size else met
        basis, projection = principal(weighted, min(size, *met.shape), rng)
        octaves = np.log2(np.arange(basis.shape[1]) / 4 + 1).astype(int)
        groups = [np.array([0, 1, 1]), 2 + octaves]
        known = np.zeros((len(counts), 0), np.float32)
        if attributes is not None:
            known = attributes.values
            groups.append(3 + octaves.max(initial=0) + attributes.groups)
        values, own = (
            np.hstack([activity(counts.astype(int)), projection.numpy(), known]),
            3 + basis.shape[1],
        )
        if not counts.all():
            values[counts == 0, :own] = _imputed(values[:, :own], known, counts > 0)
        return cls(torch.from_numpy(values), np.concatenate(groups), rarity, basis)


def _weighted(met: Met, rarity: Floats) -> Met:
    entries = met.tocoo(copy=False)
    data = entries.data * rarity[entries.col]
    data /= np.sqrt(_row_sums(met, data**2))[entries.row]
    return _holding(met, data)


def _row_sums(met: Met, data: Floats) -> Floats:
    return _holding(met, data) @ np.ones(met.shape[1], np.float32)


def _holding(met: Met, data: Floats) -> Met:
    return type(met)((data, met.indices, met.indptr), met.shape)


def _imputed(values: Floats, attributes: Floats, present: Mask) -> Floats:
    """For rows that met nothing, the values that their attributes suggest.

    Encounters say much of what attributes do, so the attributes' own loadings are not enough.
    """
    mean, given = (
        values.mean(0, where=present[:, None]),
        torch.from_numpy(attributes * present[:, None]),
    )
    gram = given.T @ given + COMMON * torch.eye(given.shape[1])
    slopes = torch.linalg.solve(
        gram, given.T @ torch.from_numpy(values) - given.sum(0).outer(torch.from_numpy(mean))
    )
    return mean + (torch.from_numpy(attributes[~present]) @ slopes).numpy()
