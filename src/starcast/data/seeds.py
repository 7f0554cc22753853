"""Random numbers. Nothing global is seeded or drawn from."""

import numpy as np


def generator(seed: int, purpose: str) -> np.random.Generator:
    """A stream of its own for each purpose, so that one seed can serve them all."""
    return np.random.Generator(np.random.SFC64(list(f"{seed} {purpose}".encode())))
