"""Top-N selection. Scores are users × items, and −∞ excludes an item."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from starcast.data.arrays import Floats, Indices

SHORTLIST = 80  # candidates of each user that reach the rating model
DIVERSITY_PENALTY = 5.0  # on a log score, at full variety, for a cosine of 1 with a listed item


def pool_size(usual: int, n: int) -> int:
    """How many items a stage keeps for a list of `n`: `usual`, and more in step past 20."""
    return max(usual * max(n, 20) // 20, n)


def highest(scores: Floats, n: int) -> tuple[Indices, Floats]:
    """The places of each row's `n` highest scores, ascending, and those scores."""
    n = min(n, scores.shape[1])
    places = np.sort(np.argpartition(scores, -n, axis=1)[:, -n:], axis=1)
    return places, along(scores, places)


def ordered(scores: Floats, n: int) -> Indices:
    """The places of each row's `n` highest scores, the highest first."""
    places, best = highest(scores, n)
    return along(places, (-best).argsort(axis=1, kind="stable"))


def diversified(scores: Floats, unit_vectors: Floats, n: int, variety: float) -> Indices:
    """Like `ordered`, by maximal marginal relevance (Carbonell and Goldstein, 1998).

    Each pick lowers the scores of the items like it. There is a vector for each cell of `scores`.
    """
    rows = np.arange(len(scores))
    scores = scores.clip(min=-1e30)  # an excluded item still comes before one that is picked
    picks = np.empty((len(rows), min(n, scores.shape[1])), int)
    max_similarity = np.zeros_like(scores)
    for pick in picks.T:
        pick[:] = (scores - DIVERSITY_PENALTY * variety * max_similarity).argmax(1)
        scores[rows, pick] = -np.inf
        similarity = np.vecdot(unit_vectors, unit_vectors[rows, pick, None])
        max_similarity = np.maximum(max_similarity, similarity)
    return picks


def along(values: NDArray[Any], places: Indices) -> NDArray[Any]:
    """Each row's values at that row's places."""
    return values[np.arange(len(values))[:, None], places]
