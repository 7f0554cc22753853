"""Other libraries' tables into Polars, and back."""

from typing import Any

import narwhals as nw
import polars as pl

from starcast.errors import StarcastError


def view(table: Any) -> nw.DataFrame[Any]:
    """A pandas, Polars or Arrow table, or a list of rows, behind one interface."""
    if isinstance(table, list | tuple):
        table = pl.DataFrame(table, orient="row", strict=False, infer_schema_length=None)
    elif isinstance(table, pl.LazyFrame):
        table = table.collect()
    try:
        return nw.from_native(table, eager_only=True)
    except TypeError:
        raise StarcastError(
            f"Expected a file's path, or a pandas or Polars table, not {type(table).__name__}."
        ) from None
    except nw.exceptions.DuplicateError:
        raise StarcastError("The table has two columns of one name. Rename one.") from None


def to_polars(column: nw.Series[Any]) -> pl.Series:
    """Goes through NumPy or Python values, as pandas's own conversion needs PyArrow."""
    if column.implementation.is_polars():
        return column.to_polars()
    missing = pl.Series(column.is_null().to_numpy())
    present = column.drop_nulls()
    if column.dtype.is_numeric() or column.dtype == nw.Datetime:
        values = pl.Series(present.to_numpy())
    else:
        values = pl.Series(present.to_list(), strict=False)
    if missing.any():
        return values.gather(((~missing).cum_sum().cast(pl.Int64) - 1).set(missing, None))
    return values


def like(table: Any, result: pl.DataFrame, *, same_rows: bool = False) -> Any:
    """`result` as the kind of table that `table` is; with `same_rows`, under its pandas index."""
    original = nw.from_native(table, eager_only=True, pass_through=True)
    if not isinstance(original, nw.DataFrame) or original.implementation.is_polars():
        return result
    columns = {column.name: column.to_numpy() for column in result}
    native = nw.from_dict(columns, backend=original.implementation).to_native()
    index = nw.maybe_get_index(original)
    return native.set_axis(index) if same_rows and index is not None else native
