"""Users' and items' attributes: from a table of text to features that a model can use.

A column is numeric if most of its cells are numbers, and they take many values. It then becomes a
few piecewise-linear features along its quantiles. Any other column holds tags, divided by `|`, `,`
or `;`, and becomes a multi-hot vector. A category is a lone tag.
"""

import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from starcast.data.arrays import Floats, Mask
from starcast.data.ids import UNKNOWN, Ids
from starcast.data.ratings import Attributes
from starcast.errors import count

ID, TITLE, YEAR = ":id", ":title", ":year"  # no heading can be one of these
VECTOR = ":vector:"  # goes before the heading of a column of ready vectors
AVAILABLE = "available"
AVAILABILITY = dict.fromkeys(["true", "t", "yes", "y", "available", "instock"], True)
AVAILABILITY |= dict.fromkeys(
    ["false", "f", "no", "n", "unavailable", "outofstock", "soldout"], False
)
MAX_CODES = 24  # a column of so few numbers holds codes, such as occupations
KNOTS = 8
MIN_TAG_COUNT = 4  # rated users or items, for a tag to become a feature
MAX_TAGS = 160


def aligned(table: pl.DataFrame, ids: Ids) -> pl.DataFrame:
    """A row for each of the ids, in their order; empty where the table has none."""
    listed = table.with_columns(pl.Series(ID, ids.numbers(table[ID]))).filter(pl.col(ID) != UNKNOWN)
    numbers = pl.DataFrame({ID: np.arange(len(ids), dtype=np.int32)})
    return numbers.join(listed.unique(ID, keep="last"), ID, "left", maintain_order="left")


def upsert(older: pl.DataFrame, newer: pl.DataFrame) -> pl.DataFrame:
    """A row for each id, with the newest value of each attribute. Empty text clears one."""
    both = pl.concat([older, newer], how="diagonal")
    newest = both.group_by(ID, maintain_order=True).agg(pl.all().drop_nulls().last())
    return newest.with_columns(pl.col(pl.String).replace("", None))


def availability(column: pl.Series) -> pl.Series:
    """True or false, or null for a cell that says neither. A number is the stock."""
    words = column.str.to_lowercase().str.replace_all("[ _-]", "")
    said = words.replace_strict(AVAILABILITY, default=None, return_dtype=pl.Boolean)
    return said.fill_null(column.cast(pl.Float64, strict=False) > 0)


def attribute_name(heading: str) -> str:
    """The same however it is written: Release Year is release_year."""
    return "_".join(re.findall(r"[^\W_]+", heading.lower()))


def attribute_names(table: pl.DataFrame) -> list[str]:
    return [name for name in table.columns if name not in (ID, TITLE, *vector_names(table))]


def vector_names(table: pl.DataFrame) -> list[str]:
    return [name for name in table.columns if name.startswith(VECTOR)]


@dataclass(frozen=True)
class FeatureEncoder:
    """How a model reads attributes. It is fixed in training, so weights keep their meaning."""

    tags: dict[str, list[str]]
    knots: dict[str, list[float]]
    unused: list[str]
    centres: list[float]  # each feature's mean, where its column is filled in

    @classmethod
    def fit(cls, table: pl.DataFrame, is_rated: Mask) -> Self:
        rows = table.filter(is_rated)
        knots, candidates = {}, []
        for name in attribute_names(table):
            numbers = as_numbers(rows[name])
            if numbers.count() > 0.8 * rows[name].count() and numbers.n_unique() > MAX_CODES:
                quantiles = np.quantile(numbers.drop_nulls(), np.linspace(0.02, 0.98, KNOTS))
                knots[name] = np.unique(quantiles).tolist()
            else:
                counts = as_tags(rows[name])["tag"].value_counts().rows()
                candidates += [
                    (-n, name, tag) for tag, n in counts if MIN_TAG_COUNT <= n < len(rows)
                ]
        tags: dict[str, list[str]] = {}
        for _, name, tag in sorted(candidates)[:MAX_TAGS]:
            tags.setdefault(name, []).append(tag)
        unused = [name for name in attribute_names(table) if name not in tags | knots]
        encoder = cls(tags, knots, unused, [])
        means = [np.nanmean(part, axis=0) for part in encoder._uncentred(rows)]
        return replace(encoder, centres=[float(mean) for part in means for mean in part])

    def summary(self) -> dict[str, str]:
        """How each column is read."""
        readings = {name: count(len(tags), "tag") for name, tags in self.tags.items()}
        readings |= dict.fromkeys(self.knots, "numbers") | dict.fromkeys(self.unused, "unused")
        return {"year in title" if name == YEAR else name: how for name, how in readings.items()}

    def encode(self, table: pl.DataFrame) -> Attributes:
        """Centred, so that an empty cell says nothing."""
        parts = self._uncentred(table)
        values = np.hstack([np.zeros((len(table), 0)), *parts]) - self.centres
        groups = np.arange(len(parts)).repeat([part.shape[1] for part in parts])
        return Attributes(np.nan_to_num(values).astype(np.float32), groups)

    def _uncentred(self, table: pl.DataFrame) -> list[Floats]:
        """Each column's features, NaN where its cell is empty."""
        parts = []
        for name, tags in self.tags.items():
            tag_number = pl.col("tag").cast(pl.Enum(tags), strict=False).to_physical()
            rows, columns = as_tags(table[name]).with_columns(tag_number).drop_nulls().to_numpy().T
            multi_hot = np.zeros((len(table), len(tags)), np.float32)
            multi_hot[rows, columns] = 1
            multi_hot[table[name].is_null().to_numpy()] = np.nan
            parts.append(multi_hot)
        for name, knots in self.knots.items():
            numbers = as_numbers(table[name]).to_numpy()
            ramps = np.column_stack([np.interp(numbers, knots, row) for row in np.eye(len(knots))])
            parts.append(np.where(np.isnan(numbers)[:, None], np.nan, ramps))
        return parts


def as_numbers(column: pl.Series) -> pl.Series:
    """`$1,200`, `3,5`, `$1.5M` and `90 min` are numbers. `n/a` and the like are null."""
    number = r"^\p{Sc}?\s*([-+]?[\d.,]+(?:[eE][-+]?\d+)?)\s*\D{0,8}$"
    text = column.str.normalize("NFKC").str.extract(number)
    has_thousands = text.str.contains(r"^[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$")
    text = text.str.replace_all(",", "").zip_with(has_thousands, text.str.replace(",", "."))
    suffix = column.str.extract(r"\d\s?([kKMB])$").str.to_uppercase()
    factors = suffix.replace_strict(
        {"K": 1e3, "M": 1e6, "B": 1e9}, default=1, return_dtype=pl.Float64
    )
    numbers = text.cast(pl.Float64, strict=False) * factors
    return numbers.set(~numbers.is_finite().fill_null(False), None)


def as_tags(column: pl.Series) -> pl.DataFrame:
    """`index, tag`, a row for each. `Comedy` and `comedy` are one tag, as are `7` and `7.0`."""
    lists = column.str.normalize("NFKC").str.replace_all("[,;]", "|").str.split("|")
    tags = lists.to_frame("tag").with_row_index().explode("tag")
    bare = pl.col("tag").str.strip_chars("[]'\" \t\n").str.to_lowercase()
    tags = tags.with_columns(bare.str.replace(r"^(\d+)\.0$", "$1"))
    return tags.filter(pl.col("tag") != "").unique()
