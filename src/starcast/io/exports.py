"""Personal exports, as from Goodreads, Letterboxd, IMDb and Netflix.

They name items by title, beside ids of their own. They are long, so a title that the catalogue
lacks is skipped and counted, where one that was typed by hand is refused.
"""

from dataclasses import replace

import polars as pl

from starcast.data.catalogue import Catalogue
from starcast.data.ids import UNKNOWN
from starcast.data.ratings import Scale
from starcast.errors import quote
from starcast.io.tabular.columns import normalise
from starcast.io.tabular.frames import cast_to_float
from starcast.io.tabular.table import Table

MAX_TYPED = 5  # lines without a header, which are likelier typed than exported
# The sites, by a heading that only their exports have, and their highest rating.
SITES = {
    "const": ("IMDb", 10),
    "letterboxduri": ("Letterboxd", 5),
    "exclusiveshelf": ("Goodreads", 5),
}


def with_titles_matched(table: Table, catalogue: Catalogue, shared: bool = False) -> Table | None:
    """With the catalogue's ids as `item`. None unless the table is an export that has titles.

    With `shared`, a title that several items have gives a row for each, and is not skipped.
    """
    cells = table.cells
    is_export = "title" in cells if not table.file else table.header or len(cells) > MAX_TYPED
    if not is_export or catalogue.titles is None or not len(cells):
        return None
    if table.header and "title" in cells and cells["title"].count():
        titles = cells["title"].cast(pl.String)
    elif "item" in cells and catalogue.are_titles(cells["item"]):
        titles = cells["item"].cast(pl.String)
    else:
        return None
    years = cast_to_float(cells["year"]).to_list() if "year" in cells else [None] * len(cells)
    found = [
        catalogue.matches(title or "", year) for title, year in zip(titles, years, strict=True)
    ]
    if "item" in cells:
        found = _with_own_ids(table, catalogue, titles, found)

    n_found = pl.Series(list(map(len, found)))
    if not n_found.sum() or (not shared and not (n_found == 1).any()):
        first = f"{titles[0]} ({years[0]:.0f})" if years[0] else str(titles[0])
        raise catalogue.no_match(first, found[0])
    ids = pl.Series([catalogue.ids.text.gather(each) for each in found], dtype=pl.List(pl.String))
    table = replace(table, cells=cells.with_columns(item=ids, title=titles, n_found=n_found))
    for is_skipped, reason in (
        (pl.col("n_found") == 0, "with a title that the model lacks"),
        (
            pl.col("n_found") > (len(catalogue.ids) if shared else 1),
            "with a title that fits several items",
        ),
    ):
        rows = table.cells.select(is_skipped).to_series()
        example = table.cells["title"].filter(rows).first()
        table = table.without(rows, f"{reason}, such as {quote(example)}")
    return replace(table, cells=table.cells.drop("n_found").explode("item"))


def _with_own_ids(
    table: Table, catalogue: Catalogue, titles: pl.Series, by_title: list[list[int]]
) -> list[list[int]]:
    """An id counts only if its title agrees; or if most do, and so the ids are the catalogue's."""
    items = catalogue.ids.numbers(table.cells["item"]).tolist()
    known = [(item, found) for item, found in zip(items, by_title, strict=True) if item != UNKNOWN]
    n_agreeing = sum(item in found for item, found in known)
    are_ours = 2 * n_agreeing > len(known) or titles.equals(table.cells["item"].cast(pl.String))
    if not are_ours and known:
        table.facts.append("Its ids are not the model's, so the items were found by title")
    return [
        [item]
        if item in found or (item != UNKNOWN and not found and (are_ours or title is None))
        else found
        for item, title, found in zip(items, titles, by_title, strict=True)
    ]


def with_ratings_on(table: Table, scale: Scale) -> Table:
    """A 0 that is below the scale is no rating. A known site's stars are put on this scale."""
    headings = map(normalise, table.header or ())
    site, highest = next((SITES[name] for name in headings if name in SITES), (None, scale.high))
    ratings = table.cells["rating"]
    if table.given.missing is not None:
        ratings = ratings.set(table.is_marked("rating"), None)
    table = replace(table, cells=table.cells.with_columns(ratings))
    ratings = table.numbers("rating")
    if (site or (table.file and scale.low > 0)) and (n_zeros := (ratings == 0).sum()):
        ratings = ratings.replace(0, None)
        table.facts.append(f"Took 0 as not rated, in {n_zeros:,} of the rows")
    if site:
        ratings = (ratings * scale.high / highest).clip(scale.low, scale.high)
        table.facts.append(f"Put {site}'s ratings, out of {highest:g}, on the scale from {scale}")
    return replace(
        table, cells=table.cells.with_columns(ratings), given=replace(table.given, missing=None)
    )
