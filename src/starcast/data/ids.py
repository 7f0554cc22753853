"""The callers' ids, translated once into numbers from 0."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from starcast.data.arrays import Indices

UNKNOWN = -1
# pandas saves 42 as 42.0, from a column that once had a gap.
OTHER_FORMS = ((r"^(\d+)\.0$", ""), (r"^(\d+)$", ".0"))
FEW = 200  # ids, which a dict finds sooner than Polars can start


def canonical(text: str) -> str:
    """The one form under which an id is stored or hashed."""
    return text[:-2] if text.endswith(".0") and text[:-2].isdecimal() else text


def spellings(text: str) -> list[str]:
    """All the forms of an id, the canonical one first."""
    plain = canonical(text)
    return [plain, f"{plain}.0"] if plain.isdecimal() else [plain]


@dataclass(frozen=True)
class Ids:
    """Ids in the order of their numbers. They match as text: 42 is "42", but 7 is not "007"."""

    text: pl.Series
    integer: bool = False  # they came as integers, and each that is one goes back as one

    @classmethod
    def numbering(cls, column: pl.Series) -> tuple[Self, Indices]:
        """A column's distinct ids, and each row's number. Sorted, so row order does not matter."""
        codes = column.cast(pl.String).cast(pl.Categorical(pl.Categories.random()))
        distinct, places = codes.unique(), codes.to_physical().to_numpy()
        order, numbers = (
            distinct.cast(pl.String).arg_sort(),
            np.empty(places.max(initial=0) + 1, np.int32),
        )
        numbers[distinct[order].to_physical().to_numpy()] = np.arange(len(order))
        return cls(distinct[order].cast(pl.String), column.dtype == pl.Int64), numbers[places]

    def __len__(self) -> int:
        return len(self.text)

    def __contains__(self, text: str) -> bool:
        return text in self._places

    def __getitem__(self, numbers: Indices) -> Self:
        return replace(self, text=self.text[numbers])

    def numbers(self, column: pl.Series) -> Indices:
        """The number of each id in the column, or UNKNOWN."""
        if len(column) <= FEW and column.dtype in (pl.String, pl.Int64) and not column.has_nulls():
            return np.array([self._place(str(x)) for x in column.to_list()], np.int32)
        text = column.cast(pl.String)
        found = self._find(text)
        if found.has_nulls():
            for pattern, other in OTHER_FORMS:
                found = found.fill_null(self._find(text.str.replace(pattern, "${1}" + other)))
        return found.cast(pl.Int32).fill_null(UNKNOWN).to_numpy().astype(np.int32)

    def extended(self, column: pl.Series) -> Self:
        """With the column's unknown ids at the end, so that no number changes."""
        distinct = column.cast(pl.String).unique()
        new = distinct.filter(self.numbers(distinct) == UNKNOWN).sort()
        return replace(self, text=pl.concat([self.text, new]))

    def sorted(self) -> Self:
        return replace(self, text=self.text.sort())

    def as_written(self, text: str) -> str:
        """The form that an id has here, or would have."""
        return next((form for form in (text, *spellings(text)) if form in self), canonical(text))

    def label(self, text: str) -> str | int:
        """As an integer, where these came as integers and it can be one."""
        is_whole = re.fullmatch(r"0|-?[1-9][0-9]{0,18}", text) and abs(int(text)) < 2**63
        return int(text) if self.integer and is_whole else text

    def labels(self) -> pl.Series:
        """The ids as the caller gave them. A column has one type, so one text id makes it text."""
        return self._labels

    @property
    def are_integers(self) -> bool:
        return self._labels.dtype == pl.Int64

    def keep_type(self, others: pl.Series) -> pl.Series:
        """Which of the others could join these and leave their column's type as it is."""
        return _are_whole(others) | (not self.are_integers)

    @cached_property
    def _labels(self) -> pl.Series:
        can_cast = self.integer and _are_whole(self.text).all()
        return self.text.cast(pl.Int64) if can_cast else self.text

    def _place(self, text: str) -> int:
        place = self._places.get(text)
        return self._places.get(self.as_written(text), UNKNOWN) if place is None else place

    def _find(self, text: pl.Series) -> pl.Series:
        return text.cast(self._lookup, strict=False).to_physical()

    @cached_property
    def _places(self) -> dict[str, int]:
        return {text: number for number, text in enumerate(self.text.to_list())}

    @cached_property
    def _lookup(self) -> pl.Enum:
        return pl.Enum(self.text)


def _are_whole(text: pl.Series) -> pl.Series:
    return text.cast(pl.Int64, strict=False).cast(pl.String).eq_missing(text)
