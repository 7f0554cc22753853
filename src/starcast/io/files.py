"""Atomic writes, by one writer at a time, and never over a file of another kind.

A writer keeps a lock file and a temporary folder beside its target, under hidden names.
"""

import hashlib
import os
import re
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Literal

lazy from filelock import FileLock, Timeout

from starcast.errors import StarcastError, quote
from starcast.io.sources import is_path, unwrap

type FilePath = str | os.PathLike[str]
type Kind = Literal["model", "database", "other"]

KIND_NAMES = {"model": "a model", "database": "a database", "other": "a data file"}
MODEL_KEY = "starcast"  # the one key of a model file's metadata
SQLITE_MAGIC = b"SQLite format 3\0"
TEMP_DIR = ".starcast-{}.part"

_held_locks: set[tuple[int, Path]] = set()  # by this process, as (thread, temporary folder)


def as_path(path: FilePath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise StarcastError(f"Expected a path, not {quote(path)}.")
    return Path(path).expanduser()


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StarcastError(f"Cannot make the folder {path}: {error.strerror}.") from None


def kind_of(path: Path) -> Kind | None:
    """What a file holds, by its first bytes and whatever its name. None if absent or empty."""
    sidecar = re.fullmatch("(.+)-(?:wal|shm|journal)", path.name)
    if sidecar and first_bytes(path.with_name(sidecar[1])).startswith(SQLITE_MAGIC):
        return "database"
    start = first_bytes(path)
    if start.startswith(SQLITE_MAGIC):
        return "database"
    # A safetensors file starts with the length of its JSON header, in 8 bytes.
    if start[7:9] == b"\0{" and f'"{MODEL_KEY}":'.encode() in start:
        return "model"
    return "other" if start else None


def check_output(path: Path, inputs: Iterable[object] = (), kind: Kind = "other") -> None:
    """Refuse, before any work, an output that cannot be written or would destroy something."""
    for file in _input_files(inputs):
        if path.exists() and path.samefile(file):
            raise StarcastError(f"{path} is also an input. Choose another name for the output.")
    _check_replaceable(path, kind)
    with write_errors(path), tempfile.TemporaryFile(dir=path.resolve().parent):
        pass


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Yield an open file that replaces `path` once it is complete and on disk."""
    with atomic_path(path, "other") as temp, temp.open("wb") as file:
        yield file


@contextmanager
def atomic_path(path: Path, kind: Kind) -> Iterator[Path]:
    """Like `atomic_write`, for a library that writes to a path."""
    with temp_dir(path) as folder, write_errors(path):
        temp = folder / "output"
        target = path.resolve()
        _check_replaceable(path, kind)
        yield temp
        _fsync(temp, os.O_RDWR)
        _check_replaceable(path, kind)  # writing may have taken long
        _copy_permissions(target, temp, kind)
        temp.replace(target)
        with suppress(OSError):  # not every system can sync a folder
            _fsync(target.parent, os.O_RDONLY)


@contextmanager
def temp_dir(path: Path) -> Iterator[Path]:
    """Lock `path`, and yield a private folder beside it, which is removed afterwards."""
    folder = _temp_dir_of(path)
    with locked(path):
        try:
            with write_errors(path):
                shutil.rmtree(folder, ignore_errors=True)
                remove_stale_temp_dirs(folder.parent)
                folder.mkdir(0o700)
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def remove_stale_temp_dirs(parent: Path) -> None:
    """Remove the temporary folders that killed writers left: those whose lock is free."""

    def skip() -> None:
        raise BlockingIOError

    for folder in parent.glob(TEMP_DIR.format("*")):
        if (threading.get_ident(), folder) not in _held_locks:
            with suppress(OSError), _lock(folder, on_busy=skip):
                shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def locked(path: Path, on_busy: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Keep other writers from `path`. If one has it, call `on_busy`, and then wait for it."""
    with ExitStack() as stack:
        with write_errors(path):
            stack.enter_context(_lock(_temp_dir_of(path), on_busy))
        yield


@contextmanager
def _lock(folder: Path, on_busy: Callable[[], object]) -> Iterator[None]:
    """A re-entrant lock on a temporary folder, which the system frees if the process dies."""
    holder = (threading.get_ident(), folder)
    if holder in _held_locks:
        yield
        return
    folder.parent.stat()  # raises if it is missing, where FileLock would create it
    file = folder.with_suffix(".lock")
    lock = FileLock(file)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        on_busy()
        lock.acquire()
    try:
        _held_locks.add(holder)
        yield
    finally:
        _held_locks.discard(holder)
        with suppress(OSError):
            file.unlink()  # while it is held: whoever waits for it then opens a new one
        lock.release()


def _temp_dir_of(path: Path) -> Path:
    target = path.resolve()
    digest = hashlib.sha256(os.fsencode(target.name)).hexdigest()
    return target.parent / TEMP_DIR.format(digest[:16])


def first_bytes(path: Path) -> bytes:
    try:
        if not path.is_file():  # reading from a pipe would use up its start
            return b""
        with path.open("rb") as file:
            return file.read(2**16)
    except OSError as error:
        raise StarcastError(f"Cannot read {path}: {error.strerror}.") from None


def _input_files(inputs: Iterable[object]) -> Iterator[Path]:
    """The inputs that exist on disk, and the data files in those that are folders."""
    for source in filter(is_path, inputs):
        path = as_path(unwrap(source))
        files = [path]
        # Unlike pathlib, os.path does not raise for a long URL, which is no valid path.
        if os.path.isdir(path):  # noqa: PTH112
            files += [file for file in path.glob("*") if file.suffix not in (".starcast", ".html")]
        yield from filter(os.path.exists, files)


def _check_replaceable(path: Path, kind: Kind) -> None:
    if path.exists() and not path.is_file():
        raise StarcastError(f"Cannot write {path}: it is not a plain file. Name a file.")
    found = kind_of(path.resolve())
    if found and found != kind:
        raise StarcastError(f"{path} is {KIND_NAMES[found]}. Choose another name for the output.")


def _copy_permissions(old: Path, new: Path, kind: Kind) -> None:
    """Keep the old file's owner and mode. A model holds every rating, so is never public."""
    if not old.exists():
        if kind == "model":
            new.chmod(0o600)
        return
    status = old.stat()
    if sys.platform != "win32":
        with suppress(PermissionError):
            os.chown(new, -1, status.st_gid)
            os.chown(new, status.st_uid, -1)
    new.chmod(status.st_mode & 0o770 if kind == "model" else status.st_mode)


def _fsync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
        if sys.platform == "darwin":  # where fsync stops at the drive's cache
            import fcntl

            with suppress(OSError):
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    finally:
        os.close(descriptor)


@contextmanager
def write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise StarcastError(f"Cannot write {path}: its folder does not exist.") from None
    except OSError as error:
        raise StarcastError(f"Cannot write {path}: {error.strerror or error}.") from None
