"""Other libraries' tables into Polars, and back."""

from typing import Any

import narwhals as nw
import numpy as np
import polars as pl
lazy import pandas as pd

from starcast.data.ids import Ids, are_whole, from_values
from starcast.errors import StarcastError, quote
from starcast.io.sources import Input, unwrap


def view(table: Any, min_width: int, wide: bool = False) -> nw.DataFrame[Any]:
    """A table, an array, a sparse matrix or a list of rows, as a Narwhals frame."""
    if hasattr(table, "tocoo"):
        cells = table.tocoo()  # which keeps any repeats apart, and in order
        table = pl.DataFrame({"user": cells.row, "item": cells.col, "rating": cells.data})
    elif isinstance(table, np.ndarray):
        table = _from_array(table)
    elif isinstance(table, list | tuple):
        if not all(isinstance(row, list | tuple) and len(row) == len(table[0]) for row in table):
            raise StarcastError("A list must hold rows: tuples that are all of one length.")
        columns = zip(*table, strict=True) if table else [()] * min_width
        table = pl.DataFrame({str(k): from_values(values) for k, values in enumerate(columns)})
    elif isinstance(table, pl.LazyFrame):
        table = table.collect()
    elif wide and _has_own_index(table):
        table = table.rename_axis("user").reset_index()
    try:
        return nw.from_native(table, eager_only=True)
    except TypeError:
        raise StarcastError(
            f"Expected a path, a table, an array or a sparse matrix, not {type(table).__name__}."
        ) from None
    except nw.exceptions.DuplicateError:
        raise StarcastError("The table has two columns of one name. Rename one.") from None


def _has_own_index(table: Any) -> bool:
    """Whether it is a pandas table whose index is not the default 0, 1, 2, ..."""
    is_pandas = hasattr(table, "reset_index")
    return is_pandas and not table.index.equals(table.reset_index(drop=True).index)


def _from_array(array: np.ndarray) -> pl.DataFrame:
    if array.ndim != (1 if array.dtype.names else 2):
        raise StarcastError(f"An array must have rows and columns, not the shape {array.shape}.")
    if array.dtype.names:
        return pl.DataFrame({name: _from_vector(array[name]) for name in array.dtype.names})
    columns = np.asarray(array).T
    return pl.DataFrame({str(k): _from_vector(column) for k, column in enumerate(columns)})


def _from_vector(vector: np.ndarray) -> np.ndarray | pl.Series:
    if vector.dtype.kind in "biufM":  # booleans, numbers and times, which Polars takes as they are
        return vector
    return from_values(vector.astype(str) if vector.dtype.kind == "S" else vector.tolist())


def to_polars(column: nw.Series[Any]) -> pl.Series:
    """Any library's column as a Polars column of numbers, times or text."""
    if column.implementation.is_polars() or column.implementation.is_pyarrow():
        values = column.to_polars()
        if isinstance(values.dtype, pl.Categorical | pl.Enum | pl.Binary):
            return _as_text(values)
        has_objects = values.dtype in (pl.Object, pl.Duration) or values.dtype.is_nested()
        return from_values(values) if has_objects else values
    # pandas's own conversion needs PyArrow, so this goes through NumPy or Python values.
    present = column.drop_nulls()
    if column.dtype.is_numeric() or column.dtype == nw.Datetime:
        values = pl.Series(present.to_numpy())
    else:
        values = from_values(present.to_list())
    missing = pl.Series(column.is_null().to_numpy())
    if not missing.any():
        return values
    index_in_values = (~missing).cum_sum().cast(pl.Int64) - 1
    return values.gather(index_in_values.set(missing, None))


def _as_text(column: pl.Series) -> pl.Series:
    try:
        return column.cast(pl.String)
    except pl.exceptions.PolarsError:
        raise StarcastError(
            f"The column {quote(column.name)} holds bytes that are not text. Give it as text, "
            "as with hex(id) in SQLite or encode(id, 'hex') in PostgreSQL."
        ) from None


def cast_to_float(column: pl.Series, decimal_comma: bool = True) -> pl.Series:
    """A column as floats, null where a value is no number. With `decimal_comma`, 3,5 is 3.5."""
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        return column.cast(pl.Float64, strict=False)
    text = column.cast(pl.String)
    numbers = text.cast(pl.Float64, strict=False)
    if not decimal_comma or numbers.null_count() == text.null_count():
        return numbers
    return text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)


def is_table(value: Any) -> bool:
    frame = nw.from_native(value, pass_through=True)
    return isinstance(frame, Input | nw.DataFrame | nw.LazyFrame)


def like(table: Any, result: pl.DataFrame, *, same_rows: bool = False) -> Any:
    """`result` as the kind of table that `table` is; with `same_rows`, under its pandas index."""
    original = nw.from_native(unwrap(table), eager_only=True, pass_through=True)
    if not isinstance(original, nw.DataFrame) or original.implementation.is_polars():
        return result
    columns = {column.name: column.to_numpy() for column in result}
    native = nw.from_dict(columns, backend=original.implementation).to_native()
    index = nw.maybe_get_index(original)
    return native.set_axis(index) if same_rows and index is not None else native


def with_integer_ids(table: pl.DataFrame, columns: dict[str, Ids]) -> pl.DataFrame:
    """Ids that all look like integers become those, as `pandas.read_csv` would have read them."""
    for name, ids in columns.items():
        is_text = table.schema.get(name) == pl.String
        if is_text and ids.look_like_integers and are_whole(table[name]).all():
            table = table.cast({name: pl.Int64})
    return table


def to_pandas(table: pl.DataFrame, same_rows_as: Any = None) -> Any:
    """Through NumPy, since Polars' own conversion needs PyArrow. It keeps a pandas index."""
    arrays = {column.name: column.to_numpy() for column in table}
    columns = {name: list(array) if array.ndim > 1 else array for name, array in arrays.items()}
    source = unwrap(same_rows_as)
    return pd.DataFrame(columns, index=source.index if isinstance(source, pd.DataFrame) else None)
