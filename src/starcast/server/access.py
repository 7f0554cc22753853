"""The items as one token may see them. The public token's answers rest on several users."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from starcast.data.arrays import Floats, Mask, padded
from starcast.data.catalogue import Catalogue
from starcast.data.ids import UNKNOWN
from starcast.errors import count
from starcast.io.history import History
from starcast.ranking.ranker import Ranker
from starcast.recommender.filters import Filters
from starcast.recommender.trained import Trained

MIN_USERS = 5


@dataclass(frozen=True)
class Access:
    ranker: Ranker
    catalogue: Catalogue  # the items that can be named
    usable: Mask | None = None  # the items that may be listed, and that count in a history

    @classmethod
    def public(cls, trained: Trained, ranker: Ranker) -> Self:
        """What was learnt of an item with few users would show what those users did."""
        n_items = len(trained.catalogue.ids)
        users, raters = ranker.user_counts(n_items), padded(trained.ratings.item_counts, n_items)
        is_common = (users >= MIN_USERS) & ((raters >= MIN_USERS) | (raters == 0))
        is_described = trained.catalogue.is_described  # by the owner, so its name is no secret
        catalogue = trained.catalogue.hiding(~is_common & ~is_described)
        return cls(
            ranker.anonymised(MIN_USERS), catalogue, is_common | (is_described & (users == 0))
        )

    @cached_property
    def popularity(self) -> Floats:
        """Each usable item's number of users."""
        totals = self.ranker.user_counts(len(self.catalogue.ids))
        return totals if self.usable is None else totals * self.usable

    def can_compare(self, item: int) -> bool:
        """With the public token, an item that cannot be compared gets no reason why."""
        if self.usable is None:
            return True
        return bool(self.usable[item] and self.ranker.is_known(len(self.usable))[item])

    def narrowed(self, filters: Filters) -> Filters:
        return filters if self.usable is None else filters.within(self.usable)

    def usable_part(self, history: History) -> History:
        """The history without the items that this token may not use."""
        if self.usable is None:
            return history
        log, is_usable = history.interactions, np.append(self.usable, False)  # the last for UNKNOWN
        items = self.catalogue.ids.numbers(log.items.text)[log.ratings.items]
        log = replace(log, ratings=log.ratings[is_usable[items]])
        if log.events:
            viewed = self.catalogue.ids.numbers(log.events.table["item"])
            log, items = (
                replace(log, events=log.events[is_usable[viewed]]),
                np.append(items, viewed),
            )
        notes = history.notes
        if n_unusable := ((items != UNKNOWN) & ~is_usable[items]).sum():
            notes = [
                *notes,
                f"Skipped {count(n_unusable, 'item')} with under {MIN_USERS} users.",
            ]
        return History(log, history.users, notes)
