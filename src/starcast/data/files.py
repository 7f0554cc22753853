"""Writing a file safely: it is replaced whole or not at all."""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TypeAlias

from starcast.data.sources import bare, is_path
from starcast.errors import StarcastError, quote

FilePath: TypeAlias = str | os.PathLike[str]

DRAFTS = ".starcast-{}.part"


def as_path(path: FilePath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise StarcastError(f"Expected a path, not {quote(path)}.")
    return Path(path).expanduser()


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is whole and on disk."""
    with drafting(path) as draft, draft.open("wb") as file:
        yield file


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """The same, for a library that writes to a path."""
    with _draft(path) as draft:
        mode = (path if path.exists() else draft).stat().st_mode
        draft.chmod(0o600)
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.chmod(mode)
        draft.replace(path.resolve())


def check_output(path: Path, inputs: Iterable[object] = ()) -> None:
    """Refuse, before any work, an output that cannot be written or would replace an input."""
    sources = [as_path(bare(source)) for source in inputs if is_path(source)]
    for other in (each for source in sources for each in (source, *_within(source))):
        if path.exists() and os.path.exists(other) and path.samefile(other):  # noqa: PTH110
            raise StarcastError(f"{path} is also an input. Choose another name for the output.")
    with _draft(path):
        pass


def _within(source: Path) -> list[Path]:
    """The data files of a folder that is an input."""
    files = source.glob("*") if os.path.isdir(source) else ()  # noqa: PTH112
    return [file for file in files if file.suffix not in (".starcast", ".html")]


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StarcastError(f"Cannot make the folder {path}: {error.strerror}.") from None


@contextmanager
def _draft(path: Path) -> Iterator[Path]:
    draft = path.resolve().parent / DRAFTS.format(uuid.uuid4().hex)
    try:
        if path.exists() and not path.is_file():
            raise StarcastError(f"Cannot write {path}: it is not a plain file. Name a file.")
        draft.touch(exist_ok=False)
        yield draft
    except FileNotFoundError:
        raise StarcastError(f"Cannot write {path}: its folder does not exist.") from None
    except OSError as error:
        raise StarcastError(f"Cannot write {path}: {error.strerror or error}.") from None
    finally:
        with suppress(OSError):
            draft.unlink()
