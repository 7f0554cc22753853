"""The two ways to get a recommender: train one, or load one."""

from collections.abc import Callable
from typing import Unpack

from starcast.data.interactions import Interactions
from starcast.data.ratings import Ends, Scale
from starcast.errors import StarcastError, option
from starcast.io.files import FilePath, as_path
from starcast.io.readers import read_dataset, read_ratings
from starcast.io.sources import Input, ReadOptions, Source
from starcast.io.store import read_store
from starcast.models import DEFAULT_MODEL, Model
from starcast.models.base import Effort
from starcast.ranking import DEFAULT_RANKER, RankerSettings
from starcast.recommender.fitting import fit, fit_ranker
from starcast.recommender.recommender import Recommender
from starcast.recommender.sources import for_training
from starcast.resources import prepare_threads
from starcast.training.checkpoint import Checkpoint
from starcast.training.distributed import SINGLE_PROCESS, connected, torchrun_group
from starcast.training.run import Device, Progress, Run


def train(
    ratings: Source = None,
    model: Model | str = DEFAULT_MODEL,
    *,
    ranker: RankerSettings | str = DEFAULT_RANKER,
    items: Source = None,
    users: Source = None,
    events: Source = None,
    db: FilePath | None = None,
    effort: Effort | None = None,
    scale: Ends = None,
    seed: int = 0,
    device: Device = "auto",
    threads: int | None = None,
    distributed: bool = False,
    checkpoint: FilePath | None = None,
    checkpoint_every: float | None = None,
    resume: bool = False,
    progress: Callable[[Progress], None] | None = None,
    **reading: Unpack[ReadOptions],
) -> Recommender:
    """Learn from ratings.

    Args:
        ratings: User, item, rating and, if known, timestamp: a file, a MovieLens folder or zip, a
            database, a pandas, Polars or Arrow table, a NumPy array or a SciPy sparse matrix.
        model: Such as `AutoRec(side="user")`, or the same as text: `"autorec side=user"`.
        ranker: What makes the lists: `hybrid`, one item scorer such as `"ease l2=500"`, or `none`.
        items: A file or table of item ids, with titles, attributes or both.
        users: The same for users' attributes.
        events: Views or clicks without a rating: user, item and, if known, weight and timestamp.
        db: A server's rating database. Its ratings and events count too, and its deletions hold.
        effort: `quick`, `normal` or `best`, for `blend` and `bayes`.
        scale: The lowest and highest possible rating. By default, the lowest and highest given.
        seed: The same seed, ratings and number of threads give the same model on a CPU.
        device: `auto` takes a CUDA GPU where there is one.
        threads: By default, one for each core.
        distributed: Under `torchrun`, share the work with the other workers. Each must make the
            same call, and gets the recommender.
        checkpoint: A folder in which a long run saves its state. It is left there afterwards.
        checkpoint_every: In seconds. By default a minute, or more where saving is slow.
        resume: Go on from `checkpoint`, if it holds a run.
        progress: Called after every epoch.
        reading: The options of `Input`, for the ratings: `columns`, `missing` and so on.
    """
    prepare_threads()
    model, ranker = Model.parse(model).with_effort(effort), RankerSettings.parse(ranker)
    process_group = torchrun_group() if distributed else SINGLE_PROCESS
    saving = Checkpoint.of(checkpoint, resume, checkpoint_every, process_group)
    run = Run(seed, device, threads, progress, process_group, saving)
    with connected(process_group, device):
        ends = Scale.parse(scale)
        if ratings is None and db is None:
            raise StarcastError(
                f"There are no ratings to train on. Give some, or a server's {option('db')}: "
                "events and attributes only add to them."
            )
        log = Interactions.from_rows()
        if ratings is not None:
            log = read_ratings(Input.of(ratings, reading), ends)
        stored = None if db is None else read_store(as_path(db))
        dataset = for_training(read_dataset(log, items, users, events), stored, ends)
        dataset.check_ids(dataset.interactions)
        trained = fit(model, dataset, run)
    return Recommender(trained, fit_ranker(ranker, trained, run))


def load(path: FilePath) -> Recommender:
    """Open a model file. It holds only arrays and text, so opening it runs no code."""
    return Recommender._read(as_path(path))
