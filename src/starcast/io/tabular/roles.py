"""Which column of a raw table has which role: by name, by position, or as a wide matrix."""

import re

import numpy as np
import polars as pl

from starcast.data.features import attribute_name
from starcast.data.ids import from_values
from starcast.data.workers import SINGLE_PROCESS, ProcessGroup
from starcast.errors import StarcastError, option, quote, unknown_name
from starcast.io.sources import Input
from starcast.io.tabular.columns import EVENTS, HISTORY, RATINGS, USERS, Schema, normalise
from starcast.io.tabular.formats import IN_MEMORY
from starcast.io.tabular.frames import cast_to_float, to_polars
from starcast.io.tabular.raw import WHOLE_NUMBER, RawTable, counts_from_zero
from starcast.io.tabular.times import AmbiguousDates, as_times

MAX_UNNAMED_COLUMNS = len(RATINGS.roles)
MIN_INDEX_ROWS = 20  # to tell a row index from ids
MIN_ID_ROWS = 13  # in fewer, distinct whole numbers could be ratings
ID_HEADING = re.compile(r"(?i:\w[\W_]id)$|[a-z]I[dD]$")  # such as hotel_id or placeID
ROW_ID = re.compile("review|rating|transaction|order|purchase|event|session|row|record|interaction")

EVENT_TYPE = "(?i)^(view|click|read|like|star|share|play|watch|cart|addtocart|buy|purchase|pv|fav)"
MIN_LIKELY_TIME = 1e7  # seconds
RATING_RANGE = (-10, 100)  # a column of numbers within it could be ratings
# Headings of numbers that are no ratings, whatever their range.
NOT_RATINGS = re.compile(
    "price|amount|cost|total|quantity|qty|count|play|hour|duration|views|clicks|position|step|channel|(id|no|number|code)$"
)


def is_event_log(raw: RawTable, given: Input) -> bool:
    """Whether a table that was given as ratings has users, items and nothing like a rating."""
    if "rating" in given.columns or is_wide(raw, given):
        return False
    if given.columns.keys() & {"weight", "type", "position"}:
        return True
    if not raw.header:
        width = raw.width - len(given.dropped)
        return width < 3 or (raw.width == 3 and holds_times(raw.column(2)))
    headings = dict(enumerate(raw.header))
    if _best_named(headings, RATINGS.usual_names("rating")):
        return False
    try:
        places = find_columns(raw, given, EVENTS)
    except StarcastError:
        return False
    others = [places.get(role) for role in ("user", "item", "timestamp", "position")]
    others += map(raw.position, given.dropped)
    for at, heading in headings.items():
        if at in others or not heading or NOT_RATINGS.search(normalise(heading)):
            continue
        column = raw.column(at).drop_nulls()
        numbers = cast_to_float(column)
        if 2 * numbers.count() > len(column) and numbers.is_between(*RATING_RANGE).all():
            raise StarcastError(
                f"{raw.name} has no rating column by name. If {quote(heading)} is one, give "
                f"{option('columns', {'rating': heading})}. If these are views or purchases, give "
                f"them as {option('events')}."
            )
    return True


def holds_times(column: pl.Series, group: ProcessGroup = SINGLE_PROCESS) -> bool:
    """Guess that a column holds times, if every value is a date or a very large number."""
    values = column.drop_nulls()
    try:
        times, _ = as_times(values, clock="relative", group=group)
    except AmbiguousDates:
        return True
    return group.any(len(values)) and group.all((times.fill_null(0) > MIN_LIKELY_TIME).all())


def find_columns(raw: RawTable, given: Input, schema: Schema) -> dict[str, int]:
    """Each role's position. An attribute's role is its heading after a `+`."""
    for role in set(given.columns).difference(schema.roles):
        raise unknown_name("role", role, schema.roles)
    stated = {role: raw.position(column) for role, column in given.columns.items()}
    taken = [*stated.values(), *map(raw.position, given.dropped)]
    if len(set(taken)) < len(taken):
        raise StarcastError(
            f"{raw.name}: a column is named twice among {option('columns')} and {option('drop')}."
        )
    headings = raw.header or [f"column {at + 1}" for at in range(raw.width)]
    free = {at: heading for at, heading in enumerate(headings) if at not in taken}

    match_roles = _match_by_name if raw.header else _match_by_position
    places = match_roles(raw, schema, stated, free)
    if raw.file and not raw.header:
        if not taken and raw.width > len(schema.required) > 1:
            _check_first_column(raw, schema)
        if "rating" in schema.required:
            _check_not_column_numbers(raw, list(places))
    if schema.keeps_others:
        # A column without a heading is an index.
        others = [at for at, heading in free.items() if heading and at not in places.values()]
        for at in others:
            untyped = re.sub(r":(token|float)(_seq)?$", "", free[at])  # as RecBole has them
            places["+" + attribute_name(untyped)] = at
    return places


def _match_by_name(
    raw: RawTable, schema: Schema, stated: dict[str, int], free: dict[int, str]
) -> dict[str, int]:
    """Each role that is not stated takes the free column that has its most usual name."""
    places = dict(stated)
    for role in schema.roles:
        unused = {at: heading for at, heading in free.items() if at not in places.values()}
        matches = [] if role in stated else _best_named(unused, schema.usual_names(role))
        if len(matches) > 1:
            choices = " or ".join(quote(free[at]) for at in matches)
            raise StarcastError(
                f"{raw.name}: the {role} column could be {choices}. {_how_to_name(role, schema)}."
            )
        if matches:
            places[role] = matches[0]

    missing = [role for role in schema.required if role not in places]
    spare_ids = [at for at in free if at not in places.values() and _is_id_heading(free[at])]
    if missing in (["user"], ["item"]) and len(spare_ids) == 1:
        places[missing[0]] = spare_ids[0]
    elif missing:
        remedy = _how_to_name(missing[0], schema)
        if raw.name == IN_MEMORY:
            remedy += "; if it is a pandas index, call reset_index()"
        if missing == ["rating"]:
            remedy += f"; or give it as {option('events')}"
        if schema is RATINGS and len(free) > len(schema.required):
            remedy += f"; or give {option('wide', True)} if each column is an item"
        among = ", ".join(map(quote, list(free.values())[:12]))
        raise StarcastError(f"{raw.name} has no {missing[0]} column among {among}. {remedy}.")
    elif schema is HISTORY and "user" not in places:
        for at in spare_ids:
            if 1 < raw.column(at).drop_nulls().n_unique() < raw.column(at).count():
                raise StarcastError(
                    f"{raw.name}: {quote(free[at])} could hold users. If so, give "
                    f"{schema.option('columns', {'user': free[at]})}; if not, "
                    f"{schema.option('drop', free[at])}."
                )
    return {role: places[role] for role in schema.roles if role in places}


def _best_named(headings: dict[int, str], tiers: list[set[str]]) -> list[int]:
    """The columns whose names are in the first tier that any is in."""
    for tier in tiers:
        if matches := [at for at, heading in headings.items() if normalise(heading) in tier]:
            return matches
    return []


def _is_id_heading(heading: str) -> bool:
    """Guess a user's or an item's id from a name such as placeID, but not such as review_id."""
    return bool(ID_HEADING.search(heading)) and not ROW_ID.match(normalise(heading))


def _how_to_name(role: str, schema: Schema) -> str:
    return f"Say which it is: {schema.option('columns', {role: 'NAME'})}"


def _match_by_position(
    raw: RawTable, schema: Schema, stated: dict[str, int], free: dict[int, str]
) -> dict[str, int]:
    """The roles that are not stated take the free columns in order, unless none is required."""
    roles = [role for role in (*schema.required, *schema.optional) if role not in stated]
    missing = [role for role in roles[len(free) :] if role in schema.required]
    if missing:
        separators = ", divided by commas, tabs, semicolons, bars, spaces or '::'"
        needs = ", ".join(schema.required) + (separators if raw.file else " in each row")
        raise StarcastError(f"{raw.name} has no {missing[0]} column. It needs {needs}.")
    if stated and stated.keys() >= set(schema.required):
        return stated
    width = len(free) + len(stated)
    if width > MAX_UNNAMED_COLUMNS and not schema.keeps_others:
        last = "weight" if schema is EVENTS else "rating"
        remedy = f"Name them, as in {schema.option('columns', {'user': 1, 'item': 2, last: 4})}"
        if schema is RATINGS:
            remedy += f"; or give {option('wide', True)} if each column is an item"
        raise StarcastError(f"{raw.name} has {width} columns and no header. {remedy}.")
    return stated | dict(zip(roles, free, strict=False))


def _check_first_column(raw: RawTable, schema: Schema) -> None:
    """Refuse to take it for the users if it counts the rows, or holds a few kinds of event."""
    column = raw.column(0)
    as_users = schema.option("columns", {"user": 1})
    head = column[:MIN_INDEX_ROWS].to_list()
    for start in (0, 1) if len(column) > MIN_INDEX_ROWS else ():
        counts_up = head == [str(start + n) for n in range(MIN_INDEX_ROWS)]
        if counts_up and column[-1] == str(start + len(column) - 1):
            raise StarcastError(
                f"{raw.name}: column 1 counts the rows from {start}. If it is an index, give "
                f"{schema.option('drop', 1)}; if it holds the users, {as_users}."
            )
    kinds = column[:1000].drop_nulls().unique()
    if len(kinds) and 2 * kinds.str.contains(EVENT_TYPE + "[a-z]{0,3}$").sum() >= len(kinds):
        as_types = EVENTS.option("columns", {"type": 1, "user": 2, "item": 3})
        raise StarcastError(
            f"{raw.name}: column 1 holds words such as {quote(column[0])}. If they are kinds of "
            f"event, give the file as {option('events')} with {as_types}; if users, {as_users}."
        )


def _check_not_column_numbers(raw: RawTable, roles: list[str]) -> None:
    """Refuse a first row of 0,1,2, which pandas writes as the header of unnamed columns."""
    first = list(raw.frame.row(0))
    if counts_from_zero(first):
        raise StarcastError(
            f"{raw.locate(0)}: {','.join(first)} could be a rating or column numbers. "
            f"Start the file with the header {','.join(roles)}."
        )


def is_wide(raw: RawTable, given: Input) -> bool:
    """Whether it is said to be a matrix, or has a missing-value marker and many unnamed columns."""
    if raw.file and raw.file.layout == "lines":
        return False
    if given.wide:
        return True
    is_unnamed = not raw.header and "item" not in given.columns
    return given.missing is not None and is_unnamed and raw.width > MAX_UNNAMED_COLUMNS


def melt(raw: RawTable, given: Input) -> pl.DataFrame:
    """A users × items matrix in long form: `row, user, item, rating`.

    Users and items without ids are numbered: from 1 in a text file, and otherwise from 0.
    """
    first_id = 1 if raw.file else 0
    dropped = set(map(raw.position, given.dropped))
    places = [at for at in range(raw.width) if at not in dropped]
    rows = np.arange(raw.first_data_row, len(raw.frame), dtype=np.uint32)

    users = pl.Series(np.arange(len(rows)) + first_id)
    user_column = _find_user_column(raw, given, places)
    if user_column is not None:
        places.remove(user_column)
        users = raw.column(user_column)
    if not places:
        raise StarcastError(f"{raw.name} has no columns of ratings.")
    items = pl.Series(np.arange(len(places)) + first_id)
    if raw.header:
        headings = raw.header if raw.file else raw.frame.columns  # in pandas, maybe integers
        items = from_values(headings[at] for at in places)
    if raw.file:
        users = users.cast(pl.String)
        items = items.cast(pl.String)

    columns = list(raw.frame.iter_columns())
    series = [to_polars(columns[at])[raw.first_data_row :] for at in places]
    if len({column.dtype for column in series}) > 1:
        is_numeric = all(column.dtype.is_numeric() or not column.count() for column in series)
        series = [column.cast(pl.Float64 if is_numeric else pl.String) for column in series]
    ratings = pl.concat(series, rechunk=True)
    of_items, of_rows = np.divmod(ratings.is_not_null().arg_true().to_numpy(), max(len(rows), 1))
    cells = {"row": rows[of_rows], "user": users[of_rows], "item": items[of_items]}
    return pl.DataFrame(cells | {"rating": ratings.drop_nulls()}).sort("row", maintain_order=True)


def _find_user_column(raw: RawTable, given: Input, places: list[int]) -> int | None:
    """Guess that a matrix's first column holds users, by its heading or by its distinct words."""
    if "user" in given.columns:
        return raw.position(given.columns["user"])
    if not places:
        return None
    first = places[0]
    if raw.header and (not raw.header[first] or USERS.count_headings([raw.header[first]])):
        return first
    column = raw.column(first)
    if column.has_nulls() or not column.is_unique().all():
        return None
    text = column.cast(pl.String)
    if text.str.contains(r"[^\W\deE]").all():  # a letter, but for the e of 1e3
        return first
    if len(text) >= MIN_ID_ROWS and text.str.contains(WHOLE_NUMBER).all():
        raise StarcastError(
            f"{raw.name}: column {first + 1} looks like ids. "
            f"Give {option('columns', {'user': first + 1})}, or {option('drop', first + 1)}."
        )
    return None
