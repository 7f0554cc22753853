"""Each step splits every row, in a random order, into ratings to show and ones to predict."""

import numpy as np
from numpy.typing import NDArray

from starcast.data.arrays import Floats, Indices, Mask
from starcast.kernels.jit import compiled
from starcast.training.batches import Batch


def draw(batch: Batch, shares: tuple[float, ...], rng: np.random.Generator) -> tuple[Mask, Floats]:
    """The cells that are shown, and each row's scaling of the cost of the others.

    Of a row's D ratings, ⌊share × D⌋ = d are shown, for a share drawn evenly between the two. From
    0 to 1, d is uniform on 0..D − 1. The scaling D / (D − d) makes the rest stand for the row.
    """
    lengths, (least, most) = batch.lengths, shares
    shown = (rng.uniform(least, most, len(lengths)) * lengths).astype(np.int64)
    scaling = lengths / np.maximum(lengths - shown, 1)
    draws = rng.bit_generator.random_raw(len(batch.cells) // 2 + 1).view(np.uint32)
    return _choose(batch.cells.rows, lengths.copy(), shown, draws), scaling


@compiled
def _choose(rows: Indices, left: Indices, wanted: Indices, draws: NDArray[np.uint32]) -> Mask:
    """Selection sampling: just so many of each row's cells, with every choice equally likely."""
    chosen = np.empty(len(rows), np.bool_)
    for cell in range(len(rows)):
        row = np.uint32(rows[cell])
        chosen[cell] = take = draws[cell] * left[row] >> 32 < wanted[row]
        wanted[row] -= take
        left[row] -= 1
    return chosen
