"""Items on their way to the database, as the cells that an items file would have given."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from starcast.data.features import AVAILABLE, TITLE, VECTOR, YEAR, attribute_name, attribute_names
from starcast.data.ids import UNKNOWN
from starcast.errors import StarcastError, quote
from starcast.io.attributes import years_in
from starcast.server import schemas
from starcast.server.service import Service

MAX_COLUMNS = 200  # that items may bring the catalogue to


def put(service: Service, given: Sequence[schemas.NewItem]) -> dict[str, Any]:
    catalogue, rows = service.catalogue, []
    years = years_in(pl.Series([row.title for row in given], dtype=pl.String))
    for place, (row, year) in enumerate(zip(given, years, strict=True)):
        try:
            item, cells = catalogue.id_to_put(str(row.item)), _cells(service, row)
        except StarcastError as error:
            raise StarcastError(f"items.{place}: {error}") from None
        rows.append((item, {YEAR: year} | cells if year and YEAR in catalogue.table else cells))
    ids = pl.Series([item for item, _ in rows], dtype=pl.String)
    for stray in ids.filter(~catalogue.ids.keep_type(ids)):
        raise StarcastError(f"The model's items are integers, and {quote(stray)} is not.")
    columns = {name for _, cells in rows for name in cells} - {*catalogue.table.columns}
    if columns and len(columns) + catalogue.table.width > MAX_COLUMNS:
        raise StarcastError(f"Items may have {MAX_COLUMNS} attributes in all, and these add more.")

    service.store.put_items(rows)
    n_added = ids.filter(catalogue.ids.numbers(ids) == UNKNOWN).n_unique()
    notes = [
        f"The attribute {quote(name)} is new. It serves filters now, and lists after an update."
        for name in sorted(columns - {AVAILABLE, TITLE})[:5]
        if attribute_names(catalogue.table)
    ]
    if n_added and not service.recommender.ranker.content:
        notes.append(
            "The model has learnt nothing from titles or attributes, so it lists new items last. "
            "Train it with an items file."
        )
    return {"stored": len(rows), "added": n_added, "notes": notes}


def _cells(service: Service, row: schemas.NewItem) -> dict[str, str | None]:
    table, cells = service.catalogue.table, dict[str, str | None]()
    for name, value in row.attributes.items():
        column, text = attribute_name(name), _as_text(value)
        if column in ("", "item", "title", AVAILABLE):
            raise StarcastError(f"{quote(name)} cannot be the name of an attribute.")
        if VECTOR + column in table:
            column = VECTOR + column
            _check_vector(table[column], value)
        elif column == "year" and YEAR in table and column not in table:
            column = YEAR
        cells[column] = text
    if "title" in row.model_fields_set:
        cells[TITLE] = _as_text(row.title)
    if "available" in row.model_fields_set:
        cells[AVAILABLE] = _as_text(row.available) or None
    return cells


def _check_vector(known: pl.Series, value: Any) -> None:
    length = known.drop_nulls()[0].count("|") + 1 if known.count() else None
    are_numbers = isinstance(value, list) and all(type(each) in (int, float) for each in value)
    if value is not None and not (are_numbers and length in (None, len(value))):
        raise StarcastError(f"{quote(known.name.removeprefix(VECTOR))} must be {length} numbers.")


def _as_text(value: Any) -> str:
    """A list becomes tags. Null becomes empty text, which clears the cell."""
    if isinstance(value, list):
        return "|".join(filter(None, map(_as_text, value)))
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value).strip()
