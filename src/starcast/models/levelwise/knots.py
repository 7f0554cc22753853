"""How rating levels map to the channels of a column's weights. Each map is channels × levels.

Weights stand at a few knots along the scale, and a level between two knots takes from both, so
memory does not follow the number of levels. With a knot at every level, this is the papers' layout.
"""

import numpy as np

from starcast.data.arrays import Floats
from starcast.data.levels import Levels

TREND_SIZE = 0.55  # the standard deviation, over the ratings, of the steps' common direction


def one_hot(levels: Levels, knots: int) -> Floats:
    """Each knot has weights of its own."""
    places = np.linspace(0, len(levels) - 1, min(knots, len(levels)))
    at = np.interp(places, np.arange(len(levels)), levels.values)
    return np.array([np.interp(levels.values, at, knot) for knot in np.eye(len(at))], np.float32)


def steps(levels: Levels, knots: int) -> Floats:
    """A level shares the weights of every step from knot to knot below it.

    Steps are centred and scaled by the levels' shares, so that every scale trains alike.
    """
    climbed = one_hot(levels, knots)[::-1].cumsum(0)[::-1][1:]
    if not len(climbed):
        return np.zeros((1, 1), np.float32)
    climbed -= (climbed @ levels.shares)[:, None]
    trend = np.sqrt(levels.shares @ climbed.sum(0) ** 2 / len(climbed))
    return (climbed * (TREND_SIZE / trend)).astype(np.float32)
