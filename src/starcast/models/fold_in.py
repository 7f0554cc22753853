"""What models share for fold-in: solving for a user whom they were not trained on."""

from collections.abc import Sequence

import numpy as np

from starcast.data.arrays import Floats, Indices

SHORT_HISTORY = 8  # ratings, at which a fold-in has 63% of the weight and the biases the rest


def history_weight(counts: Indices, short: int = SHORT_HISTORY) -> Floats:
    """A weight that grows from 0 to 1 with a history's length: models see few very short ones."""
    return (1 - np.exp(-counts / short)).astype(np.float32)


def ridge(features: Floats, targets: Floats) -> Floats:
    """Minimise |targets − features @ w|² + |w|², through the smaller of the two Gram matrices."""
    n, width = features.shape
    if n < width:
        return np.linalg.solve(_plus_identity(features @ features.T), targets) @ features
    return np.linalg.solve(_plus_identity(features.T @ features), targets @ features)


def ridge_with_groups(
    features: Floats, targets: Floats, effects: Sequence[tuple[Indices, Floats]]
) -> tuple[Floats, list[Floats]]:
    """`ridge` with nested random effects, in time that is linear in the rows.

    An effect gives each row's group, and its loading: the multiple of the group's bias that it
    gets. Each effect's groups lie within the next one's, as hours do within days. The first effect
    is integrated out by whitening, and the rest are solved for in turn.

    Returns the features' weights and, for each effect, the bias of each row's group.
    """
    if not effects:
        return ridge(features, targets), []
    (groups, loadings), *coarser = effects
    _, places, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = places.argsort(kind="stable")
    starts = sizes.cumsum() - sizes

    def group_sums(values: Floats) -> Floats:
        return np.add.reduceat(values[order], starts)[places]

    # A group's rows have the covariance I + z zᵀ, whose inverse root is I − shrink × z zᵀ.
    precision = 1 + group_sums(loadings**2)
    shrink = loadings / (precision + np.sqrt(precision))
    columns = np.column_stack([features, targets, *(outer for _, outer in coarser)])
    columns -= shrink[:, None] * group_sums(loadings[:, None] * columns)
    width = features.shape[1]
    whitened = [(outer, columns[:, width + 1 + n]) for n, (outer, _) in enumerate(coarser)]
    weights, biases = ridge_with_groups(columns[:, :width], columns[:, width], whitened)

    residuals = targets - features @ weights
    for (_, outer), bias in zip(coarser, biases, strict=True):
        residuals -= outer * bias
    return weights, [group_sums(loadings * residuals) / precision, *biases]


def _plus_identity(gram: Floats) -> Floats:
    gram.flat[:: len(gram) + 1] += 1
    return gram
