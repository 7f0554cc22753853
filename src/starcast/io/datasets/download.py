"""Downloading public data sets: the only code that fetches anything from the web."""

import http.client
import urllib.request
from collections.abc import Callable
from pathlib import Path

from starcast.errors import StarcastError, option, unknown_name, without_secrets_of
from starcast.io.files import make_folder, temp_dir
from starcast.io.public_sets import SETS, cache_path
from starcast.io.readers import read_ratings

READ_CHUNK = 2**18
MAX_BYTES = 2**30
READ_TIMEOUT = 30  # seconds


def fetch(
    name: str, *, mirror: str | None = None, progress: Callable[[int, int], object] | None = None
) -> Path:
    """Download a public data set, unless it is in the cache. Its name then serves as a path.

    Each set has its own terms, which `starcast fetch` shows.

    Args:
        name: Such as `ml-1m` or `goodbooks`.
        mirror: The URL of a folder with the files, in place of the publisher's.
        progress: Called with the bytes of a file that have arrived, and its size.
    """
    if name not in SETS:
        raise unknown_name("data set", name, SETS)
    path = cache_path(name)
    if path.exists():
        return path
    make_folder(path.parent)
    base_url = (mirror or SETS[name].base_url).rstrip("/")
    files = SETS[name].files
    with temp_dir(path) as temp:
        if path.exists():  # another process has fetched it meanwhile
            return path
        folder = temp / name
        folder.mkdir()
        for file in files:
            _download(f"{base_url}/{file}", folder / file, progress)
        _verify(name, folder / files[0])
        download = folder if len(files) > 1 else folder / files[0]
        download.replace(path)
    return path


def _download(url: str, path: Path, progress: Callable[[int, int], object] | None) -> None:
    try:
        with urllib.request.urlopen(url, timeout=READ_TIMEOUT) as reply, path.open("wb") as file:
            size = int(reply.headers.get("Content-Length") or 0)
            while chunk := reply.read(READ_CHUNK):
                file.write(chunk)
                if file.tell() > MAX_BYTES:
                    raise ValueError(f"it is past the limit of {MAX_BYTES >> 30} GiB")
                if progress:
                    progress(file.tell(), max(size, file.tell()))
            if file.tell() < size:
                raise ValueError("it was cut off")
    except (OSError, ValueError, http.client.HTTPException) as error:
        reason = without_secrets_of(url, str(getattr(error, "reason", error)))
        raise StarcastError(
            f"Cannot download {url}: {reason}. Try again, or give {option('mirror')}."
        ) from None


def _verify(name: str, path: Path) -> None:
    """Check the published counts, which unlike a hash survive a mirror's repacking the file."""
    try:
        dataset = read_ratings(path)
    except StarcastError:
        raise StarcastError(f"The download of {name} cannot be read, and was not kept.") from None
    assert dataset.reading
    n_ratings = len(dataset.ratings) + dataset.reading.repeats
    n_users = len(dataset.users)
    rating_sum = dataset.ratings.values.sum(dtype=float)
    published = SETS[name]
    counts_match = (n_ratings, n_users) == (published.n_ratings, published.n_users)
    if not counts_match or published.rating_sum not in (None, rating_sum):
        raise StarcastError(
            f"The download is not {name} as published, and was not kept: it has {n_ratings:,} "
            f"ratings by {n_users:,} users, whose stars add up to {rating_sum:,.0f}."
        )
