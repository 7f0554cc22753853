"""From a path to a table's bytes, in chunks: through gzip, zip, a folder or standard input."""

import bz2
import gzip
import io
import lzma
import re
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import IO, Any

from starcast.errors import StarcastError, quote
from starcast.resources import GB, MEMORY_VARIABLE, memory_limit

MAX_COMPRESSION_RATIO = 200  # against zip bombs
SMALL_BYTES = 2**26  # up to this size, any ratio is allowed
MAX_CELLS_PER_BYTE, FEW_CELLS = 50, 2 * 10**7  # against a small file that swells into a table
CHUNK_BYTES, MAX_LINE_BYTES = 2**24, 4 * 2**20
ZIP_MAGIC = b"PK\x03\x04"
DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {  # by a file's first bytes
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
# The files of MovieLens, goodbooks and the Netflix Prize, as they are downloaded.
USUAL_MEMBERS = {
    "ratings": r"ratings\.(csv|dat)|u\.data|mv_\d+\.txt|combined_data_\d\.txt",
    "items": r"(movies|books)\.(csv|dat)|u\.item",
    "users": r"users\.dat|u\.user",
}

type Members = dict[str, Callable[[], IO[Any]]]  # each file's name, and how to open it
type Parts = dict[str, Iterator[bytes]]  # each file's name for messages, and its chunks


def read_parts(path: Path, kind: str) -> Parts:
    """A table's one file, or its several, as of each day. `kind` picks an archive's member."""
    is_stdin = str(path) == "-"
    name = "Standard input" if is_stdin else str(path)
    with _read_errors(name):
        if path.is_dir():
            return _read_members(name, _folder_members(path), kind)
        chunks = _unpacked(name, lambda: sys.stdin.buffer if is_stdin else path.open("rb"))
        first = next(chunks)
        if not first.startswith(ZIP_MAGIC):
            return {name: chain([first], chunks)}
        data = whole(name, chain([first], chunks))
        archive = zipfile.ZipFile(io.BytesIO(data))
        _check_ratio(name, sum(member.file_size for member in archive.filelist), len(data))
        if "xl/workbook.xml" in archive.namelist():  # an Excel workbook is a zip too
            return {name: iter([data])}
        return _read_members(name, _zip_members(archive), kind)


def whole(name: str, chunks: Iterable[bytes]) -> bytes:
    """For what cannot be read in pieces."""
    kept, size = [], 0
    for chunk in chunks:
        kept.append(chunk)
        size += len(chunk)
        check_memory(name, size)
    return b"".join(kept)


def holds(path: Path, kind: str) -> bool:
    """Whether the path is a folder or a zip with exactly one usual file of this kind."""
    if path.is_file() and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return len(_usual_members(_zip_members(archive), kind)) == 1
    return path.is_dir() and len(_usual_members(_folder_members(path), kind)) == 1


def _folder_members(path: Path) -> Members:
    """A folder's files or, if it has none, those of its subfolders."""
    files = [file for file in path.glob("*") if file.is_file()] or path.glob("*/*")
    return {file.relative_to(path).as_posix(): partial(io.open, file, "rb") for file in files}


def _zip_members(archive: zipfile.ZipFile) -> Members:
    files = [member for member in archive.filelist if not member.is_dir()]
    return {file.filename: partial(archive.open, file) for file in files}


def _usual_members(members: Members, kind: str) -> list[str]:
    if kind not in USUAL_MEMBERS:
        return []
    pattern = re.compile(rf"(.*/)?({USUAL_MEMBERS[kind]})(\.gz)?")
    found = sorted(filter(pattern.fullmatch, members))
    depth = min((name.count("/") for name in found), default=0)
    return [name for name in found if name.count("/") == depth]  # and not samples/ratings.csv


def _read_members(name: str, members: Members, kind: str) -> Parts:
    """The usual files of this kind, or else all, if their names differ only in their numbers."""
    visible = [member for member in members if PurePosixPath(member).name[0] not in "._"]
    found = _usual_members(members, kind) or sorted(visible)
    if len({re.sub(r"\d+", "0", member) for member in found}) == 1:
        return {f"{name}/{x}": _unpacked(f"{name}/{x}", members[x]) for x in found}
    listed = f": {', '.join(map(quote, sorted(found)[:6]))}. Give one of them" if found else ""
    raise StarcastError(f"{name} holds {len(found)} files{listed}.")


def _unpacked(name: str, open_file: Callable[[], IO[bytes]]) -> Iterator[bytes]:
    with _read_errors(name), open_file() as file:
        chunks = _chunks(file)
        first = next(chunks)
        opener = next((x for magic, x in DECOMPRESSORS.items() if re.match(magic, first)), None)
        if opener is None:
            yield from chain([first], chunks)
            return
        packed, size = whole(name, chain([first], chunks)), 0
        with opener(io.BytesIO(packed)) as unpacking:
            for chunk in _chunks(unpacking):
                size += len(chunk)
                _check_ratio(name, size, len(packed))
                yield chunk


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    """There is at least one. Each goes on to the end of a line."""
    yield file.read(CHUNK_BYTES) + file.readline(MAX_LINE_BYTES)
    while chunk := file.read(CHUNK_BYTES):
        yield chunk + file.readline(MAX_LINE_BYTES)


def check_cells(name: str, n_cells: int, size: int, remedy: str) -> None:
    """Refuse, before the memory is taken, a table that is out of all proportion to its bytes."""
    if n_cells > max(FEW_CELLS, MAX_CELLS_PER_BYTE * size):
        raise StarcastError(
            f"{name} would swell to {n_cells:,} cells, past the limit of {MAX_CELLS_PER_BYTE} for "
            f"each byte. {remedy}."
        )


def check_memory(name: str, size: int) -> None:
    """Refuse to go on, once what has been read of a large input takes half of the memory."""
    if size > CHUNK_BYTES and 2 * size > (limit := memory_limit()):
        raise StarcastError(
            f"Reading {name} takes more than the memory limit of {limit / GB:,.2f} GB. Give fewer "
            f"rows, or set {MEMORY_VARIABLE} higher."
        )


def _check_ratio(name: str, size: int, packed_size: int) -> None:
    if size > max(SMALL_BYTES, MAX_COMPRESSION_RATIO * packed_size):
        raise StarcastError(
            f"{name} unpacks past the limit of {MAX_COMPRESSION_RATIO} times its size."
        )


@contextmanager
def _read_errors(name: str) -> Iterator[None]:
    try:
        yield
    except EOFError, zlib.error, gzip.BadGzipFile, lzma.LZMAError, zipfile.BadZipFile:
        raise StarcastError(
            f"{name} is a cut-off or damaged gzip or zip file. Fetch it again."
        ) from None
    except NotImplementedError, RuntimeError:
        raise StarcastError(f"{name} is encrypted, or packed in a rare way. Unpack it.") from None
    except OSError as error:
        raise StarcastError(f"Cannot read {name}: {error.strerror or error}.") from None
