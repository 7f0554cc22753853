"""Public data sets by name, and the cache that `fetch` fills."""

import os
from dataclasses import dataclass
from pathlib import Path

lazy from platformdirs import user_cache_path

from starcast.errors import StarcastError
from starcast.io.files import FilePath, as_path

GROUPLENS = "https://files.grouplens.org/datasets/movielens"
MOVIELENS_TERMS = (
    "MovieLens is by GroupLens Research: cite Harper and Konstan (2015). It is for research, and "
    "not for commercial use without their permission. The README in the download has the full "
    "terms, those on redistribution among them."
)
MOVIELENS_MD5 = {
    "ml-100k": "0e33842e24a9c977be4e0107933c0723",
    "ml-1m": "c4d9eecfca2ab87c1945afe126590906",
    "ml-10m": "ce571fd55effeba0271552578f2648bd",
    "ml-20m": "cd245b17a1ae2cc31bb14903e1204af3",
    "ml-25m": "6b51fb2759a8657d3bfcbfc42b592ada",
}


@dataclass(frozen=True)
class PublicSet:
    base_url: str
    files: tuple[str, ...]  # the first holds the ratings
    terms: str
    n_ratings: int
    n_users: int
    rating_sum: float | None = None
    md5: str | None = None  # of the one file, as its publisher states it


def _movielens(name: str, n_ratings: int, n_users: int, total: float | None = None) -> PublicSet:
    md5 = MOVIELENS_MD5.get(name)
    return PublicSet(GROUPLENS, (f"{name}.zip",), MOVIELENS_TERMS, n_ratings, n_users, total, md5)


SETS = {
    "ml-100k": _movielens("ml-100k", 100_000, 943, 352_986),
    "ml-1m": _movielens("ml-1m", 1_000_209, 6040, 3_582_313),
    "ml-10m": _movielens("ml-10m", 10_000_054, 69_878),
    "ml-20m": _movielens("ml-20m", 20_000_263, 138_493),
    "ml-25m": _movielens("ml-25m", 25_000_095, 162_541),
    "ml-latest-small": _movielens("ml-latest-small", 100_836, 610, 353_083),
    "goodbooks": PublicSet(
        "https://raw.githubusercontent.com/zygmuntz/goodbooks-10k/master",
        ("ratings.csv", "books.csv"),
        "goodbooks-10k is by Zygmunt Zając, under CC BY-SA 4.0: credit him, and share alike.",
        n_ratings=5_976_479,
        n_users=53_424,
    ),
}


def cache_path(name: str) -> Path:
    """The zip or the folder that a set is kept as."""
    cache = os.environ.get("STARCAST_CACHE") or user_cache_path("starcast")
    files = SETS[name].files
    return Path(cache, files[0] if len(files) == 1 else name)


def resolve_path(source: FilePath) -> Path:
    """The path to read: a public set's name stands for its download, unless a file has it."""
    path = as_path(source)
    name = str(path)
    if name not in SETS or path.exists():
        return path
    if not cache_path(name).exists():
        raise StarcastError(
            f"There is no file {name}. To download that data set: starcast fetch {name}"
        )
    return cache_path(name)
