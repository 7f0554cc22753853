"""The callers' ids, translated once into numbers from 0."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from numbers import Real
from types import NoneType
from typing import Any, Self

import numpy as np
import polars as pl

from starcast.data.arrays import Indices, slices
from starcast.errors import StarcastError

UNKNOWN = -1
# pandas saves 42 as 42.0, from a column that once had a gap. Each form is the other's fallback.
OTHER_FORMS = ((r"^(\d+)\.0$", "${1}"), (r"^(\d+)$", "${1}.0"))
WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,18}")
TEXT_CHUNK = 2**22  # ids that are held as text at a time
MAX_DICT_LOOKUPS = 200  # ids, which a dict finds sooner than Polars can start


def canonical(text: str) -> str:
    """The one form under which an id is stored or hashed."""
    return text[:-2] if text.endswith(".0") and text[:-2].isdecimal() else text


def spellings(text: str) -> list[str]:
    """All the forms of an id, the canonical one first."""
    plain = canonical(text)
    return [plain, f"{plain}.0"] if plain.isdecimal() else [plain]


@dataclass(frozen=True)
class Ids:
    """An id map: ids in the order of their numbers. 42 matches "42", but 7 does not match "007"."""

    text: pl.Series
    # Whether they came as integers, and so go back as integers. A text file leaves it open: None.
    integer: bool | None = False

    @classmethod
    def numbering(cls, column: pl.Series) -> tuple[Self, Indices]:
        """A column's distinct ids, and each row's number. Sorted, so row order does not matter."""
        categories = column
        if not isinstance(column.dtype, pl.Categorical):
            kind = pl.Categorical(pl.Categories.random())
            parts = (column[part].cast(pl.String) for part in slices(len(column), TEXT_CHUNK))
            categories = pl.concat([part.cast(kind) for part in parts], rechunk=False)
        distinct = categories.unique()
        distinct = distinct[distinct.cast(pl.String).arg_sort()]
        codes = categories.to_physical().to_numpy()
        numbers = np.empty(codes.max(initial=0) + 1, np.int32)
        numbers[distinct.to_physical().to_numpy()] = np.arange(len(distinct))
        return cls(distinct.cast(pl.String), column.dtype == pl.Int64), numbers[codes]

    @classmethod
    def in_order(cls, names: Sequence[str]) -> tuple[Self, Indices]:
        """Like `numbering`, for a list, in the order in which the ids first appear."""
        numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
        distinct = pl.Series(list(numbers), dtype=pl.String)
        return cls(distinct), np.array([numbers[name] for name in names], np.int32)

    def __len__(self) -> int:
        return len(self.text)

    def __contains__(self, text: str) -> bool:
        return text in self._numbers

    def __getitem__(self, numbers: Indices) -> Self:
        return replace(self, text=self.text[numbers])

    def numbers(self, column: pl.Series) -> Indices:
        """The number of each id in the column, or UNKNOWN."""
        is_plain = column.dtype in (pl.String, pl.Int64) and not column.has_nulls()
        if is_plain and len(column) <= MAX_DICT_LOOKUPS:
            return np.array([self._number(str(name)) for name in column.to_list()], np.int32)
        text = column.cast(pl.String)
        found = self._find(text)
        if found.has_nulls():
            for pattern, other in OTHER_FORMS:
                found = found.fill_null(self._find(text.str.replace(pattern, other)))
        return found.cast(pl.Int32).fill_null(UNKNOWN).to_numpy().astype(np.int32)

    def extended(self, column: pl.Series) -> Self:
        """With the column's unknown ids at the end, so that no number changes."""
        column = column.unique() if len(column) > MAX_DICT_LOOKUPS else column
        is_new = self.numbers(column) == UNKNOWN
        if not is_new.any():
            return self
        new = column.filter(is_new).cast(pl.String).unique().sort()
        return replace(self, text=pl.concat([self.text, new]))

    def as_written(self, text: str) -> str:
        """The form that an id has here, or would have."""
        return next((form for form in (text, *spellings(text)) if form in self), canonical(text))

    def label(self, text: str) -> str | int:
        """As an integer, where these came as integers and it can be one."""
        is_whole = self.integer and WHOLE_NUMBER.fullmatch(text) and abs(int(text)) < 2**63
        return int(text) if is_whole else text

    def labels(self) -> pl.Series:
        """The ids as the caller gave them. A column has one type, so one text id makes it text."""
        return self._integers if self.integer and self._integers is not None else self.text

    @property
    def are_integers(self) -> bool:
        return self.labels().dtype == pl.Int64

    @property
    def look_like_integers(self) -> bool:
        """Whether they came from a text file, in which pandas would read them as integers."""
        return self.integer is None and self._integers is not None

    def keep_type(self, others: pl.Series) -> pl.Series:
        """Which of the others could join these and leave their column's type as it is."""
        return are_whole(others) | (not self.are_integers)

    def _number(self, text: str) -> int:
        number = self._numbers.get(text)
        return self._numbers.get(self.as_written(text), UNKNOWN) if number is None else number

    def _find(self, text: pl.Series) -> pl.Series:
        return text.cast(self._enum, strict=False).to_physical()

    @cached_property
    def _integers(self) -> pl.Series | None:
        return self.text.cast(pl.Int64) if are_whole(self.text).all() else None

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {text: number for number, text in enumerate(self.text.to_list())}

    @cached_property
    def _enum(self) -> pl.Enum:
        return pl.Enum(self.text)


def are_whole(text: pl.Series) -> pl.Series:
    """Which are integers, and written as Python would write them."""
    return text.cast(pl.Int64, strict=False).cast(pl.String).eq_missing(text)


def as_ids(column: pl.Series) -> pl.Series:
    """Whole numbers as 64-bit integers, where they fit, and anything else as text."""
    if column.dtype == pl.Int64:
        return column
    if column.dtype.is_numeric():
        integers = column.cast(pl.Int64, strict=False)
        if integers.eq_missing(column).all():
            return integers
    return column.cast(pl.String)


def distinct_ids(values: Any, argument: str) -> pl.Series:
    """From an argument that takes one id or several."""
    is_table = isinstance(values, Mapping) or hasattr(values, "columns")
    ids = None if is_table else from_values(as_list(values))
    if ids is None or ids.has_nulls():
        raise StarcastError(f"{argument} must be an id, or one or more ids.")
    return as_ids(ids).unique(maintain_order=True) if len(ids) > 1 else as_ids(ids)


def united(columns: list[pl.Series]) -> pl.Series:
    """The distinct ids, in the order that they first appear; as text, unless all are integers."""
    if len({column.dtype for column in columns}) != 1:
        columns = [pl.Series(dtype=pl.String), *(column.cast(pl.String) for column in columns)]
    return pl.concat(columns).unique(maintain_order=True)


def as_list(values: Any) -> list[Any]:
    """One value or several."""
    if isinstance(values, np.ndarray):
        values = values.tolist()
    is_several = isinstance(values, Iterable) and not isinstance(values, str)
    return list(values) if is_several else [values]


def from_values(values: Iterable[Any]) -> pl.Series:
    """Python values as a column. Those of no plain type, such as UUIDs, become text."""
    plain = (str, Real, date, np.generic, NoneType)
    values = [value if isinstance(value, plain) else _as_text(value) for value in values]
    if len(set(map(type, values))) > 1:  # NumPy's scalars mix badly with others
        values = [value.item() if isinstance(value, np.generic) else value for value in values]
    return pl.Series(values, strict=False)


def _as_text(value: Any) -> str:
    """A list becomes tags."""
    is_list = isinstance(value, list | set | np.ndarray | pl.Series)
    return "|".join(map(str, value)) if is_list else str(value)
