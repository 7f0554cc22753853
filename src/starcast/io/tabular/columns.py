"""The schema of each kind of table: its columns' roles, and the names that they usually have."""

import re
from collections.abc import Sequence, Set
from dataclasses import dataclass

_USERS = "user customer reviewer member reader viewer person"
_ITEMS = "item movie film book product joke song track game anime business recipe article"


def _names(words: str, suffix: str = "") -> set[str]:
    return {word + suffix for word in words.split()}


# Each role's usual names, in tiers: a later tier counts only when no earlier one is present.
USUAL_NAMES: dict[str, list[set[str]]] = {
    "user": [_names(f"{_USERS} u", "id"), _names(f"{_USERS} username u")],
    "item": [_names(f"{_ITEMS} i", "id"), _names(f"{_ITEMS} asin isbn sku i"), {"parentasin"}],
    "rating": [
        _names("rating userrating myrating yourrating"),
        _names("ratings stars score overall rate grade vote reviewscore mystars myscore")
        | _names(f"{_ITEMS} star review", "rating"),
    ],
    "timestamp": [
        _names("timestamp unixreviewtime ratedat datetime"),
        _names("date createdat ts daterated ratingdate reviewdate"),
        {"time"},
    ],
    "weight": [
        {"weight"},
        _names("count views clicks plays playcount viewcount strength value"),
        _names("dwell dwelltime duration seconds"),
    ],
    "title": [{"title"}, {"name"} | _names(_ITEMS, "title") | _names(_ITEMS, "name")],
}


@dataclass(frozen=True)
class Schema:
    """The roles of one kind of table's columns, in the order that they have without a header."""

    kind: str
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    keeps_others: bool = False  # the remaining columns, as attributes

    @property
    def roles(self) -> tuple[str, ...]:
        return self.required + self.optional

    @property
    def has_options(self) -> bool:
        """Whether it is a command's main input, to which the reading options apply."""
        return self in (RATINGS, PAIRS)

    def usual_names(self, role: str) -> list[set[str]]:
        tiers = USUAL_NAMES[role]
        if self.keeps_others and role == self.roles[0]:  # in a table of items, "id" is the item's
            return [tiers[0] | {"id"}, tiers[1]]
        return tiers

    def count_headings(self, row: Sequence[str], stated: Set[str] = frozenset()) -> int:
        """How many roles have a usual name in the row, plus how many `stated` names are in it."""
        names = set(map(normalise, row))
        named = [role for role in self.roles if names & set().union(*self.usual_names(role))]
        cells = {cell.strip(' "').lower() for cell in row}
        return len(named) + len(cells & stated)


RATINGS = Schema("ratings", ("user", "item", "rating"), ("timestamp",))
PAIRS = Schema("pairs", ("user", "item"), ("rating", "timestamp"))  # test ratings serve as pairs
EVENTS = Schema("events", ("user", "item"), ("weight", "timestamp"))
ITEMS = Schema("items", ("item",), ("title",), keeps_others=True)
LISTED = Schema("list", (), ("item", "title", "user"), keeps_others=True)
HISTORY = Schema("history", (), ("user", "item", "rating", "timestamp", "title"))
USERS = Schema("users", ("user",), keeps_others=True)


def normalise(heading: str) -> str:
    """A heading in its plainest form: `User-ID`, `userId` and `user_id:token` are all `userid`."""
    return re.sub(r":\w+$|[\W_]", "", heading.lower())
