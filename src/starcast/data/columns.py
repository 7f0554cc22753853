"""Which column of a table is which."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from starcast.errors import StarcastError, quote

_USERS = "user customer reviewer member reader viewer person"
_ITEMS = "item movie film book product joke song track game anime business recipe article"

# Each role's usual names, in tiers: a later tier counts only when no earlier one is present.
NAMES: dict[str, list[set[str]]] = {
    "user": [
        {f"{name}id" for name in _USERS.split()} | {"uid"},
        {*_USERS.split(), "username", "u"},
    ],
    "item": [
        {f"{name}id" for name in _ITEMS.split()} | {"iid"},
        {*_ITEMS.split(), "asin", "isbn", "i"},
    ],
    "rating": [{"rating"}, {"ratings", "bookrating", "stars", "starrating", "score", "overall"}],
    "timestamp": [
        {"timestamp", "unixreviewtime", "ratedat", "datetime"},
        {"date", "createdat", "ts"},
        {"time"},
    ],
    "weight": [
        {"weight"},
        {"count", "views", "clicks", "plays", "strength", "value"},
        {"dwell", "dwelltime", "duration", "seconds"},
    ],
    "title": [{"title"}, {"name"} | {f"{x}{y}" for x in _ITEMS.split() for y in ("title", "name")}],
}


@dataclass(frozen=True)
class Layout:
    """The columns of one kind of table, in the order that they have without a header."""

    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    keeps_others: bool = False

    @property
    def roles(self) -> tuple[str, ...]:
        return self.required + self.optional

    def names(self, role: str) -> list[set[str]]:
        if self.keeps_others and role == self.roles[0]:  # in a table of items, "id" is the item's
            return [{"id"} | NAMES[role][0], NAMES[role][1]]
        return NAMES[role]

    def names_roles(self, row: Sequence[str]) -> int:
        """How many of the roles have a usual name in the row."""
        keys = set(map(_key, row))
        return sum(any(keys & tier for tier in self.names(role)) for role in self.roles)

    def is_header(self, row: Sequence[str]) -> bool:
        """Whether a file's first row holds usual names, or only words where a rating should be."""
        named = self.names_roles(row)
        if named > 1 or (named and not any(cell[:1].isdigit() for cell in row)):
            return True
        return "rating" in self.required and len(row) > 2 and not re.search(r"\d", "".join(row))

    def by_position(self, width: int, source: str, remedy: str) -> dict[str, int]:
        if width < len(self.required):
            raise StarcastError(
                f"{source} has no {self.required[width]} column. It needs "
                f"{', '.join(self.required)}{remedy}."
            )
        if not self.keeps_others and width > len(RATINGS.roles):
            raise StarcastError(
                f"{source} has {width} columns and no header. Name its {', '.join(self.required)} "
                "columns; if it is a users × items matrix, reshape it to one row for each rating."
            )
        places = dict(zip(self.roles, range(width), strict=False))
        return self._with_others(places, [f"column {at + 1}" for at in range(width)])

    def by_name(self, header: Sequence[str], source: str, remedy: str = "") -> dict[str, int]:
        places = {}
        for role in self.roles:
            tiers = (
                [place for place, name in enumerate(header) if _key(name) in tier]
                for tier in self.names(role)
            )
            found = next(filter(None, tiers), [])
            if len(found) > 1:
                rivals = " or ".join(quote(header[place]) for place in found)
                raise StarcastError(
                    f"{source}: the {role} column could be {rivals}. Rename the one that is not."
                )
            if found:
                places[role] = found[0]
        missing = [role for role in self.required if role not in places]
        spare = [
            place
            for place, name in enumerate(header)
            if re.search(r"(?i:\w[\W_]id)$|[a-z]I[dD]$", name) and place not in places.values()
        ]  # such as placeID or hotel_id
        if missing in (["user"], ["item"]) and len(spare) == 1:
            places[missing.pop()] = spare[0]
        if missing:
            raise StarcastError(
                f"{source} has no {missing[0]} column among {', '.join(map(quote, header[:12]))}. "
                f"Name it {missing[0]!r}{remedy}."
            )
        return self._with_others(places, header)

    def _with_others(self, places: dict[str, int], header: Sequence[str]) -> dict[str, int]:
        """Another column's role is its heading after a `+`. One without a heading is an index."""
        others = {
            "+" + "_".join(re.findall(r"[^\W_]+", name.lower())): at
            for at, name in enumerate(header)
            if self.keeps_others and name and at not in places.values()
        }
        return places | others


RATINGS = Layout(("user", "item", "rating"), ("timestamp",))
PAIRS = Layout(("user", "item"), ("rating", "timestamp"))  # test ratings serve as pairs
EVENTS = Layout(("user", "item"), ("weight", "timestamp"))
ITEMS = Layout(("item",), ("title",), keeps_others=True)
LISTED = Layout((), ("item", "title"), keeps_others=True)
HISTORY = Layout((), ("user", "item", "rating", "timestamp", "title"))
USERS = Layout(("user",), keeps_others=True)


def _key(name: str) -> str:
    """`User-ID`, `userId` and `user_id:token` are one name."""
    return re.sub(r":\w+$|[\W_]", "", name.lower())
