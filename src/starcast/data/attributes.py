"""What is known of users or items: from a table of text to numbers that a model can use.

A column is numbers if most of its cells are, and they take many values: it becomes a few ramps
along its quantiles. Any other column is tags, parted by `|`, `,` or `;`. A category is a lone tag.
"""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import polars as pl

from starcast.data.arrays import Floats, Mask
from starcast.data.ids import UNKNOWN, Ids
from starcast.data.ratings import Attributes
from starcast.errors import StarcastError
from starcast.io.sources import Source
from starcast.io.tabular.columns import ITEMS, USERS
from starcast.io.tabular.table import Table

ID, TITLE, YEAR = ":id", ":title", ":year"  # no heading can be one of these
MOST_CODES = 24  # a column of so few numbers holds codes, such as occupations
KNOTS = 8
LEAST_HOLDERS = 4  # rated users or items, for a tag to count
MOST_TAGS = 160
GENRES = (  # of MovieLens 100K
    "unknown Action Adventure Animation Children's Comedy Crime Documentary Drama Fantasy "
    "Film-Noir Horror Musical Mystery Romance Sci-Fi Thriller War Western"
)


def read_attributes(source: Source, role: Literal["user", "item"]) -> pl.DataFrame:
    """A row of text for each id. Of one listed twice, tags add up and the rest is replaced."""
    table = Table.read(source, ITEMS if role == "item" else USERS)
    cells = table.cells.drop("row").with_columns(table.ids(role)).cast(pl.String)
    if (
        table.file
        and not table.header
        and not any(c.isdigit() for c in str(cells.row(0)))
        and cells[role].str.contains(r"\d").any()
    ):
        raise StarcastError(f"{table.name} has no {role} column in its header. Name it {role!r}.")
    names = {role: ID, "title": TITLE}
    cells = cells.rename(lambda name: names.get(name, name.removeprefix("+")))
    if not table.header and role == "item":
        cells = _as_in_movielens(cells)
    if TITLE in cells:
        years = cells[TITLE].str.extract(r"\(([12]\d{3})\)$")  # as MovieLens has them
        cells = cells.with_columns(years.alias(YEAR)) if years.count() > len(years) / 2 else cells
    if not cells[ID].is_duplicated().any():
        return cells
    tagged = [name for name in traits(cells) if not as_numbers(cells[name]).count()]
    joined = pl.col(tagged).drop_nulls().unique(maintain_order=True).str.join("|").replace("", None)
    rest = pl.exclude(ID, *tagged).drop_nulls().last()
    return cells.group_by(ID, maintain_order=True).agg(joined, rest).select(cells.columns)


def _as_in_movielens(cells: pl.DataFrame) -> pl.DataFrame:
    """Its item files have no header, and end in the genres: as tags, or as a flag for each."""
    flags, genres = cells.columns[5:], GENRES.split()
    if len(flags) == len(genres) and all(cells[name].is_in(["0", "1"]).all() for name in flags):
        tags = (
            pl.when(pl.col(f) == "1").then(pl.lit(g)) for f, g in zip(flags, genres, strict=True)
        )
        return cells.select(ID, TITLE, genres=pl.concat_str(tags, separator="|", ignore_nulls=True))
    return cells.rename({cells.columns[2]: "genres"}) if cells.width == 3 else cells


def aligned(table: pl.DataFrame, ids: Ids) -> pl.DataFrame:
    """A row for each of the ids, in their order; empty where the table has none."""
    listed = table.with_columns(pl.Series(ID, ids.numbers(table[ID]))).filter(pl.col(ID) != UNKNOWN)
    numbers = pl.DataFrame({ID: np.arange(len(ids), dtype=np.int32)})
    return numbers.join(listed.unique(ID, keep="last"), ID, "left", maintain_order="left")


def traits(table: pl.DataFrame) -> list[str]:
    return [name for name in table.columns if name not in (ID, TITLE)]


@dataclass(frozen=True)
class Vocabulary:
    """How a model reads attributes. It is fixed in training, so weights keep their meaning."""

    tags: dict[str, list[str]]
    knots: dict[str, list[float]]
    unused: list[str]
    centres: list[float]  # of each feature, where its column is filled in

    @classmethod
    def of(cls, table: pl.DataFrame, rated: Mask) -> Self:
        knots, counts, holders = {}, [], table.filter(rated)
        for name in traits(table):
            numbers = as_numbers(holders[name])
            if numbers.count() > 0.8 * holders[name].count() and numbers.n_unique() > MOST_CODES:
                shares = np.linspace(0.02, 0.98, KNOTS)
                knots[name] = np.unique(np.quantile(numbers.drop_nulls(), shares)).tolist()
            else:
                held = as_tags(holders[name])["tag"].value_counts().rows()
                counts += [(-n, name, tag) for tag, n in held if LEAST_HOLDERS <= n < len(holders)]
        tags: dict[str, list[str]] = {}
        for _, name, tag in sorted(counts)[:MOST_TAGS]:
            tags.setdefault(name, []).append(tag)
        unused = [name for name in traits(table) if name not in tags | knots]
        parts = cls(tags, knots, unused, [])._raw(holders)
        return cls(
            tags, knots, unused, [float(x) for part in parts for x in np.nanmean(part, axis=0)]
        )

    def summary(self) -> dict[str, str]:
        """How each column is read."""
        readings = {
            name: f"{len(tags)} tag{'s' * (len(tags) > 1)}" for name, tags in self.tags.items()
        }
        readings |= dict.fromkeys(self.knots, "numbers") | dict.fromkeys(self.unused, "unused")
        return {"year in title" if name == YEAR else name: how for name, how in readings.items()}

    def encode(self, table: pl.DataFrame) -> Attributes:
        """Centred, so that an empty cell says nothing."""
        parts = self._raw(table)
        values = np.hstack([np.zeros((len(table), 0)), *parts]) - self.centres
        groups = np.arange(len(parts)).repeat([part.shape[1] for part in parts])
        return Attributes(np.nan_to_num(values).astype(np.float32), groups)

    def _raw(self, table: pl.DataFrame) -> list[Floats]:
        """Each column's features, NaN where its cell is empty."""
        parts = []
        for name, tags in self.tags.items():
            held = as_tags(table[name]).with_columns(
                pl.col("tag").cast(pl.Enum(tags), strict=False)
            )
            rows, columns = held.drop_nulls().select(pl.all().to_physical()).to_numpy().T
            part = np.zeros((len(table), len(tags)), np.float32)
            part[rows, columns], part[table[name].is_null().to_numpy()] = 1, np.nan
            parts.append(part)
        for name, knots in self.knots.items():
            numbers = as_numbers(table[name]).to_numpy()
            ramps = np.column_stack([np.interp(numbers, knots, row) for row in np.eye(len(knots))])
            parts.append(np.where(np.isnan(numbers)[:, None], np.nan, ramps))
        return parts


def as_numbers(column: pl.Series) -> pl.Series:
    """`$1,200`, `3,5` and `90 min` are numbers. `n/a` and the like are null."""
    text = column.str.normalize("NFKC").str.extract(
        r"^\p{Sc}?\s*([-+]?[\d.,]+(?:[eE][-+]?\d+)?)\s*\D{0,8}$"
    )
    thousands = text.str.contains(r"^[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$")
    text = text.str.replace_all(",", "").zip_with(thousands, text.str.replace(",", "."))
    numbers = text.cast(pl.Float64, strict=False)
    return numbers.set(~numbers.is_finite().fill_null(False), None)


def as_tags(column: pl.Series) -> pl.DataFrame:
    """A row for each place and tag. `Comedy` and `comedy` are one tag, as are `7` and `7.0`."""
    tags = (
        column.str.normalize("NFKC")
        .str.replace_all("[,;]", "|")
        .str.split("|")
        .to_frame("tag")
        .with_row_index()
        .explode("tag")
    )
    tag = (
        pl.col("tag")
        .str.strip_chars("[]'\" \t\n")
        .str.to_lowercase()
        .str.replace(r"^(\d+)\.0$", "$1")
    )
    return tags.with_columns(tag).filter(pl.col("tag") != "").unique()
