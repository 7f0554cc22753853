"""Times, as ratios within one run. Rivals take turns, so that a busy machine slows both."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from bayesian_peers import Smurff
from dense_autorec import DenseAutoRec
from dense_nade import DenseNade

import starcast
from starcast.data.levels import Levels
from starcast.io.readers import read_ratings
from starcast.models.autorec.train import AutoRecTrainer
from starcast.models.bayes.gibbs import Chain
from starcast.models.bayes.train import initial_draw
from starcast.models.nade.train import NadeTrainer
from starcast.training.run import Run

ROUNDS = 5
CPU = torch.device("cpu")


def epochs(files: list[Path]) -> list[dict[str, str]]:
    real = files[0].parent.name, starcast.split(files[0])[0]
    large = (
        "generated: 70,000 × 10,700, 10 million ratings",
        starcast.generate(10**7, users=70_000, items=10_700, timestamps=False).train,
    )
    autorec = starcast.AutoRec, AutoRecTrainer, DenseAutoRec
    nade = starcast.CFNade, NadeTrainer, DenseNade
    rows = []
    for (name, source), (kind, learner, dense_twin) in (
        (real, autorec),
        (large, autorec),
        (real, nade),
    ):
        ratings = read_ratings(source).ratings
        for model in (kind().resolved(ratings), kind(hidden=500).resolved(ratings)):
            ours = learner(model, ratings, np.zeros(len(ratings), bool), Run(), CPU)
            epoch = partial(ours.epoch, np.full(ours.steps, 0.5))
            sparse, dense = _in_turns(epoch, dense_twin(model, ratings).epoch)
            row = {"": name, "model": f"`{model.name}`", "hidden": str(model.hidden[0])}
            rows.append(row | _compare(("Starcast", sparse), ("dense PyTorch", dense)))
    return rows


def sweeps(files: list[Path]) -> list[dict[str, str]]:
    """Ours with features, times and noise levels; SMURFF's with factors alone."""
    ratings, rows = read_ratings(starcast.split(files[0])[0]).ratings, []
    for rank in (16, 32):
        model, rng = starcast.Bayes(rank=rank).resolved(ratings), np.random.default_rng(0)
        start = initial_draw(model, ratings, rng), {}
        chain = Chain(model, ratings, Levels.of(ratings), start, rng, CPU)
        peer = Smurff(rank, 10**3, 1)
        peer.start(ratings)
        ours, theirs = _in_turns(chain.sweep, peer.sweep, repeats=10)
        rows.append({"rank": str(rank)} | _compare(("Starcast", ours), ("SMURFF", theirs)))
    return rows


def _in_turns(*jobs: Callable[[], object], repeats: int = 1) -> list[list[float]]:
    """The seconds that each job takes in each round, after one round of warming up.

    A short job needs repeats, or it would be timed while its rival's threads still spin.
    """
    seconds: list[list[float]] = [[] for _ in jobs]
    for _ in range(1 + ROUNDS):
        for job, taken in zip(jobs, seconds, strict=True):
            started = time.perf_counter()
            for _ in range(repeats):
                job()
            taken.append((time.perf_counter() - started) / repeats)
    return [taken[1:] for taken in seconds]


def _compare(ours: tuple[str, list[float]], theirs: tuple[str, list[float]]) -> dict[str, str]:
    ratios = [slow / fast for fast, slow in zip(ours[1], theirs[1], strict=True)]
    medians = {name: f"{statistics.median(taken):.3g} s" for name, taken in (ours, theirs)}
    spread = f"{min(ratios):.1f} to {max(ratios):.1f}"
    return medians | {"times as fast": f"**{statistics.median(ratios):.1f}** ({spread})"}
