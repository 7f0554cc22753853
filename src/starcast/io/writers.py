"""Writing tables as CSV, TSV, Parquet or JSON Lines."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

import polars as pl

from starcast.errors import StarcastError
from starcast.io.files import atomic_write

type Writer = Callable[[Iterable[pl.DataFrame], IO[bytes]], None]

CSV_CHUNK = 100_000  # rows

# What a spreadsheet would run. Ids such as -7 and @ann are harmless, and stay as written.
FORMULA = r"'*(=|[-+@].*[(|!])"
FORMULA_OR_SIGN = r"'*\s*[-+=@]"


def write_table(table: pl.DataFrame | Iterable[pl.DataFrame], path: Path) -> None:
    """Write a table, or its chunks one at a time, in the format of the path's extension."""
    write = writer_for(path)
    with atomic_write(path) as file:
        write([table] if isinstance(table, pl.DataFrame) else table, file)


def writer_for(path: Path) -> Writer:
    if path.suffix.lower() not in WRITERS:
        raise StarcastError(f"Cannot write {path}: end its name in one of {', '.join(WRITERS)}.")
    return WRITERS[path.suffix.lower()]


def write_csv(tables: Iterable[pl.DataFrame], file: IO[bytes], separator: str = ",") -> None:
    is_first = True
    for table in tables:
        for start in range(0, max(len(table), 1), CSV_CHUNK):  # an empty table has a header too
            chunk = _escape_formulas(table.slice(start, CSV_CHUNK))
            file.write(chunk.write_csv(separator=separator, include_header=is_first).encode())
            is_first = False


def _escape_formulas(table: pl.DataFrame) -> pl.DataFrame:
    """Guard against CSV injection: text that could act as a formula gains a leading apostrophe."""
    text = pl.selectors.string()
    title = pl.selectors.matches("^title$")
    titles = (text & title).str.replace(f"^({FORMULA_OR_SIGN})", "'$1")
    other_text = (text - title).str.replace(f"^({FORMULA})", "'$1")
    return table.with_columns(titles, other_text)


def unescape_formulas(ids: pl.Expr) -> pl.Expr:
    """Ids as they were before `write_csv` escaped them."""
    return ids.str.replace(f"^'({FORMULA})", "$1")


def _write_json_lines(tables: Iterable[pl.DataFrame], file: IO[bytes]) -> None:
    for table in tables:
        file.write(table.write_ndjson().encode())


def _write_parquet(tables: Iterable[pl.DataFrame], file: IO[bytes]) -> None:
    """Polars cannot append to a file, so the chunks wait on disk, in the temporary folder."""
    chunks: list[Path] = []
    for number, table in enumerate(tables):
        chunks.append(Path(file.name).with_name(str(number)))
        with _as_os_error():
            table.write_parquet(chunks[-1])
    with _as_os_error():
        pl.scan_parquet(chunks, glob=False).sink_parquet(file)


@contextmanager
def _as_os_error() -> Iterator[None]:
    """Polars reports a full disk as an error of its own, with the reason last on its first line."""
    try:
        yield
    except pl.exceptions.PolarsError as error:
        first_line = str(error).partition("\n")[0]
        raise OSError(first_line.rpartition(": ")[2]) from None


WRITERS: dict[str, Writer] = {
    ".csv": write_csv,
    ".tsv": partial(write_csv, separator="\t"),
    ".parquet": _write_parquet,
    ".jsonl": _write_json_lines,
}
