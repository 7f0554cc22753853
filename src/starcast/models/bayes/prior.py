"""The prior of one side's vectors, and the draws of its parameters."""

import numpy as np
import torch
from torch.linalg import cholesky, solve_triangular

from starcast.data.arrays import Floats, Mask
from starcast.kernels.svd import gram
from starcast.models.bayes.features import Features

SCATTER = 1.5  # what the prior adds to each coordinate's sum of squares
PENALTY_RATE = 0.01


class Prior:
    """vector ~ N(features @ loadings, covariance), loadings[f] ~ N(0, covariance / penalty[f])

    The covariance has an inverse Wishart prior, and each group's penalty a gamma one. Rows without
    ratings are left out of these draws, where they would only echo the last one.
    """

    def __init__(self, features: Features, rated: Mask, rng: np.random.Generator) -> None:
        self.features, self.rated, self.rng = features, torch.from_numpy(rated), rng
        self.penalties = np.ones(features.groups.max() + 1)
        self.gram = gram(features.values) - gram(features.values[~self.rated])

    def draw(self, vectors: Floats) -> None:
        """The covariance with the loadings integrated out, the loadings, and their penalties."""
        rng, groups, size = self.rng, self.features.groups, vectors.shape[1]
        own = torch.from_numpy(vectors) * self.rated[:, None]
        root = cholesky(self.gram + torch.from_numpy(self.penalties[groups]).diag())
        fitted = solve_triangular(root, (own.T @ self.features.values).T.double(), upper=False)
        scatter = (own.T @ own).double() - fitted.T @ fitted + SCATTER * torch.eye(size)

        # Bartlett's decomposition: the precision is half @ half.T.
        bartlett = np.tril(rng.standard_normal((size, size)), -1)
        bartlett += np.diag(rng.chisquare(int(self.rated.sum()) + size - np.arange(size)) ** 0.5)
        half = solve_triangular(cholesky(scatter).T, torch.from_numpy(bartlett), upper=True)
        self.root, self.precision = half.inverse(), half @ half.T  # the covariance is root.T @ root
        noise = torch.from_numpy(rng.standard_normal(fitted.shape)) @ self.root
        self.loadings = solve_triangular(root.T, fitted + noise, upper=True)

        squares = np.bincount(groups, (self.loadings @ half).square().sum(1).numpy())
        self.penalties = rng.gamma(1 + size * np.bincount(groups) / 2, 2 / (PENALTY_RATE + squares))

    def arguments(self) -> tuple[Floats, Floats]:
        """The precision, and each row's prior mean times it."""
        pulls = self.features.values @ (self.loadings @ self.precision).float()
        return self.precision.float().numpy(), pulls.numpy()
