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
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from starcast.errors import StarcastError, quote

MOST_BYTES = 8 * 2**30  # unpacked; the Netflix Prize's 100 million ratings take under 3 GiB
MOST_SHRINKAGE, SMALL = 200, 2**26  # how tightly more than so many bytes may be packed
BLOCK = 2**24
STANDARD_INPUT = "-"
PACKINGS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ": lzma.open,
}
ZIP, WORKBOOK = b"PK\x03\x04", "xl/workbook.xml"
# The files of MovieLens, goodbooks and the Netflix Prize, as they are downloaded.
MEMBERS = {
    "ratings": r"ratings\.(csv|dat)|u\.data|mv_\d+\.txt|combined_data_\d\.txt",
    "items": r"(movies|books)\.(csv|dat)|u\.item",
    "users": r"users\.dat|u\.user",
}

Opener = Callable[[], IO[bytes]]


@dataclass(frozen=True)
class Contents:
    name: str
    data: bytes


def contents(path: Path, kind: str) -> Contents:
    """Of a folder or a zip, the only file, or else the one that usually holds this `kind`."""
    name = "Standard input" if str(path) == STANDARD_INPUT else str(path)
    with _named_faults(name):
        if path.is_dir():
            return _chosen(name, _in_folder(path), kind)
        piped = str(path) == STANDARD_INPUT
        data = _unpacked(name, sys.stdin.buffer if piped else path.open("rb"))
        if data.startswith(ZIP):
            archive = zipfile.ZipFile(io.BytesIO(data))
            _check_size(name, sum(member.file_size for member in archive.filelist), len(data))
            if WORKBOOK not in archive.namelist():
                return _chosen(name, _in_archive(archive), kind)
        return Contents(name, data)


def holds(path: Path, kind: str) -> bool:
    """Whether it is a folder or a zip with a usual file of this kind."""
    if path.is_file() and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return len(_usual(_in_archive(archive), kind)) == 1
    return path.is_dir() and len(_usual(_in_folder(path), kind)) == 1


def _in_folder(path: Path) -> dict[str, Opener]:
    found = [file for file in path.glob("*") if file.is_file()] or path.glob("*/*")
    return {file.relative_to(path).as_posix(): partial(_opened, file) for file in found}


def _opened(path: Path) -> IO[bytes]:
    return path.open("rb")


def _in_archive(archive: zipfile.ZipFile) -> dict[str, Opener]:
    return {
        each.filename: partial(archive.open, each) for each in archive.filelist if not each.is_dir()
    }


def _usual(members: dict[str, Opener], kind: str) -> list[str]:
    pattern = re.compile(rf"(.*/)?({MEMBERS.get(kind, '$.')})(\.gz)?")
    return sorted(filter(pattern.fullmatch, members))


def _chosen(name: str, members: dict[str, Opener], kind: str) -> Contents:
    found = _usual(members, kind) or [
        m for m in members if not PurePosixPath(m).name.startswith(".")
    ]
    if len(found) == 1:
        whole = f"{name}/{found[0]}"
        return Contents(whole, _unpacked(whole, members[found[0]]()))
    if found and all(re.search(r"(mv|combined_data)_\d+\.txt", each) for each in found):
        parts = (_unpacked(f"{name}/{each}", members[each]()).rstrip() for each in found)
        return Contents(f"{name}, its files joined", b"\n".join(parts))
    listed = f": {', '.join(map(quote, sorted(found)[:6]))}. Give one of them" if found else ""
    raise StarcastError(f"{name} holds {len(found)} files{listed}.")


def _unpacked(name: str, file: IO[bytes]) -> bytes:
    with file:
        data = _read(name, file)
    for mark, unpack in PACKINGS.items():
        if data.startswith(mark):
            return _read(name, unpack(io.BytesIO(data)), len(data))
    return data


def _read(name: str, file: IO[bytes], packed: int | None = None) -> bytes:
    if isinstance(file, io.BufferedReader) and file.seekable() and (size := file.seek(0, 2)):
        file.seek(0)  # a plain file, whose size is known
        _check_size(name, size)
        return file.read()
    data = io.BytesIO()
    while block := file.read(BLOCK):
        data.write(block)
        _check_size(name, data.tell(), packed)
    return data.getvalue()


def _check_size(name: str, size: int, packed: int | None = None) -> None:
    if size > MOST_BYTES:
        raise StarcastError(f"{name} is past the limit of {MOST_BYTES >> 30} GiB, unpacked.")
    if packed and size > max(SMALL, MOST_SHRINKAGE * packed):
        raise StarcastError(f"{name} unpacks past the limit of {MOST_SHRINKAGE} times its size.")


@contextmanager
def _named_faults(name: str) -> Iterator[None]:
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile, lzma.LZMAError, zipfile.BadZipFile):
        raise StarcastError(
            f"{name} is a cut-off or damaged gzip or zip file. Fetch it again."
        ) from None
    except (NotImplementedError, RuntimeError):
        raise StarcastError(f"{name} is encrypted, or packed in a rare way. Unpack it.") from None
    except OSError as error:
        raise StarcastError(f"Cannot read {name}: {error.strerror or error}.") from None
