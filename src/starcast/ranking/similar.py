"""Items that the same people meet."""

import numpy as np

from starcast.data.arrays import Floats, Indices
from starcast.ranking.ranker import Ranker

COMMON = 10  # entries, at which an item's likeness counts for half


def likeness(ranker: Ranker, items: Indices) -> Floats:
    """These × all items: the cosines of their vectors, marked down for those that few have met.

    An item is not like itself, nor like one that nobody has met: those get −∞.
    """
    directions, totals = ranker.factors.directions, ranker.demand.totals
    scores = directions[items] @ directions.T * (totals / (totals + COMMON))
    scores[:, totals == 0] = scores[totals[items] == 0] = -np.inf
    scores[np.arange(len(items)), items] = -np.inf
    return scores
