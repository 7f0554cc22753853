"""Files that are mapped into memory: nothing is copied, and processes share the pages.

A mapped file may be replaced, as every Starcast writer does it, but not overwritten in place.
"""

import mmap
import os
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
lazy from filelock import FileLock

from starcast.errors import StarcastError


class MappedFile:
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        with path.open("rb") as file:
            self._stat = os.fstat(file.fileno())
            pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        self.content = np.frombuffer(pages, np.uint8)

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        """It unpickles as None, since the arrays that were views of it are then copies."""
        return type(None), ()

    def check_unchanged(self) -> None:
        """Call this between using the content and giving the result."""
        with suppress(FileNotFoundError):
            before, now = self._stat, self.path.stat()
            is_changed = (before.st_mtime_ns, before.st_size) != (now.st_mtime_ns, now.st_size)
            if os.path.samestat(before, now) and is_changed:
                raise StarcastError(f"{self.path} was overwritten while it was in use. Try again.")


def version_of(path: Path) -> tuple[int, ...]:
    """It differs once the file has been changed or replaced. The time of writing comes first."""
    with suppress(OSError):
        stat = path.stat()
        return stat.st_mtime_ns, stat.st_ctime_ns, stat.st_size, stat.st_ino
    return (0,)


def shared_copy(path: Path, folder: Path) -> MappedFile:
    """A copy that nobody will overwrite. The first process to ask for a version makes it."""
    with FileLock(folder / "copy.lock"):
        copy = folder / f"{'-'.join(map(str, version_of(path)))}.copy"
        if not copy.exists():
            for older in folder.glob("*.copy"):
                with suppress(PermissionError):  # Windows keeps a file while it is mapped
                    older.unlink()
            unfinished = folder / "unfinished.copy"
            try:
                shutil.copyfile(path, unfinished).replace(copy)
            finally:
                unfinished.unlink(missing_ok=True)
        return MappedFile(copy)
