"""A users × items matrix, as a row for each cell."""

import numpy as np
import polars as pl

from starcast.errors import StarcastError
from starcast.io.sources import Input
from starcast.io.tabular import frames
from starcast.io.tabular.columns import USERS
from starcast.io.tabular.grid import Grid

FEW_ROWS = 12  # in which distinct whole numbers could be ratings


def melted(grid: Grid, given: Input) -> pl.DataFrame:
    """`row, user, item, rating`. What has no id is numbered: from 1 in a file, and 0 in Python."""
    skipped, start = int(bool(grid.file and grid.header)), int(grid.file is not None)
    dropped = {grid.place(column) for column in given.dropped}
    places = [at for at in range(grid.width) if at not in dropped]
    rows = np.arange(skipped, len(grid.frame), dtype=np.uint32)
    users, of_users = (
        pl.Series(rows.astype(int) - skipped + start),
        _user_column(grid, given, places),
    )
    if of_users is not None:
        places.remove(of_users)
        users = grid.column(of_users)[skipped:]
    if not places:
        raise StarcastError(f"{grid.name} has no columns of ratings.")
    items = pl.Series(np.arange(len(places)) + start)
    if grid.header:
        items = frames.from_values(
            grid.header[at] if grid.file else grid.frame.columns[at] for at in places
        )
    if grid.file:
        users, items = users.cast(pl.String), items.cast(pl.String)
    parts = (
        pl.DataFrame({"row": rows, "user": users, "rating": grid.column(at)[skipped:]})
        .drop_nulls("rating")
        .select("row", "user", pl.lit(item, items.dtype).alias("item"), "rating")
        for at, item in zip(places, items, strict=True)
    )
    return pl.concat(parts, how="vertical_relaxed").sort("row", maintain_order=True)


def _user_column(grid: Grid, given: Input, places: list[int]) -> int | None:
    if "user" in given.columns:
        return grid.place(given.columns["user"])
    if not places:
        return None
    first, cells = places[0], grid.column(places[0])[int(bool(grid.file and grid.header)) :]
    if grid.header and (not grid.header[first] or USERS.names_roles([grid.header[first]])):
        return first
    if cells.is_unique().all() and not cells.has_nulls():
        text = cells.cast(pl.String)
        if text.str.contains(r"[^\W\deE]").all():
            return first
        if len(cells) > FEW_ROWS and text.str.contains(r"^\s*\d+\s*$").all():
            raise StarcastError(
                f"{grid.name}: column {first + 1} looks like ids. "
                f"Give --column user={first + 1}, or --drop {first + 1}."
            )
    return None
