"""The schema of each kind of table: its columns' roles, and the names that they usually have."""

import re
from collections.abc import Sequence, Set
from dataclasses import dataclass

from starcast.errors import input_option, option

_USERS = "user customer reviewer member reader viewer person visitor"
_OTHER_USERS = "cust client account shopper buyer player listener subscriber profile"
_ITEMS = "item movie film book product joke song track game anime business recipe article"
_OTHER_ITEMS = "artist album video app show venue"


def _names(words: str, suffixes: str = "") -> set[str]:
    return {word + suffix for word in words.split() for suffix in suffixes.split() or [""]}


# Each role's usual names, in tiers: a later tier counts only when no earlier one is present.
USUAL_NAMES: dict[str, list[set[str]]] = {
    "user": [
        _names(f"{_USERS} u", "id"),
        _names(f"{_USERS} username u"),
        _names(f"{_USERS} {_OTHER_USERS}", "id no number key") | _names(_OTHER_USERS),
    ],
    "item": [
        _names(f"{_ITEMS} i", "id"),
        {"parentasin"},  # Amazon's item files have no other key
        _names(f"{_ITEMS} asin isbn sku stockcode i"),
        _names(f"{_ITEMS} {_OTHER_ITEMS}", "id no code"),
    ],
    "rating": [
        _names("rating userrating myrating yourrating"),
        _names("ratings stars score overall rate grade reviewscore mystars myscore")
        | _names(f"{_ITEMS} star review", "rating"),
        {"vote"},  # beside a rating, it counts a review's helpful votes
    ],
    "timestamp": [
        _names("timestamp unixreviewtime ratedat datetime"),
        _names("date createdat ts daterated ratingdate reviewdate"),
        {"time"},
        _names("event invoice order purchase transaction start", "time date timestamp")
        | _names("tdat dateadded playedat viewedat occurredat"),
    ],
    "position": [_names("position step sequence seq ordernumber")],
    "weight": [
        {"weight"},
        _names("count views clicks plays playcount viewcount strength value"),
        _names("dwell dwelltime duration seconds"),
        _names("quantity qty hours playhours hoursplayed playtime listencount eventvalue"),
    ],
    "type": [
        _names("event feedback behavior behaviour interaction action", "type name"),
        _names("type event action behavior behaviour"),
    ],
    "title": [{"title"}, {"name"} | _names(_ITEMS, "title name")],
    "year": [_names("year releaseyear")],
}
# Some logs have no ids, and name an item by its title or a user by their session.
LAST_RESORTS = {
    "user": _names("session sessionid"),
    "item": _names(f"{_ITEMS} {_OTHER_ITEMS}", "title name") | _names(_OTHER_ITEMS),
}


@dataclass(frozen=True)
class Schema:
    """The roles of one kind of table's columns, in the order that they have without a header."""

    kind: str  # as a reading option names this input
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    named: tuple[str, ...] = ()  # roles that only a heading or an option gives
    keeps_others: bool = False  # the remaining columns, as attributes

    @property
    def roles(self) -> tuple[str, ...]:
        return self.required + self.optional + self.named

    def option(self, name: str, value: object = None) -> str:
        """A reading option as the user writes it for this input."""
        is_main_input = self.kind in ("ratings", "pairs")
        return option(name, value) if is_main_input else input_option(self.kind, name, value)

    def usual_names(self, role: str) -> list[set[str]]:
        tiers = USUAL_NAMES[role]
        if self.keeps_others and role == self.roles[0]:  # in a table of items, "id" is the item's
            return [tiers[0] | {"id"}, *tiers[1:]]
        if role in self.required and role in LAST_RESORTS:
            return [*tiers, LAST_RESORTS[role]]
        return tiers

    def count_headings(self, row: Sequence[str], stated: Set[str] = frozenset()) -> int:
        """How many roles have a usual name in the row, plus how many `stated` names are in it."""
        names = set(map(normalise, row))
        named = [role for role in self.roles if names & set().union(*self.usual_names(role))]
        cells = {cell.strip(' "').lower() for cell in row}
        return len(named) + len(cells & stated)


RATINGS = Schema("ratings", ("user", "item", "rating"), ("timestamp",))
PAIRS = Schema("pairs", ("user", "item"), ("rating", "timestamp"))  # test ratings serve as pairs
EVENTS = Schema("events", ("user", "item"), ("weight", "timestamp"), ("position", "type"))
ITEMS = Schema("items", ("item",), ("title",), keeps_others=True)
USERS = Schema("users", ("user",), keeps_others=True)
LISTED = Schema("only", (), ("item", "title", "user"), ("year",), keeps_others=True)
HISTORY = Schema(
    "history", (), ("user", "item", "rating", "timestamp"), ("title", "year", "position")
)
TIMES = Schema("at", ("user", "timestamp"))


def normalise(heading: str) -> str:
    """A heading in its plainest form: `User-ID`, `userId` and `user_id:token` are all `userid`."""
    return re.sub(r":\w+$|[\W_]", "", heading.lower())
