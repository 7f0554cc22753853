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
        {*_USERS.split(), "username"},
    ],
    "item": [
        {f"{name}id" for name in _ITEMS.split()} | {"iid"},
        {*_ITEMS.split(), "asin", "isbn"},
    ],
    "rating": [{"rating"}, {"ratings", "bookrating", "stars", "starrating", "score", "overall"}],
    "timestamp": [
        {"timestamp", "unixreviewtime", "ratedat", "datetime"},
        {"date", "createdat", "ts"},
        {"time"},
    ],
    "title": [{"title"}, {"name"} | {f"{x}{y}" for x in _ITEMS.split() for y in ("title", "name")}],
}


@dataclass(frozen=True)
class Layout:
    """The columns of one kind of table, in the order that they have without a header."""

    required: tuple[str, ...]
    optional: tuple[str, ...] = ()

    @property
    def roles(self) -> tuple[str, ...]:
        return self.required + self.optional

    def names(self, role: str) -> list[set[str]]:
        if role == "item" and "user" not in self.roles:  # in a table of items, "id" is the item's
            return [{"id"} | NAMES[role][0], NAMES[role][1]]
        return NAMES[role]

    def is_header(self, row: Sequence[str]) -> bool:
        """Whether a file's first row holds usual names, or only words where a rating should be."""
        keys = set(map(_key, row))
        named = [role for role in self.roles if any(keys & tier for tier in self.names(role))]
        if len(named) > 1 or (named and not any(cell[:1].isdigit() for cell in row)):
            return True
        return "rating" in self.roles and len(row) > 2 and not re.search(r"\d", "".join(row))

    def by_position(self, width: int, source: str) -> dict[str, int]:
        if width < len(self.required):
            raise StarcastError(
                f"{source} has no {self.required[width]} column. It needs "
                f"{', '.join(self.required)}, divided by commas, tabs, semicolons or '::'."
            )
        return dict(zip(self.roles, range(width), strict=False))

    def by_name(self, header: Sequence[str], source: str) -> dict[str, int]:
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
            place for place, name in enumerate(header) if name and place not in places.values()
        ]
        if missing in (["user"], ["item"]) and len(spare) == 1:
            places[missing.pop()] = spare[0]
        if missing:
            raise StarcastError(
                f"{source} has no {missing[0]} column among {', '.join(map(quote, header[:12]))}. "
                f"Name it {missing[0]!r}."
            )
        return places


RATINGS = Layout(("user", "item", "rating"), ("timestamp",))
PAIRS = Layout(("user", "item"))
TITLES = Layout(("item", "title"))


def _key(name: str) -> str:
    """`User-ID`, `userId` and `user_id:token` are one name."""
    return re.sub(r":\w+$|[\W_]", "", name.lower())
