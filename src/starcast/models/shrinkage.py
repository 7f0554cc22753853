"""Linear corrections of errors, kept only as far as luck does not explain them."""

import numpy as np

from starcast.data.arrays import Floats, Indices

LUCK = 2.0  # times the mean gain of a fit to noise
PENALTY = 1.0


def correction(features: Floats, errors: Floats, users: Indices) -> Floats:
    """Least squares on features × ratings, shrunk by the share of its gain that may be luck.

    One user's errors go together, so luck is judged from the users' sums.
    """
    sums = np.array([np.bincount(users, feature * errors) for feature in features])
    fits = np.linalg.solve(features @ features.T + PENALTY * np.eye(len(features)), sums)
    gain, luck = fits.sum(1) @ sums.sum(1), LUCK * np.vdot(fits, sums)
    return fits.sum(1) * (1 - luck / gain) if gain > luck else np.zeros(len(features))
