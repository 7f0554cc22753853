"""Which column of a table is which."""

import re
from collections.abc import Sequence, Set
from dataclasses import dataclass

from starcast.errors import StarcastError, quote

_USERS = "user customer reviewer member reader viewer person"
_ITEMS = "item movie film book product joke song track game anime business recipe article"
_ROW_IDS = "review|rating|transaction|order|purchase|event|session|row|record|interaction"

# Each role's usual names, in tiers: a later tier counts only when no earlier one is present.
NAMES: dict[str, list[set[str]]] = {
    "user": [
        {f"{name}id" for name in _USERS.split()} | {"uid"},
        {*_USERS.split(), "username", "u"},
    ],
    "item": [
        {f"{name}id" for name in _ITEMS.split()} | {"iid"},
        {*_ITEMS.split(), "asin", "isbn", "sku", "i"},
        {"parentasin"},
    ],
    "rating": [
        {"rating", "userrating", "myrating", "yourrating"},
        {
            "ratings",
            "stars",
            "score",
            "overall",
            "rate",
            "grade",
            "vote",
            "reviewscore",
            "mystars",
            "myscore",
        }
        | {f"{name}rating" for name in (*_ITEMS.split(), "star", "review")},
    ],
    "timestamp": [
        {"timestamp", "unixreviewtime", "ratedat", "datetime"},
        {"date", "createdat", "ts", "daterated", "ratingdate", "reviewdate"},
        {"time"},
    ],
    "weight": [
        {"weight"},
        {"count", "views", "clicks", "plays", "playcount", "viewcount", "strength", "value"},
        {"dwell", "dwelltime", "duration", "seconds"},
    ],
    "title": [{"title"}, {"name"} | {f"{x}{y}" for x in _ITEMS.split() for y in ("title", "name")}],
}


@dataclass(frozen=True)
class Layout:
    """The columns of one kind of table, in the order that they have without a header."""

    kind: str
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    keeps_others: bool = False

    @property
    def roles(self) -> tuple[str, ...]:
        return self.required + self.optional

    @property
    def has_options(self) -> bool:
        """Whether the command's reading options reach it."""
        return self in (RATINGS, PAIRS)

    def names(self, role: str) -> list[set[str]]:
        if self.keeps_others and role == self.roles[0]:  # in a table of items, "id" is the item's
            return [{"id"} | NAMES[role][0], NAMES[role][1]]
        return NAMES[role]

    def names_roles(self, row: Sequence[str], also: Set[str] = frozenset()) -> int:
        """How many of the roles have a usual name in the row, and how many of `also` are there."""
        keys, given = set(map(_key, row)), {cell.strip(' "').lower() for cell in row} & also
        return len(given) + sum(
            any(keys & tier for tier in self.names(role)) for role in self.roles
        )

    def is_header(self, row: Sequence[str], also: Set[str]) -> bool:
        """Whether a file's first row holds usual names, or only words where a rating should be."""
        named = self.names_roles(row, also)
        if named > 1 or (named and not any(cell[:1].isdigit() for cell in row)):
            return True
        if "rating" in self.required and USERS.names_roles(row[:1]):  # of a matrix
            return True
        return "rating" in self.required and len(row) > 2 and not re.search(r"\d", "".join(row))

    def by_position(
        self, free: list[int], given: dict[str, int], source: str, remedy: str
    ) -> dict[str, int]:
        """The roles that are not `given` take the `free` columns, in order."""
        roles = [role for role in self.roles if role not in given]
        if missing := [role for role in roles[len(free) :] if role in self.required]:
            raise StarcastError(
                f"{source} has no {missing[0]} column. It needs {', '.join(self.required)}{remedy}."
            )
        if given and given.keys() >= set(self.required):
            roles = []
        elif not self.keeps_others and len(free) + len(given) > len(RATINGS.roles):
            raise StarcastError(
                f"{source} has {len(free) + len(given)} columns and no header. Name them, as in "
                "--column user=1 --column item=2 --column rating=5; or give --wide if it has a "
                "row for each user and a column for each item."
            )
        places = given | dict(zip(roles, free, strict=False))
        return self._with_others(places, {at: f"column {at + 1}" for at in free})

    def by_name(
        self, header: dict[int, str], given: dict[str, int], source: str, remedy: str
    ) -> dict[str, int]:
        """The roles that are not `given` take the columns that have their usual names."""
        places = dict(given)
        for role in (role for role in self.roles if role not in given):
            tiers = (
                [at for at, name in header.items() if _key(name) in tier]
                for tier in self.names(role)
            )
            found = next(filter(None, tiers), [])
            if len(found) > 1:
                rivals = " or ".join(quote(header[place]) for place in found)
                raise StarcastError(
                    f"{source}: the {role} column could be {rivals}. {self._naming(role)}."
                )
            if found:
                places[role] = found[0]
        missing = [role for role in self.required if role not in places]
        spare = [
            place
            for place, name in header.items()
            if re.search(r"(?i:\w[\W_]id)$|[a-z]I[dD]$", name)
            and place not in places.values()
            and not re.match(_ROW_IDS, _key(name))
        ]  # such as placeID or hotel_id
        if missing in (["user"], ["item"]) and len(spare) == 1:
            places[missing.pop()] = spare[0]
        if missing:
            among = ", ".join(map(quote, list(header.values())[:12]))
            if self is RATINGS and len(header) > len(self.required):
                remedy += "; or give --wide if each column is an item"
            raise StarcastError(
                f"{source} has no {missing[0]} column among {among}. "
                f"{self._naming(missing[0])}{remedy}."
            )
        return self._with_others(places, header)

    def _naming(self, role: str) -> str:
        return (
            f"Say which it is: --column {role}=NAME"
            if self.has_options
            else f"Name it alone {role!r}"
        )

    def _with_others(self, places: dict[str, int], header: dict[int, str]) -> dict[str, int]:
        """Another column's role is its heading after a `+`. One without a heading is an index."""
        others = {
            "+" + "_".join(re.findall(r"[^\W_]+", name.lower())): at
            for at, name in header.items()
            if self.keeps_others and name and at not in places.values()
        }
        return places | others


RATINGS = Layout("ratings", ("user", "item", "rating"), ("timestamp",))
PAIRS = Layout("pairs", ("user", "item"), ("rating", "timestamp"))  # test ratings serve as pairs
EVENTS = Layout("events", ("user", "item"), ("weight", "timestamp"))
ITEMS = Layout("items", ("item",), ("title",), keeps_others=True)
LISTED = Layout("list", (), ("item", "title", "user"), keeps_others=True)
HISTORY = Layout("history", (), ("user", "item", "rating", "timestamp", "title"))
USERS = Layout("users", ("user",), keeps_others=True)


def _key(name: str) -> str:
    """`User-ID`, `userId` and `user_id:token` are one name."""
    return re.sub(r":\w+$|[\W_]", "", name.lower())
