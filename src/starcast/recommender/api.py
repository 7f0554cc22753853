"""The two ways to get a recommender: train one, or load one."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import polars as pl

from starcast.data.ratings import Ends, Scale
from starcast.data.workers import SINGLE_PROCESS, ProcessGroup
from starcast.errors import StarcastError, option
from starcast.io.files import FilePath, as_path, check_output
from starcast.io.mapping import MappedFile
from starcast.io.readers import find_shard, read_dataset
from starcast.io.sources import ReadOptions, Source, with_options
from starcast.io.store import read_store
from starcast.io.tensors import check_is_model, checksum_of
from starcast.models import DEFAULT_MODEL, Model
from starcast.ranking import DEFAULT_RANKER, RankerSettings
from starcast.ranking.ranker import Ranker
from starcast.recommender import model_file, sharding
from starcast.recommender.fitting import fit, fit_ranker
from starcast.recommender.recommender import Recommender
from starcast.recommender.trained import Trained
from starcast.resources import prepare_threads, release_memory
from starcast.settings import Effort
from starcast.training.checkpoint import Checkpoint
from starcast.training.distributed import connected, torchrun_group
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
    output: FilePath | None = None,
    checkpoint: FilePath | None = None,
    checkpoint_every: float | None = None,
    resume: bool = False,
    progress: Callable[[Progress], None] | None = None,
    **reading: Unpack[ReadOptions],
) -> Recommender:
    """Learn from ratings, from events, or from both.

    Args:
        ratings: User, item, rating and, if known, timestamp: a file, a MovieLens folder or zip, a
            database, a pandas, Polars or Arrow table, a NumPy array or a SciPy sparse matrix.
        model: Such as `AutoRec(side="user")`, or the same as text: `"autorec side=user"`.
        ranker: What makes the lists: `hybrid`, one item scorer such as `"ease l2=500"`, or `none`.
        items: A file or table of item ids, with titles, attributes or both.
        users: The same for users' attributes.
        events: Views, plays or purchases: user, item and, if known, timestamp, position, weight
            and type. Alone, they give a model that makes lists and predicts no ratings.
        db: A server's database: a path or a PostgreSQL URL. Its ratings, events and items count
            too, and its deletions hold.
        effort: `quick`, `normal` or `best`, for `blend`, `bayes` and the sequence network.
        scale: The lowest and highest possible rating. By default, the lowest and highest given.
        seed: The same seed, ratings and number of threads give the same model on a CPU.
        device: `auto` takes a CUDA GPU where there is one.
        threads: By default, one for each core.
        distributed: Under `torchrun`, share the work with the other workers. Each must make the
            same call, and gets the recommender.
        output: A file to save the model in. Under `torchrun`, no worker then holds all of it: the
            first writes the file, and each gets a recommender that knows its own users alone.
        checkpoint: A folder in which a long run saves its state. It is left there afterwards.
        checkpoint_every: In seconds. By default a minute, or more where saving is slow.
        resume: Go on from `checkpoint`, if it holds a run.
        progress: Called after every epoch.
        reading: The options of `Input`, for the ratings, or else for the events.
    """
    prepare_threads()
    model = Model.parse(model)
    if ratings is not None or db is not None or "effort" in type(model).model_fields:
        model = model.with_effort(effort)
    ranker = RankerSettings.parse(ranker).with_effort(effort)
    group = torchrun_group() if distributed else SINGLE_PROCESS
    if group.size > 1:
        ranker.check_can_shard()
        if ratings is not None or db is not None:
            model.check_can_shard()
    path = None if output is None else as_path(output)
    saving = Checkpoint.of(checkpoint, resume, checkpoint_every, group)
    run = Run(seed, device, threads, progress, saving)
    with connected(group, device):
        if path and group.is_leader:
            check_output(path, [ratings, items, users, events, db], "model")
        ends = Scale.parse(scale)
        if ratings is None and events is None and db is None:
            raise StarcastError(
                f"There is nothing to train on. Give ratings, {option('events')} or a server's "
                f"{option('db')}."
            )
        ratings, events = with_options(reading, ratings, events)
        stored = group.broadcast(read_store(db) if db is not None and group.is_leader else None)
        shard = find_shard(ratings, events, stored, group)
        dataset = read_dataset(ratings, items, users, events, ends, shard=shard)
        dataset = sharding.for_training(dataset, stored, ends, shard)
        release_memory()
        dataset.check_ids(dataset.interactions)
        if not dataset.interactions.ratings and not ranker.scorers:
            raise StarcastError("With no ratings and no ranker, there is nothing to learn.")
        trained = fit(model, dataset, run)
        release_memory()
        return _finished(trained, fit_ranker(ranker, trained, run), path)


def _finished(trained: Trained, ranker: Ranker, path: Path | None) -> Recommender:
    if trained.ratings.group.size == 1:
        recommender = Recommender(trained, ranker)
        if path:
            recommender.save(path)
        return recommender
    if not path:
        return Recommender(*model_file.of_all_workers(trained, ranker))
    model_file.write(trained, ranker, path)
    return Recommender(replace(trained, dataset=sharding.alone(trained.dataset)), ranker)


def load(path: FilePath, *, mmap: bool = False) -> Recommender:
    """Open a model file. It holds only arrays and text, so opening it runs no code.

    Args:
        mmap: Map the file in place of copying it into memory. That is quicker, and processes share
            the pages. The file may then be replaced, as `save` does, but not overwritten in place.
    """
    path = as_path(path)
    check_is_model(path)
    return Recommender._read(path, MappedFile(path) if mmap else None)


def load_share(path: Path, group: ProcessGroup) -> tuple[Recommender, pl.Series]:
    """For lists under `torchrun`: this worker's users, and a recommender for just those."""
    check_is_model(path)
    recommender = Recommender._read(path, MappedFile(path), group)
    if len(set(group.gather(checksum_of(path)))) > 1:
        raise StarcastError("The workers differ in their model. Give each of them the same.")
    users = recommender.trained.interactions.all_users.labels()
    return recommender, users[group.share(len(users))]
