"""The two ways to get a recommender: train one, or load one."""

from collections.abc import Callable
from dataclasses import replace

from starcast import model_file
from starcast.data.dataset import Dataset, read_titles
from starcast.data.files import FilePath, as_path
from starcast.data.ratings import Scale
from starcast.data.table import Source
from starcast.fitting import fit
from starcast.models import DEFAULT_MODEL, as_model
from starcast.models.base import Model
from starcast.recommender import Recommender
from starcast.training.run import Device, Progress, Run


def train(
    ratings: Source,
    model: Model | str = DEFAULT_MODEL,
    *,
    items: Source = None,
    scale: tuple[float, float] | None = None,
    seed: int = 0,
    device: Device = "auto",
    threads: int | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> Recommender:
    """Learn from ratings.

    Args:
        ratings: A file, or a pandas or Polars table: user, item, rating and, if known, timestamp.
        model: Such as `AutoRec(side="user")`, or the same as text: `"autorec side=user"`.
        items: A file or table of item ids and titles.
        scale: The lowest and highest possible rating. By default, the lowest and highest given.
        seed: The same seed, ratings and number of threads give the same model on a CPU.
        device: `auto` takes a CUDA GPU where there is one.
        threads: By default, one for each core.
        progress: Called after every epoch.
    """
    model, run = as_model(model), Run(seed, device, threads, progress)
    dataset = Dataset.read(ratings, None if scale is None else Scale.stated(scale))
    titles = None if items is None else read_titles(items, dataset.items)
    return Recommender(replace(fit(model, dataset, run), titles=titles))


def load(path: FilePath) -> Recommender:
    """Open a model file. It holds only arrays and text, so opening it runs no code."""
    return Recommender(model_file.read(as_path(path)))
