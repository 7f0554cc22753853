"""From a path to the bytes of one table: through gzip, zip, a folder or standard input."""

import bz2
import gzip
import io
import lzma
import re
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from starcast.errors import StarcastError, quote

MAX_BYTES = 8 * 2**30  # unpacked; the Netflix Prize's 100 million ratings take under 3 GiB
MAX_COMPRESSION_RATIO = 200  # against zip bombs
SMALL_BYTES = 2**26  # up to this size, any ratio is allowed
MAX_CELLS_PER_BYTE, FEW_CELLS = 50, 2 * 10**7  # against a small file that swells into a table
READ_CHUNK = 2**24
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
type Parts = dict[str, bytes]  # each file's name for messages, and its unpacked bytes


def read_parts(path: Path, kind: str) -> Parts:
    """A table's one file, or its several, as of each day. `kind` picks an archive's member."""
    is_stdin = str(path) == "-"
    name = "Standard input" if is_stdin else str(path)
    with _read_errors(name):
        if path.is_dir():
            return _read_members(name, _folder_members(path), kind)
        data = _decompress(name, sys.stdin.buffer if is_stdin else path.open("rb"))
        if data.startswith(ZIP_MAGIC):
            archive = zipfile.ZipFile(io.BytesIO(data))
            _check_size(name, sum(member.file_size for member in archive.filelist), len(data))
            if "xl/workbook.xml" not in archive.namelist():  # an Excel workbook is a zip too
                return _read_members(name, _zip_members(archive), kind)
        return {name: data}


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
        parts, size = {}, 0
        for member in found:
            data = _decompress(f"{name}/{member}", members[member]())
            parts[f"{name}/{member}"] = data
            size += len(data)
            _check_size(name, size)
        return parts
    listed = f": {', '.join(map(quote, sorted(found)[:6]))}. Give one of them" if found else ""
    raise StarcastError(f"{name} holds {len(found)} files{listed}.")


def _decompress(name: str, file: IO[bytes]) -> bytes:
    with file:
        data = _read_within_limits(name, file)
    for magic, decompressor in DECOMPRESSORS.items():
        if re.match(magic, data):
            return _read_within_limits(name, decompressor(io.BytesIO(data)), len(data))
    return data


def _read_within_limits(name: str, file: IO[bytes], packed_size: int | None = None) -> bytes:
    if isinstance(file, io.BufferedReader) and file.seekable():
        size = file.seek(0, io.SEEK_END)
        file.seek(0)
        if size:  # a plain file, which one call can read
            _check_size(name, size)
            return file.read()
    data = io.BytesIO()
    while chunk := file.read(READ_CHUNK):
        data.write(chunk)
        _check_size(name, data.tell(), packed_size)
    return data.getvalue()


def check_cells(name: str, n_cells: int, size: int, remedy: str) -> None:
    """Refuse, before the memory is taken, a table that is out of all proportion to its bytes."""
    if n_cells > max(FEW_CELLS, MAX_CELLS_PER_BYTE * size):
        raise StarcastError(
            f"{name} would swell to {n_cells:,} cells, past the limit of {MAX_CELLS_PER_BYTE} for "
            f"each byte. {remedy}."
        )


def _check_size(name: str, size: int, packed_size: int | None = None) -> None:
    if size > MAX_BYTES:
        raise StarcastError(f"{name} is past the limit of {MAX_BYTES >> 30} GiB, unpacked.")
    if packed_size and size > max(SMALL_BYTES, MAX_COMPRESSION_RATIO * packed_size):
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
