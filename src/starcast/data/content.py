"""What items are, apart from who has used them: the terms of their text, and any ready vectors.

Each column of the item table gives several fields, and training finds out which of them matter:

    tags          the cell, divided by `|`, `,` or `;`
    words         each character is one, in scripts that have no spaces
    word pairs
    first word    of a title, where it is often the brand
    size          of a number, to within a factor of √2
"""

import zlib
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from starcast.data.arrays import Floats, Indices, slices
from starcast.data.features import AVAILABLE, ID, TITLE, as_numbers, as_tags, vector_names

MAX_WORDS = 150  # of a cell
MAX_TAG_LENGTH = 60
CELL_CHUNK = 2**16
MARKUP = r"&#?\w+;|<[^<>]{1,80}>|\w+://\S+"  # HTML and links
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
WORD = rf"[{UNSPACED}]|[\w--[_{UNSPACED}]]+"

Hashes = NDArray[np.uint32]


@dataclass(frozen=True)
class ItemContent:
    """An entry for each term of each item. Fields and terms are known by their hashes."""

    items: Indices
    fields: Hashes
    terms: Hashes  # the same word is another term in another field
    counts: Floats
    vectors: Floats  # items × dimensions, of which there may be none; 0 for an item with no vector

    @classmethod
    def of(cls, table: pl.DataFrame) -> Self:
        """From a row of text for each item."""
        vectors = vector_names(table)
        texts = table.drop(ID, AVAILABLE, *vectors, strict=False)
        cells = pl.DataFrame(schema={"item": pl.UInt32, "column": pl.String, "text": pl.String})
        if texts.width:
            by_place = texts.select(pl.nth(n).alias(str(n)) for n in range(texts.width))
            cells = by_place.with_row_index("item").unpivot(
                index="item", variable_name="column", value_name="text"
            )
            names = {str(place): name for place, name in enumerate(texts.columns)}
            cells = cells.drop_nulls().with_columns(pl.col("column").replace(names))
        entries = pl.concat(_entries(cells[chunk]) for chunk in slices(len(cells), CELL_CHUNK))
        entries = entries.sort("item", "term")
        return cls(
            entries["item"].to_numpy().astype(np.int32),
            entries["field"].to_numpy(),
            entries["term"].to_numpy(),
            entries["len"].to_numpy().astype(np.float32),
            _vectors(table[vectors[0]]) if vectors else np.zeros((len(table), 0), np.float32),
        )

    def __len__(self) -> int:
        return len(self.vectors)


def _entries(cells: pl.DataFrame) -> pl.DataFrame:
    """`item, field, term, len`, from `item, column, text`."""
    cells = cells.with_columns(number=as_numbers(cells["text"]))
    cells = cells.with_columns(pl.col("text").str.replace_all(MARKUP, " "))
    tags = as_tags(cells["text"]).filter(pl.col("tag").str.len_chars() <= MAX_TAG_LENGTH)
    tags = cells[tags["index"]].with_columns(text=tags["tag"])

    text = pl.col("text")
    in_words = text.str.normalize("NFKC").str.to_lowercase().str.extract_all(WORD)
    words = cells.filter(pl.col("number").is_null() | (pl.col("column") == TITLE))
    words = words.with_columns(in_words.list.head(MAX_WORDS)).with_row_index().explode("text")
    is_first = pl.col("index").ne_missing(pl.col("index").shift())
    size = (2 * pl.col("number").log(2)).floor().cast(pl.String)
    kinds = {
        "tags": tags.filter(pl.col("column") != TITLE),
        "words": words,
        "word pairs": words.with_columns(text=text.shift() + " " + text).filter(~is_first),
        "first word": words.filter(is_first & (pl.col("column") == TITLE)),
        "size": cells.filter(pl.col("number") > 0).with_columns(text=size),
    }
    terms = pl.concat(
        part.select("item", field=pl.col("column") + f"\0{kind}\0", term="text").drop_nulls()
        for kind, part in kinds.items()
    )
    hashed = terms.with_columns(
        field=_hashes(terms["field"]), term=_hashes(terms["field"] + terms["term"])
    )
    return hashed.group_by("item", "field", "term").len()


def _hashes(texts: pl.Series) -> pl.Series:
    """Polars' own hashes change with its version, and these are stored."""
    distinct = texts.unique()
    hashes = pl.Series([zlib.crc32(text.encode()) for text in distinct], dtype=pl.UInt32)
    return texts.replace_strict(distinct, hashes, return_dtype=pl.UInt32).cast(pl.UInt32)


def _vectors(column: pl.Series) -> Floats:
    """One of an unusual length, as a database may hold from an earlier model, counts as none."""
    lists = column.str.split("|").cast(pl.List(pl.Float32), strict=False)
    lengths = lists.list.len().fill_null(0).to_numpy()
    width = int(np.bincount(lengths[lengths > 0], minlength=1).argmax())
    vectors = np.zeros((len(column), width), np.float32)
    if width:
        usual = lists.filter(lengths == width).list.to_array(width).to_numpy()
        vectors[lengths == width] = np.nan_to_num(usual, posinf=0, neginf=0)
    return vectors
