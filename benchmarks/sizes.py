"""Generated ratings at each size, made once and kept in the folder that STARCAST_SIZES names."""

import os
import tempfile
from pathlib import Path

import starcast
from starcast.data.ratings import Ratings
from starcast.io.readers import read_ratings

SIZES = (10**6, 10**7, 10**8)
HOME = Path(os.environ.get("STARCAST_SIZES") or Path(tempfile.gettempdir(), "starcast-sizes"))


def name(size: int) -> str:
    return f"{size // 10**6} million"


def folder(size: int, timestamps: bool = True) -> Path:
    """With `train.csv`, `test.csv`, and the lowest possible RMSE in `lowest`."""
    path = HOME / f"{size // 10**6}{'' if timestamps else '-untimed'}"
    if not (path / "lowest").exists():
        lowest = starcast.generate(size, path, timestamps=timestamps).lowest_rmse
        (path / "lowest").write_text(str(lowest))
    return path


def ratings(size: int) -> Ratings:
    return read_ratings(folder(size) / "train.csv").ratings
