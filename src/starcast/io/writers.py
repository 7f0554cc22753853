"""Tables to files."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, TypeAlias

import polars as pl

from starcast.errors import StarcastError
from starcast.io.files import replacing

Writer: TypeAlias = Callable[[Iterable[pl.DataFrame], IO[bytes]], None]

ROWS_AT_ONCE = 100_000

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


def _write_csv(tables: Iterable[pl.DataFrame], file: IO[bytes], separator: str = ",") -> None:
    slices = (
        t.slice(start, ROWS_AT_ONCE)
        for t in tables
        for start in range(0, len(t) or 1, ROWS_AT_ONCE)
    )
    for number, table in enumerate(slices):
        file.write(to_csv(table, separator, header=number == 0))


def _write_json_lines(tables: Iterable[pl.DataFrame], file: IO[bytes]) -> None:
    for table in tables:
        file.write(table.write_ndjson().encode())


def _write_parquet(tables: Iterable[pl.DataFrame], file: IO[bytes]) -> None:
    """Polars cannot append to a file, so the parts wait on disk, in the draft's folder."""
    parts: list[Path] = []
    for table in tables:
        parts.append(Path(file.name).with_name(str(len(parts))))
        with _as_os_error():
            table.write_parquet(parts[-1])
    with _as_os_error():
        pl.scan_parquet(parts, glob=False).sink_parquet(file)


@contextmanager
def _as_os_error() -> Iterator[None]:
    """Polars reports a full disk as an error of its own."""
    try:
        yield
    except pl.exceptions.PolarsError as error:
        raise OSError(str(error).partition("\n")[0].rpartition(": ")[2]) from None


WRITERS: dict[str, Writer] = {
    ".csv": _write_csv,
    ".tsv": partial(_write_csv, separator="\t"),
    ".parquet": _write_parquet,
    ".jsonl": _write_json_lines,
}


def write_table(table: pl.DataFrame | Iterable[pl.DataFrame], path: Path) -> None:
    """A table, or its parts, of which only one is in memory at a time."""
    write = writer_for(path)
    with replacing(path) as file:
        write([table] if isinstance(table, pl.DataFrame) else table, file)


def writer_for(path: Path) -> Writer:
    if path.suffix.lower() not in WRITERS:
        raise StarcastError(f"Cannot write {path}: end its name in one of {', '.join(WRITERS)}.")
    return WRITERS[path.suffix.lower()]
