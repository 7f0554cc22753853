"""Where no scale is stated: refusing values that are probably not ratings."""

import numpy as np
import polars as pl

from starcast.data.ratings import summed_counts
from starcast.errors import StarcastError, option
from starcast.io.tabular.table import Table

MAX_LIKELY_RATING = 1000
MIN_RATINGS_TO_CHECK = 30  # with fewer, no value is unusual
RARE = 0.02  # a share of the ratings


def check_scale(table: Table, ratings: pl.Series) -> None:
    """Where no scale is stated, refuse values that are probably not ratings."""
    levels, counts = np.unique(ratings.to_numpy(), return_counts=True)
    levels, counts = summed_counts(levels, counts, table.group)
    by_position = not (table.header or table.is_matrix or "rating" in table.given.columns)
    if table.file and by_position and np.abs(levels).max() > MAX_LIKELY_RATING:
        complaint = (
            f"looks like an id, a count or a time. If it is a rating, give {option('scale')}; if "
            f"these are views or purchases, give them as {option('events')}"
        )
        table.refuse(ratings.abs() > MAX_LIKELY_RATING, "rating", complaint)
    if counts.sum() < MIN_RATINGS_TO_CHECK or len(levels) < 3:
        return

    low, high = _range_without_outliers(levels, counts)
    if low > levels[0] or high < levels[-1]:
        or_drop = f"give {option('drop')} for its column, " if table.is_matrix else ""
        complaint = (
            f"is far from the others, which run from {low:g} to {high:g}. Correct it, "
            f"give it as {option('missing')} if it means 'not rated', "
            f"{or_drop}or give {option('scale')}"
        )
        table.refuse(~ratings.is_between(low, high), "rating", complaint)
    if _lowest_means_unrated(levels, counts):
        marker, top = int(levels[0]), int(high) if high == int(high) else float(f"{high:g}")
        raise StarcastError(
            f"{table.name}: {counts[0] / counts.sum():.0%} of the ratings are {marker}, which "
            f"stands apart from the others. If it means 'not rated', give "
            f"{option('missing', marker)}; if it is a rating, give "
            f"{option('scale', (marker, top))}."
        )


def _lowest_means_unrated(levels: np.ndarray, counts: np.ndarray) -> bool:
    """Guess so of a common 0 before a rare next level, or of a lone −1 below a positive scale."""
    if levels[0] == -1 and levels[1] >= 0 and levels[-1] >= 3:
        return levels[1] > 0 or counts[0] > 3 * counts[1]
    if levels[0] != 0 or counts.argmax() != 0:
        return False
    return counts[1] < min(counts[0] / 10, counts[2:].max() / 2)


def _range_without_outliers(levels: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """Guess the scale: it ends at a gap between levels that is wider than the span inside it.

    If many ratings lie beyond the gap, they may well be true ones, so it must be twice as wide.
    """
    cumulative = counts.cumsum() / counts.sum()
    bottom, top = levels[cumulative.searchsorted([RARE / 4, 1 - RARE / 4])]

    # Each of these arrays has an entry for each gap between neighbouring levels.
    gaps = np.diff(levels)
    index = np.arange(len(gaps))
    share_below = cumulative[:-1]
    few_beyond = np.minimum(share_below, 1 - share_below) < RARE
    # A marker such as 99 may be commoner than all the ratings, so then the levels are counted.
    outliers_above = np.where(few_beyond, share_below > 0.5, index >= len(gaps) / 2)
    span_inside = np.where(outliers_above, levels[:-1] - bottom, top - levels[1:])
    steps_inside = np.where(outliers_above, index, index[::-1])
    is_wide = (steps_inside >= 1) & (gaps > span_inside)
    is_very_wide = (steps_inside >= 3) & (gaps / 2 > span_inside)
    ends_scale = (span_inside > 0) & np.where(few_beyond, is_wide, is_very_wide)

    low = levels[1:][ends_scale & ~outliers_above].max(initial=levels[0])
    high = levels[:-1][ends_scale & outliers_above].min(initial=levels[-1])
    return low, high
