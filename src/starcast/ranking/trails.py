"""A trail is what a user has met, rated or not, in the order of time.

Trails are `Ratings` whose values are weights, from near 0 for a dislike to 1. An entry with no time
comes first, at −∞.
"""

from dataclasses import replace

import numpy as np

from starcast.data.arrays import Floats
from starcast.data.levels import Levels
from starcast.data.ratings import Ratings

COOLING = 0.6  # a rating z standard deviations below the mean has the weight exp(−COOLING × z²)
LEAST_WEIGHT = 0.02


def trails(ratings: Ratings, events: Ratings | None, levels: Levels) -> Ratings:
    """A pair's rating outranks its events."""
    below = levels.standardise(ratings.values).clip(max=0)
    met = replace(ratings, values=np.exp(-COOLING * below**2), trusted=None)
    if events is not None and len(events):
        if met.times is not None or events.times is not None:
            met, events = timed(met), timed(events)
        met = replace(events, trusted=None).overlaid(met)
    met = replace(met, values=met.values.clip(LEAST_WEIGHT, 1))
    return met if met.times is None else _in_order(met, met.times)


def _in_order(met: Ratings, times: Floats) -> Ratings:
    """Ties are scrambled, or the order of the ids would pass for the order of a sitting."""
    items, values, ordered = (
        np.empty_like(met.items),
        np.empty_like(met.values),
        np.empty_like(times),
    )
    for block in met.blocks():
        users, (moments, ranks) = met.users[block], np.unique(times[block], return_inverse=True)
        scrambled = (met.items[block] + users).astype(np.uint16) * np.uint16(40503)
        order = ((ranks + (users - users[:1]) * np.int64(len(moments))) << 16 | scrambled).argsort()
        for new, old in ((items, met.items), (values, met.values), (ordered, times)):
            new[block] = old[block][order]
    return replace(met, items=items, values=values, times=ordered)


def latest(met: Ratings, until: Floats | None = None) -> Floats:
    """The time of each user's last entry, up to a moment of theirs."""
    times = np.full(met.n_users, -np.inf)
    if met.times is not None:
        counted = slice(None) if until is None else met.times <= until[met.users]
        np.maximum.at(times, met.users[counted], met.times[counted])
    return times


def recency(met: Ratings, moments: Floats, depth: float, patience: float) -> Floats:
    """Weights that fall by e with every `depth` later entries, and slowly with age past `patience`.

    Entries of one time share their weights. Those after the user's moment have none.
    """
    assert met.times is not None
    ages = moments[met.users] - met.times
    opens = np.ones(len(met), bool)
    opens[1:] = (met.users[1:] != met.users[:-1]) | (met.times[1:] != met.times[:-1])
    ties = opens.cumsum() - 1
    sizes = np.bincount(ties)
    ends = met.user_counts.cumsum() - np.bincount(met.users[ages < 0], minlength=met.n_users)
    later = (ends[met.users] - sizes.cumsum()[ties]).clip(min=0)
    shares = np.exp(-later / depth) * (-np.expm1(-sizes / depth) / sizes)[ties]
    return (met.values * shares * (1 + ages.clip(min=0) / patience) ** -0.25 * (ages >= 0)).astype(
        np.float32
    )


def timed(met: Ratings) -> Ratings:
    return met if met.times is not None else replace(met, times=np.full(len(met), -np.inf))
