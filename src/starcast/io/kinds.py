"""What a file holds, by its first bytes and whatever its name, and what may replace it."""

import re
from pathlib import Path
from typing import Literal

from starcast.errors import StarcastError

Kind = Literal["model", "database", "other"]

MODEL_MARK = "starcast"  # the one key of a model file's metadata
SQLITE = b"SQLite format 3\0"
NAMES = {"model": "a model", "database": "a database", "other": "a data file"}


def kind_of(path: Path) -> Kind | None:
    """None where there is nothing to lose. A model that is damaged past its header is a model."""
    owner = re.fullmatch("(.+)-(?:wal|shm|journal)", path.name)
    if owner and _start(path.with_name(owner[1])).startswith(SQLITE):
        return "database"  # one of the files that SQLite keeps beside it
    start = _start(path)
    if start.startswith(SQLITE):
        return "database"
    # A safetensors file starts with the length of its JSON header, in 8 bytes.
    if start[7:9] == b"\0{" and f'"{MODEL_MARK}":'.encode() in start:
        return "model"
    return "other" if start else None


def check_replaceable(path: Path, kind: Kind) -> None:
    if path.exists() and not path.is_file():
        raise StarcastError(f"Cannot write {path}: it is not a plain file. Name a file.")
    found = kind_of(path.resolve())
    if found and found != kind:
        raise StarcastError(f"{path} is {NAMES[found]}. Choose another name for the output.")


def _start(path: Path) -> bytes:
    try:
        if not path.is_file():  # reading from a pipe would use up its start
            return b""
        with path.open("rb") as file:
            return file.read(2**16)
    except OSError as error:
        raise StarcastError(f"Cannot read {path}: {error.strerror}.") from None
