"""The reasons that a list shows for its items. Most of an explanation is too slight to be one.

In a short history every interaction has a large effect, even on an item that is listed for being
popular. So a reason must also be like the item.
"""

from functools import cache

import numpy as np
import polars as pl

from starcast.data.arrays import Mask
from starcast.data.query import Query
from starcast.ranking.ranker import Ranker
from starcast.recommender.recommend import explain
from starcast.recommender.trained import Trained

CANDIDATES, REASONS = 5, 2  # for each item
MIN_EFFECT = 0.15  # the share of the item's score that a reason accounts for
# The item is among this share of the catalogue, or this many items, that are most like a reason.
NEIGHBOURHOOD, MIN_NEIGHBOURS = 0.02, 25


def reasons(trained: Trained, ranker: Ranker, query: Query, ids: pl.Series) -> list[pl.DataFrame]:
    """For one user and each of the items, the rows of `explain` that are reasons. No dislike is."""
    scale, numbers = trained.ratings.scale, trained.catalogue.ids.numbers
    middle = (scale.low + scale.high) / 2
    is_weighty = (pl.col("effect") >= MIN_EFFECT) & (pl.col("rating").fill_null(middle) >= middle)

    @cache
    def neighbours(source: int) -> Mask:
        (similarities,) = ranker.similarities(np.array([source]), query.history.n_items)
        similarities[source] = np.inf  # a repeat is its own reason
        n = max(int(NEIGHBOURHOOD * len(similarities)), MIN_NEIGHBOURS)
        is_near = similarities >= np.sort(similarities)[-n:][0]
        if ranker.content:
            is_near[ranker.content.neighbours_of(source)] = True
        return is_near

    items, tables = numbers(ids).tolist(), []
    for item, table in zip(items, explain(trained, ranker, query, items, CANDIDATES), strict=True):
        weighty = table.filter(is_weighty)
        is_alike = np.array([neighbours(source)[item] for source in numbers(weighty["item"])], bool)
        if trained.catalogue.available is not None:
            is_alike &= trained.catalogue.available[numbers(weighty["item"])]
        # Without a stronger reason, a weaker one would mislead.
        tables.append(weighty.filter(np.logical_and.accumulate(is_alike)).head(REASONS))
    return tables
