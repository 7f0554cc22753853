"""Tables to files."""

from collections.abc import Callable
from pathlib import Path
from typing import IO

import polars as pl

from starcast.data.files import replacing
from starcast.errors import StarcastError

# What a spreadsheet would run. Ids such as -7 and @ann are harmless, and stay as written.
FORMULA = r"'*(=|[-+@].*[(|!])"
FORMULA_OR_SIGN = r"'*\s*[-+=@]"


def to_csv(table: pl.DataFrame, separator: str = ",", header: bool = True) -> bytes:
    """CSV in which no text can act as a formula: such a cell gains a leading apostrophe."""
    guarded = (
        pl.col(name).str.replace(f"^({FORMULA_OR_SIGN if name == 'title' else FORMULA})", "'$1")
        for name, dtype in table.schema.items()
        if dtype == pl.String
    )
    text = table.with_columns(guarded).write_csv(separator=separator, include_header=header)
    return text.encode()


def unguard(ids: pl.Expr) -> pl.Expr:
    """Ids as they were before `to_csv`."""
    return ids.str.replace(f"^'({FORMULA})", "$1")


WRITERS: dict[str, Callable[[pl.DataFrame, IO[bytes]], object]] = {
    ".csv": lambda table, file: file.write(to_csv(table)),
    ".tsv": lambda table, file: file.write(to_csv(table, "\t")),
    ".parquet": pl.DataFrame.write_parquet,
    ".jsonl": pl.DataFrame.write_ndjson,
}


def write_table(table: pl.DataFrame, path: Path) -> None:
    write = writer_for(path)
    with replacing(path) as file:
        write(table, file)


def writer_for(path: Path) -> Callable[[pl.DataFrame, IO[bytes]], object]:
    if path.suffix.lower() not in WRITERS:
        raise StarcastError(f"Cannot write {path}: end its name in one of {', '.join(WRITERS)}.")
    return WRITERS[path.suffix.lower()]
