"""What lies around training: memory, the model file, one query, workers, start-up and updates."""

import os
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch

import serving
import sizes
from processes import STARCAST, duration, measured

import starcast
from starcast.io.readers import read_ratings

NEW_SHARE = 0.05


def footprint(_: list[Path]) -> list[dict[str, str]]:
    return [footprint_at(size) for size in (sizes.SIZES[0], sizes.SIZES[-1])]


def footprint_at(size: int) -> dict[str, str]:
    """The default blend's members with the fewest passes, which changes none of these figures."""
    members = starcast.Blend().resolved(sizes.ratings(size)).models()
    short = [
        "bayes(sweeps=3)" if each.name == "bayes" else f"{each.name}(side={each.side} epochs=1)"
        for each in members
    ]
    with TemporaryDirectory() as folder:
        data, file = sizes.folder(size) / "train.csv", Path(folder, "model")
        model = f"blend members={','.join(short)}"
        training = measured(*STARCAST, "train", data, "--model", model, "-o", file)
        one = [measured(*STARCAST, "recommend", file, "--user", 1).seconds for _ in range(5)]
        return {
            "ratings": sizes.name(size),
            "memory of `train`": f"{training.gigabytes:.3g} GB",
            "file": f"{file.stat().st_size / 1e9:.3g} GB",
            "`recommend --user`": duration(median(one)),
        }


def worker_memory(_: list[Path]) -> list[dict[str, str]]:
    with TemporaryDirectory() as folder:
        recommender = starcast.train(sizes.folder(10**7) / "train.csv")
        recommender.save(file := Path(folder, "model"))
        users, size = recommender.trained.users.text.to_list(), file.stat().st_size
        one, four = (serving.shared_memory(file, users, workers) for workers in (1, 4))
    cells = {"file": size, "1 worker": one, "4 workers": four}
    row = {name: f"{value / 1e6:.0f} MB" for name, value in cells.items()}
    return [row | {"ratio": f"{four / one:.2f}"}]


def start_and_update(files: list[Path]) -> list[dict[str, str]]:
    return [_ratio("The first `demo`, and a later one", *demos()), _update(files[0])]


def demos() -> tuple[float, float]:
    with TemporaryDirectory() as cache, patch.dict(os.environ, NUMBA_CACHE_DIR=cache):
        first, later = (measured(*STARCAST, "demo").seconds for _ in range(2))
    return first, later


def _update(file: Path) -> dict[str, str]:
    table = read_ratings(file).table().sample(fraction=1, shuffle=True, seed=0)
    n_new = int(NEW_SHARE * len(table))
    with TemporaryDirectory() as folder:
        old, new, model = (Path(folder, name) for name in ("old.csv", "new.csv", "model"))
        table[n_new:].write_csv(old)
        table[:n_new].write_csv(new)
        training = measured(*STARCAST, "train", old, "-o", model)
        updating = measured(*STARCAST, "update", model, new, "-o", model)
    name = "`update` with a random 5%, and `train` on the rest"
    return _ratio(name, updating.seconds, training.seconds)


def _ratio(name: str, first: float, second: float) -> dict[str, str]:
    times = f"{duration(first)}, {duration(second)}"
    return {"": name, "times": times, "ratio": f"{first / second:.2f}"}
