"""Tables with a vector for each user or item, which take most of a model's memory.

Training works in float32. Once trained, such a table is quantised to one byte for each number,
and the products here widen only the rows that they read.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray

from starcast.data.arrays import Floats, Indices, slices, type_hints
from starcast.data.matrix import UserItemMatrix

CHUNK = 2**17  # numbers that stay in cache as floats
FEW_VECTORS, FEW_ROWS = 16, 256  # BLAS multiplies so few without first repacking them


@dataclass(frozen=True)
class Quantised:
    """codes × each row's scale. Indexing it by rows gives floats."""

    codes: NDArray[np.int8]
    scales: Floats

    @classmethod
    def of(cls, values: Floats) -> Self:
        codes, scales = np.empty(values.shape, np.int8), np.empty(len(values), np.float32)
        for chunk in _chunks(values):
            rows = values[chunk].astype(np.float32).T
            scales[chunk] = np.abs(rows).max(tuple(range(rows.ndim - 1)), initial=0) / 127
            with np.errstate(invalid="ignore"):  # a row that has diverged shows in its scale
                codes[chunk] = np.rint(rows / scales[chunk].clip(min=1e-30)).T
        return cls(codes, scales)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.codes.shape

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> Floats:
        values, scales = self.codes[rows].astype(np.float32), self.scales[rows]
        values *= np.expand_dims(scales, tuple(range(scales.ndim, values.ndim)))
        return values

    def reshape(self, *shape: int) -> Self:
        """With as many rows."""
        return replace(self, codes=self.codes.reshape(shape))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return self[:].astype(dtype or np.float32, copy=False)


# A dataclass's field that holds an array, or a tensor in training, until it is `quantised`.
type Vectors = Annotated[Any, Quantised]


def quantised[T](fitted: T) -> T:
    """With every field of the type `Vectors` quantised, in nested dataclasses and lists too."""
    return _converted(fitted, lambda x: x if isinstance(x, Quantised) else Quantised.of(x))


def widened[T](fitted: T) -> T:
    """The reverse, for training to go on from."""
    return _converted(fitted, lambda x: np.asarray(x, np.float32))


def scaled_rows(table: Vectors, rows: Indices, factors: Floats) -> Floats:
    """table[rows] × factors[:, None]"""
    values = _codes(table, rows)
    values *= (_scales(table, rows) * factors).astype(np.float32)[:, None]
    return values


def dots(vectors: Floats, table: Vectors) -> Floats:
    """vectors @ table.T"""
    if not isinstance(table, Quantised):
        return vectors @ table.T
    if len(vectors) <= FEW_VECTORS:
        columns = np.ascontiguousarray(vectors.T)
        parts = [table.codes[x].astype(np.float32) @ columns for x in slices(len(table), FEW_ROWS)]
        return np.multiply(np.concatenate(parts).T, table.scales, order="C")
    products = np.empty((len(vectors), len(table)), np.float32)
    for chunk in _chunks(table):
        np.matmul(vectors, table.codes[chunk].astype(np.float32).T, out=products[:, chunk])
    products *= table.scales
    return products


def pair_dots(of_users: Vectors, users: Indices, of_items: Vectors, items: Indices) -> Floats:
    """Channels × pairs: of_users[user] · of_items[item]. Either table may have a channel axis.

    Where the pairs are lists of one length, each user's vectors are read once.
    """
    length = _list_length(users)
    users, lists = users[::length], items.reshape(-1, length)
    width = of_users.shape[-1]
    n_channels = max(_row_size(of_users), _row_size(of_items)) // width
    products = np.empty((*lists.shape, n_channels), np.float32)
    size = _row_size(of_users) + length * _row_size(of_items)
    for chunk in slices(len(users), CHUNK // size + 1) if len(users) else ():
        own = _codes(of_users, users[chunk]).reshape(len(users[chunk]), -1, width)
        others = _codes(of_items, lists[chunk]).reshape(len(own), -1, width)
        if length == 1:  # a matrix product would be slow to start for each
            products[chunk, 0] = np.vecdot(others, own)
        else:
            products[chunk] = (others @ own.mT).reshape(len(own), length, -1)
    products *= (_scales(of_users, users[:, None]) * _scales(of_items, lists))[..., None]
    return products.reshape(len(items), n_channels).T


def user_sums(entries: UserItemMatrix, rows: Indices, weights: Floats, table: Vectors) -> Floats:
    """For each user, Σ weight × table[row] over their entries.

    `weights` is entries × channels if the table has a channel axis, and the channels are summed.
    """
    width = table.shape[-1]
    weights = (weights.T * _scales(table, rows)).T.astype(np.float32, order="C")
    sums = np.zeros((entries.n_users, width), np.float32)
    step = CHUNK // _row_size(table) + 1
    for user, own in entries.by_user():
        for start in range(own.start, own.stop, step):
            chunk = slice(start, min(start + step, own.stop))
            sums[user] += weights[chunk].ravel() @ _codes(table, rows[chunk]).reshape(-1, width)
    return sums


def _list_length(users: Indices) -> int:
    """How many pairs each user has in a row, if that is the same for all. Otherwise 1."""
    if len(users) < 2 or users[0] != users[1]:
        return 1
    length = int((users != users[0]).argmax()) or len(users)
    is_even = len(users) % length == 0 and (users[::length] == users.reshape(-1, length).T).all()
    return length if is_even else 1


def _codes(table: Vectors, rows: Indices) -> Floats:
    """The rows, before their `_scales`."""
    codes = table.codes if isinstance(table, Quantised) else table
    return codes[rows].astype(np.float32, copy=False)


def _scales(table: Vectors, rows: Indices) -> Floats:
    return table.scales[rows] if isinstance(table, Quantised) else np.ones(rows.shape, np.float32)


def _row_size(table: Vectors) -> int:
    return max(math.prod(table.shape[1:]), 1)


def _chunks(table: Vectors) -> list[slice]:
    return slices(len(table), CHUNK // _row_size(table) + 1)


def _converted(value: Any, convert: Callable[[Any], Any]) -> Any:
    """What holds no vectors is given back as it is."""
    if isinstance(value, list):
        converted = [_converted(part, convert) for part in value]
        return value if all(map(operator.is_, value, converted, strict=False)) else converted
    if not is_dataclass(value) or isinstance(value, type):
        return value
    hints, changes = type_hints(type(value)), {}
    for field in fields(value):
        old = getattr(value, field.name)
        new = convert(old) if hints[field.name] == Vectors else _converted(old, convert)
        if new is not old:
            changes[field.name] = new
    return replace(value, **changes) if changes else value
