"""The items as one token may see them. The public token's answers rest on several people."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from starcast.data.arrays import Floats, Mask
from starcast.data.attributes import ID
from starcast.data.catalogue import Catalogue
from starcast.data.history import History
from starcast.data.ids import UNKNOWN
from starcast.errors import count
from starcast.recommender.advice import Adviser
from starcast.recommender.filters import Filters
from starcast.recommender.recommender import Recommender

LEAST_PEOPLE = 5


@dataclass(frozen=True)
class View:
    adviser: Adviser
    catalogue: Catalogue  # the items that can be named
    popularity: Floats  # each item's number of users
    usable: Mask | None = None  # the items that may be listed, and that count in a history

    @classmethod
    def whole(cls, recommender: Recommender) -> Self:
        return cls(
            recommender.adviser, recommender.trained.catalogue, recommender.ranker.demand.totals
        )

    @classmethod
    def public(cls, recommender: Recommender) -> Self:
        """What was learnt of an item with few users would show those people's doings."""
        trained, users = recommender.trained, recommender.ranker.demand.totals
        raters, table = trained.dataset.ratings.item_counts, trained.extras.described()
        is_described = np.zeros(len(users), bool)  # by the owner, so that its name is no secret
        if table is not None:
            is_described = np.isin(np.arange(len(users)), trained.dataset.items.numbers(table[ID]))
        is_common = (users >= LEAST_PEOPLE) & ((raters >= LEAST_PEOPLE) | (raters == 0))
        demand = recommender.ranker.demand.of_several(LEAST_PEOPLE)
        return cls(
            replace(recommender.adviser, ranker=replace(recommender.ranker, demand=demand)),
            trained.catalogue.hiding(~is_common & ~is_described),
            users * is_common,
            is_common | (is_described & (users == 0)),
        )

    def narrowed(self, filters: Filters) -> Filters:
        return filters if self.usable is None else filters.within(self.usable)

    def usable_part(self, history: History) -> History:
        """The history without the items that this token may not use."""
        if self.usable is None:
            return history
        tables, unused = {}, 0
        for name, table in (("ratings", history.ratings), ("events", history.events)):
            if table is not None:
                items = self.catalogue.ids.numbers(table["item"])
                is_known = items != UNKNOWN
                unused += int((is_known & ~self.usable[items]).sum())
                table = table.filter(pl.Series(is_known & self.usable[items]))
            tables[name] = table if table is not None and len(table) else None
        note = f"Passed over {count(unused, 'item')} with under {LEAST_PEOPLE} users."
        notes = (*history.notes, note) if unused else history.notes
        return replace(history, ratings=tables["ratings"], events=tables["events"], notes=notes)
