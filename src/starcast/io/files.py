"""Writing a file safely: by one writer at a time, over its own kind only, and whole or not at all.

A writer keeps a lock file and a folder for its draft beside the target, under a hidden name.
"""

import hashlib
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, TypeAlias

from starcast.errors import StarcastError, quote
from starcast.io.kinds import Kind, check_replaceable
from starcast.io.sources import bare, is_path

FilePath: TypeAlias = str | os.PathLike[str]

DRAFTS = ".starcast-{}.part"
OWNER, OWNER_AND_GROUP = 0o600, 0o770

_held: set[tuple[int, Path]] = set()  # the locks of this process, each with its thread


class Busy(StarcastError):
    """Another writer has the file."""


def as_path(path: FilePath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise StarcastError(f"Expected a path, not {quote(path)}.")
    return Path(path).expanduser()


@contextmanager
def locked(path: Path, on_busy: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Keep other writers from `path`. If one has it, call `on_busy`, and then wait for it."""
    with ExitStack() as stack:
        with _named_faults(path):
            stack.enter_context(_lock(_drafts_of(path), on_busy))
        yield


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is whole and on disk."""
    with drafting(path, "other") as draft, draft.open("wb") as file:
        yield file


@contextmanager
def drafting(path: Path, kind: Kind) -> Iterator[Path]:
    """The same, for a library that writes to a path."""
    with scratch(path) as folder, _named_faults(path):
        draft, target = folder / "draft", path.resolve()
        check_replaceable(path, kind)
        yield draft
        _sync(draft, os.O_RDWR)
        check_replaceable(path, kind)  # writing may have taken long
        _set_permissions(draft, target, kind)
        draft.replace(target)
        with suppress(OSError):  # not every system can sync a folder
            _sync(target.parent, os.O_RDONLY)


@contextmanager
def scratch(path: Path) -> Iterator[Path]:
    """A private folder in which to make `path`. If a kill leaves it, the next writer removes it."""
    folder = _drafts_of(path)
    with locked(path):
        try:
            with _named_faults(path):
                _remove(folder)
                remove_abandoned_drafts(folder.parent)
                folder.mkdir(0o700)
            yield folder
        finally:
            _remove(folder)


def remove_abandoned_drafts(folder: Path) -> None:
    def skip() -> None:
        raise Busy("Its writer is alive.")

    for drafts in folder.glob(DRAFTS.format("*")):
        if (threading.get_ident(), drafts) not in _held:
            with suppress(Busy, OSError), _lock(drafts, on_busy=skip):
                _remove(drafts)


def check_output(path: Path, inputs: Iterable[object] = (), kind: Kind = "other") -> None:
    """Refuse, before any work, an output that cannot be written or would destroy something."""
    sources = [as_path(bare(source)) for source in inputs if is_path(source)]
    for other in (each for source in sources for each in (source, *_within(source))):
        if path.exists() and os.path.exists(other) and path.samefile(other):  # noqa: PTH110
            raise StarcastError(f"{path} is also an input. Choose another name for the output.")
    check_replaceable(path, kind)
    with _named_faults(path), tempfile.TemporaryFile(dir=path.resolve().parent):
        pass


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StarcastError(f"Cannot make the folder {path}: {error.strerror}.") from None


def _within(source: Path) -> list[Path]:
    """The data files of a folder that is an input."""
    files = source.glob("*") if os.path.isdir(source) else ()  # noqa: PTH112
    return [file for file in files if file.suffix not in (".starcast", ".html")]


def _drafts_of(path: Path) -> Path:
    target = path.resolve()
    digest = hashlib.sha256(os.fsencode(target.name)).hexdigest()
    return target.parent / DRAFTS.format(digest[:16])


@contextmanager
def _lock(drafts: Path, on_busy: Callable[[], object]) -> Iterator[None]:
    """The system frees it when its process dies. A thread may take one that it holds already."""
    from filelock import FileLock, Timeout

    holder, file = (threading.get_ident(), drafts), drafts.with_suffix(".lock")
    if holder in _held:
        yield
        return
    file.parent.stat()  # or FileLock would make a folder that is missing
    lock = FileLock(file)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        on_busy()
        lock.acquire()
    try:
        _held.add(holder)
        yield
    finally:
        _held.discard(holder)
        with suppress(OSError):
            file.unlink()  # while it is held: whoever waits for it then opens a new one
        lock.release()


def _remove(drafts: Path) -> None:
    shutil.rmtree(drafts, ignore_errors=True)
    with suppress(OSError):
        drafts.unlink()  # a plain file, if release 0.1 left it


def _set_permissions(draft: Path, target: Path, kind: Kind) -> None:
    """Those of the file that it replaces. A model holds every rating, so never everyone's."""
    if not target.exists():
        if kind == "model":
            draft.chmod(OWNER)
        return
    old = target.stat()
    if sys.platform != "win32":
        with suppress(PermissionError):
            os.chown(draft, -1, old.st_gid)
            os.chown(draft, old.st_uid, -1)
    draft.chmod(old.st_mode & OWNER_AND_GROUP if kind == "model" else old.st_mode)


def _sync(path: Path, flags: int) -> None:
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
def _named_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise StarcastError(f"Cannot write {path}: its folder does not exist.") from None
    except OSError as error:
        raise StarcastError(f"Cannot write {path}: {error.strerror or error}.") from None
