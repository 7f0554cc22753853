"""What models share in solving for a user whom they were not trained on."""

from collections.abc import Iterator
from itertools import pairwise, starmap

import numpy as np

from starcast.data.ratings import Floats, Indices, Ratings

SHORT_HISTORY = 8  # ratings, at which a model has 63% of the say and `bias` the rest


def growing_trust(lengths: Indices, short: int = SHORT_HISTORY) -> Floats:
    """For a model that has seen few very short histories."""
    return (1 - np.exp(-lengths / short)).astype(np.float32)


def each_user(histories: Ratings) -> Iterator[tuple[int, slice]]:
    """Each user's number and entries."""
    return enumerate(starmap(slice, pairwise([0, *histories.user_counts.cumsum()])))


def ridge(features: Floats, targets: Floats) -> Floats:
    """Minimise |targets − features @ w|² + |w|², through the smaller of the two Gram matrices."""
    n, width = features.shape
    if n < width:
        return np.linalg.solve(_plus_identity(features @ features.T), targets) @ features
    return np.linalg.solve(_plus_identity(features.T @ features), targets @ features)


def _plus_identity(gram: Floats) -> Floats:
    gram.flat[:: len(gram) + 1] += 1
    return gram
