"""Random numbers. Nothing global is seeded or drawn from."""

import numpy as np
from numpy.typing import NDArray


def seeded_rng(seed: int, purpose: str) -> np.random.Generator:
    """A stream of its own for each purpose, so that one seed can serve them all."""
    return np.random.Generator(np.random.SFC64(list(f"{seed} {purpose}".encode())))


def rng_state(rng: np.random.Generator) -> NDArray[np.uint64]:
    """Where one of these streams stands."""
    state = rng.bit_generator.state
    return np.array([*state["state"]["state"], state["has_uint32"], state["uinteger"]], np.uint64)


def set_rng_state(rng: np.random.Generator, position: NDArray[np.uint64]) -> None:
    spare = {"has_uint32": int(position[4]), "uinteger": int(position[5])}
    rng.bit_generator.state = {**rng.bit_generator.state, "state": {"state": position[:4]}, **spare}
