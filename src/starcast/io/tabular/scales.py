"""Where no scale is stated, the signs that some values are no ratings."""

import numpy as np
import polars as pl

from starcast.errors import StarcastError
from starcast.io.tabular.table import Table

LIKELY_HIGHEST = 1000
ENOUGH = 30  # ratings, to tell what is usual
RARE = 0.02


def check_scale(table: Table, values: pl.Series) -> None:
    levels, counts = np.unique(values.to_numpy(), return_counts=True)
    if table.file and not table.header and "rating" not in table.given.columns:
        complaint = "looks like an id or a time. If it is a rating, state the --scale"
        if not table.is_matrix and np.abs(levels).max() > LIKELY_HIGHEST:
            table.refuse(values.abs() > LIKELY_HIGHEST, "rating", complaint)
    if len(values) < ENOUGH or len(levels) < 3:
        return
    if (usual := _usual(levels, counts)) != (levels[0], levels[-1]):
        complaint = (
            f"is far from the others, which run from {usual[0]:g} to {usual[1]:g}. Correct it, "
            "give it as --missing if it means 'not rated', "
            f"{'--drop its column, ' * table.is_matrix}or state the --scale"
        )
        table.refuse(~values.is_between(*usual), "rating", complaint)
    if (
        levels[0] == 0
        and counts.argmax() == 0
        and counts[1] < min(counts[0] / 10, counts[2:].max() / 2)
    ):
        raise StarcastError(
            f"{table.name}: {counts[0] / counts.sum():.0%} of the ratings are 0, and few are "
            f"{levels[1]:g}. If 0 means 'not rated', give --missing 0; if it is a rating, give "
            f"--scale 0,{levels[-1]:g}."
        )


def _usual(levels: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """The range within any gap that is wider than the span of the ratings on its near side.

    A common value beyond a gap needs one twice as wide, since it may well be a true level.
    """
    below, gaps = counts.cumsum() / counts.sum(), np.diff(levels)
    first, last = below.searchsorted([RARE / 4, 1 - RARE / 4])
    places, beyond = np.arange(len(gaps)), np.minimum(below, 1 - below)[:-1]
    # A marker may well be commoner than all the ratings together.
    is_above = np.where(beyond < RARE, below[:-1] > 0.5, places >= len(gaps) / 2)
    spans = np.where(is_above, levels[:-1] - levels[first], levels[last] - levels[1:])
    enough_levels = np.where(is_above, places, len(gaps) - 1 - places) >= np.where(
        beyond < RARE, 1, 3
    )
    apart = enough_levels & (spans > 0) & (gaps > spans * np.where(beyond < RARE, 1, 2))
    low = levels[1:][apart & ~is_above].max(initial=levels[0])
    return low, levels[:-1][apart & is_above].min(initial=levels[-1])
