"""The one place that reaches for the network."""

import http.client
import urllib.request
from collections.abc import Callable
from pathlib import Path

from starcast.data.interactions import Interactions
from starcast.errors import StarcastError, unknown_name, without_secrets_of
from starcast.io.datasets.public import SETS, PublicSet, home
from starcast.io.files import make_folder, scratch

BLOCK, MOST_BYTES, PATIENCE = 2**18, 2**30, 30


def fetch(
    name: str, *, mirror: str | None = None, progress: Callable[[int, int], object] | None = None
) -> Path:
    """Download a public data set, unless it is in the cache. Its name then serves as a path.

    Each set has its own terms, which `starcast fetch` shows.

    Args:
        name: Such as `ml-1m` or `goodbooks`.
        mirror: A URL under which the files lie, in place of the publisher's.
        progress: Called with the bytes of a file that have come, and their number in all.
    """
    if name not in SETS:
        raise unknown_name("data set", name, SETS)
    wanted, path = SETS[name], home(name)
    if path.exists():
        return path
    make_folder(path.parent)
    with scratch(path) as drafts:
        if path.exists():  # another process has fetched it meanwhile
            return path
        (folder := drafts / name).mkdir()
        for file in wanted.files:
            _download(f"{(mirror or wanted.address).rstrip('/')}/{file}", folder / file, progress)
        _check(name, wanted, folder / wanted.files[0])
        (folder if len(wanted.files) > 1 else folder / wanted.files[0]).replace(path)
    return path


def _download(url: str, path: Path, progress: Callable[[int, int], object] | None) -> None:
    try:
        with urllib.request.urlopen(url, timeout=PATIENCE) as reply, path.open("wb") as file:
            size = int(reply.headers.get("Content-Length") or 0)
            while block := reply.read(BLOCK):
                file.write(block)
                if file.tell() > MOST_BYTES:
                    raise ValueError(f"it is past the limit of {MOST_BYTES >> 30} GiB")
                if progress:
                    progress(file.tell(), max(size, file.tell()))
            if file.tell() < size:
                raise ValueError("it was cut off")
    except (OSError, ValueError, http.client.HTTPException) as error:
        reason = without_secrets_of(url, str(getattr(error, "reason", error)))
        raise StarcastError(
            f"Cannot download {url}: {reason}. Try again, or give --mirror."
        ) from None


def _check(name: str, wanted: PublicSet, path: Path) -> None:
    """By its content, which stays the same when a publisher or a mirror packs it anew."""
    try:
        dataset = Interactions.read(path)
    except StarcastError:
        raise StarcastError(f"The download of {name} cannot be read, and was not kept.") from None
    assert dataset.reading
    rows, total = (
        len(dataset.ratings) + dataset.reading.repeats,
        dataset.ratings.values.sum(dtype=float),
    )
    if (rows, len(dataset.users), total) != (wanted.rows, wanted.users, wanted.total or total):
        raise StarcastError(
            f"The download is not {name} as published, and was not kept: it has {rows:,} ratings "
            f"by {len(dataset.users):,} users, whose stars add up to {total:,.0f}."
        )
