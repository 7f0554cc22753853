"""Downloading public data sets: the only code that fetches anything from the web."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

lazy import pooch  # type: ignore[import-untyped]

from starcast.errors import StarcastError, option, unknown_name, without_secrets_of
from starcast.io.files import make_folder, temp_dir
from starcast.io.public_sets import SETS, cache_path
from starcast.io.readers import read_ratings

READ_CHUNK, RETRIES = 2**18, 2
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
    files, md5 = SETS[name].files, None if mirror else SETS[name].md5
    with temp_dir(path) as temp:
        if path.exists():  # another process has fetched it meanwhile
            return path
        folder = temp / name
        folder.mkdir()
        for file in files:
            _download(f"{base_url}/{file}", folder / file, md5, progress)
        if not md5:
            _verify(name, folder / files[0])
        download = folder if len(files) > 1 else folder / files[0]
        download.replace(path)
    return path


@dataclass
class Counter:
    """What Pooch takes as a progress bar. It also holds a download to the limit."""

    progress: Callable[[int, int], object] | None
    total: int = 0
    done: int = 0

    def update(self, n_bytes: int) -> None:
        self.done += n_bytes
        if self.done > MAX_BYTES:
            raise OverflowError(f"it is past the limit of {MAX_BYTES >> 30} GiB")
        if self.progress:
            self.progress(min(self.done, self.total or self.done), self.total or self.done)

    def reset(self) -> None:
        self.done = 0

    close = reset


def _download(
    url: str, path: Path, md5: str | None, progress: Callable[[int, int], object] | None
) -> None:
    pooch.get_logger().setLevel(logging.ERROR)
    registry = {path.name: md5 and f"md5:{md5}"}
    files = pooch.Pooch(path.parent, "", registry, {path.name: url}, retry_if_failed=RETRIES)
    downloader = pooch.HTTPDownloader(Counter(progress), READ_CHUNK, timeout=READ_TIMEOUT)
    try:
        files.fetch(path.name, downloader=downloader)
    except (OSError, ValueError, OverflowError) as error:
        is_changed = "hash of downloaded file" in str(error)
        reason = (
            "its MD5 is not the publisher's" if is_changed else without_secrets_of(url, str(error))
        )
        raise StarcastError(
            f"Cannot download {url}: {reason}. Try again, or give {option('mirror')}."
        ) from None


def _verify(name: str, path: Path) -> None:
    """Without a hash, check the published counts, which survive a mirror's repacking the file."""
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
