"""What models share in solving for a user whom they were not trained on."""

from collections.abc import Sequence

import numpy as np

from starcast.data.arrays import Floats, Indices

SHORT_HISTORY = 8  # ratings, at which a model has 63% of the say and `bias` the rest


def growing_trust(lengths: Indices, short: int = SHORT_HISTORY) -> Floats:
    """For a model that has seen few very short histories."""
    return (1 - np.exp(-lengths / short)).astype(np.float32)


def ridge(features: Floats, targets: Floats) -> Floats:
    """Minimise |targets − features @ w|² + |w|², through the smaller of the two Gram matrices."""
    n, width = features.shape
    if n < width:
        return np.linalg.solve(_plus_identity(features @ features.T), targets) @ features
    return np.linalg.solve(_plus_identity(features.T @ features), targets @ features)


def ridge_with_groups(
    features: Floats, targets: Floats, effects: Sequence[tuple[Indices, Floats]]
) -> tuple[Floats, list[Floats]]:
    """`ridge` with an offset for each group as well, in time that is linear in the rows.

    An effect gives each row's group, and the multiple of that group's offset that the row gets.
    Each effect's groups lie within the next one's, as sittings do within days. The first effect is
    integrated out by whitening, and the rest are solved for in turn.

    Returns the features' weights and, for each effect, the offset of each row's group.
    """
    if not effects:
        return ridge(features, targets), []
    (groups, loads), *coarser = effects
    _, places, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order, starts = places.argsort(kind="stable"), sizes.cumsum() - sizes

    def group_sums(values: Floats) -> Floats:
        return np.add.reduceat(values[order], starts)[places]

    # A group's rows have the covariance I + z zᵀ, whose inverse root is I − shrink × z zᵀ.
    precision = 1 + group_sums(loads**2)
    shrink = loads / (precision + np.sqrt(precision))
    columns = np.column_stack([features, targets, *(theirs for _, theirs in coarser)])
    columns -= shrink[:, None] * group_sums(loads[:, None] * columns)
    width = features.shape[1]
    whitened = [(theirs, columns[:, width + 1 + n]) for n, (theirs, _) in enumerate(coarser)]
    weights, offsets = ridge_with_groups(columns[:, :width], columns[:, width], whitened)

    left = targets - features @ weights
    for (_, theirs), offset in zip(coarser, offsets, strict=True):
        left -= theirs * offset
    return weights, [group_sums(loads * left) / precision, *offsets]


def _plus_identity(gram: Floats) -> Floats:
    gram.flat[:: len(gram) + 1] += 1
    return gram
