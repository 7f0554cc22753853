"""Other libraries' tables into Polars, and back."""

from collections.abc import Iterable, Mapping
from datetime import date
from numbers import Real
from types import NoneType
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from starcast.errors import StarcastError, quote
from starcast.io.sources import Input, bare


def view(table: Any, least_width: int, wide: bool = False) -> nw.DataFrame[Any]:
    """A table, an array, a sparse matrix or a list of rows, behind one interface."""
    if hasattr(table, "tocoo"):
        cells = table.tocoo(copy=True)
        cells.sum_duplicates()  # as SciPy reads them
        table = pl.DataFrame({"user": cells.row, "item": cells.col, "rating": cells.data})
    elif isinstance(table, np.ndarray):
        table = _from_array(table)
    elif (
        wide
        and hasattr(table, "reset_index")
        and not table.index.equals(type(table)([0] * len(table)).index)
    ):
        table = table.rename_axis("user").reset_index()
    elif isinstance(table, list | tuple):
        if not all(isinstance(row, list | tuple) and len(row) == len(table[0]) for row in table):
            raise StarcastError("A list must hold rows: tuples that are all of one length.")
        columns = zip(*table, strict=True) if table else [()] * least_width
        table = pl.DataFrame({str(k): from_values(values) for k, values in enumerate(columns)})
    elif isinstance(table, pl.LazyFrame):
        table = table.collect()
    try:
        return nw.from_native(table, eager_only=True)
    except TypeError:
        raise StarcastError(
            f"Expected a path, a table, an array or a sparse matrix, not {type(table).__name__}."
        ) from None
    except nw.exceptions.DuplicateError:
        raise StarcastError("The table has two columns of one name. Rename one.") from None


def _from_array(array: np.ndarray) -> pl.DataFrame:
    if array.ndim != (1 if array.dtype.names else 2):
        raise StarcastError(f"An array must have rows and columns, not the shape {array.shape}.")
    names = array.dtype.names
    columns = (
        {name: array[name] for name in names}
        if names
        else {str(k): x for k, x in enumerate(np.asarray(array).T)}
    )
    return pl.DataFrame(
        {
            name: x
            if x.dtype.kind in "biufM"
            else from_values(x.astype(str) if x.dtype.kind == "S" else x.tolist())
            for name, x in columns.items()
        }
    )


def to_polars(column: nw.Series[Any]) -> pl.Series:
    """Goes through NumPy or Python values, as pandas's own conversion needs PyArrow."""
    if column.implementation.is_polars() or column.implementation.is_pyarrow():
        values = column.to_polars()
        if values.dtype in (pl.Categorical, pl.Enum, pl.Binary):
            return _as_text(values)
        is_odd = values.dtype in (pl.Object, pl.Duration) or values.dtype.is_nested()
        return from_values(values) if is_odd else values
    missing = pl.Series(column.is_null().to_numpy())
    present = column.drop_nulls()
    if column.dtype.is_numeric() or column.dtype == nw.Datetime:
        values = pl.Series(present.to_numpy())
    else:
        values = from_values(present.to_list())
    if missing.any():
        return values.gather(((~missing).cum_sum().cast(pl.Int64) - 1).set(missing, None))
    return values


def _as_text(column: pl.Series) -> pl.Series:
    try:
        return column.cast(pl.String)
    except pl.exceptions.PolarsError:
        raise StarcastError(
            f"The column {quote(column.name)} holds bytes that are not text. Give it as text, "
            "as with hex(id) in SQLite or encode(id, 'hex') in PostgreSQL."
        ) from None


def from_values(values: Iterable[Any]) -> pl.Series:
    """Python values as a column. Those of no plain type, such as UUIDs, become text."""
    plain = (str, Real, date, np.generic, NoneType)
    values = [value if isinstance(value, plain) else _text(value) for value in values]
    if len(set(map(type, values))) > 1:  # NumPy's scalars mix badly with others
        values = [value.item() if isinstance(value, np.generic) else value for value in values]
    return pl.Series(values, strict=False)


def as_ids(column: pl.Series) -> pl.Series:
    """Whole numbers as 64-bit integers, where they fit, and anything else as text."""
    if column.dtype.is_numeric():
        integers = column.cast(pl.Int64, strict=False)
        if integers.eq_missing(column).all():
            return integers
    return column.cast(pl.String)


def as_list(values: Any) -> list[Any]:
    """One value or several."""
    values = values.tolist() if isinstance(values, np.ndarray) else values
    return (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )


def as_listed(values: Any, name: str) -> pl.Series:
    """One id or several, each once."""
    ids = None if isinstance(values, Mapping) or is_table(values) else from_values(as_list(values))
    if ids is None or ids.has_nulls():
        raise StarcastError(f"{name} must be an id, or one or more ids.")
    return as_ids(ids).unique(maintain_order=True) if len(ids) > 1 else as_ids(ids)


def united(columns: list[pl.Series]) -> pl.Series:
    """The distinct ids, in the order that they first appear; as text, unless all are integers."""
    if len({column.dtype for column in columns}) != 1:
        columns = [pl.Series(dtype=pl.String), *(column.cast(pl.String) for column in columns)]
    return pl.concat(columns).unique(maintain_order=True)


def _text(value: Any) -> str:
    """A list becomes tags."""
    is_list = isinstance(value, list | set | np.ndarray | pl.Series)
    return "|".join(map(str, value)) if is_list else str(value)


def is_table(value: Any) -> bool:
    return isinstance(value, Input) or isinstance(
        nw.from_native(value, pass_through=True), nw.DataFrame | nw.LazyFrame
    )


def like(table: Any, result: pl.DataFrame, *, same_rows: bool = False) -> Any:
    """`result` as the kind of table that `table` is; with `same_rows`, under its pandas index."""
    original = nw.from_native(bare(table), eager_only=True, pass_through=True)
    if not isinstance(original, nw.DataFrame) or original.implementation.is_polars():
        return result
    columns = {column.name: column.to_numpy() for column in result}
    native = nw.from_dict(columns, backend=original.implementation).to_native()
    index = nw.maybe_get_index(original)
    return native.set_axis(index) if same_rows and index is not None else native
