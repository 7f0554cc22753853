"""Fits a ranker. The hybrid's re-ranker learns on interactions that its scorers have not seen.

1. Hold out some users' latest interactions: the positives.
2. Fit the scorers to the rest, and sample negatives among the items that they score highly.
3. Fit the re-ranker by logistic regression, with importance weights for the sampling.
4. Fit the scorers again, to everything.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import cycle
from typing import NamedTuple

import numpy as np
import torch

from starcast.data.arrays import Arrays, Floats, Indices, Mask, slices
from starcast.data.histories import Histories
from starcast.data.query import Query
from starcast.data.random import seeded_rng
from starcast.data.ratings import DAY
from starcast.errors import StarcastError
from starcast.kernels.jit import thread_count
from starcast.ranking.base import FittedScorer, RankerSettings
from starcast.ranking.hybrid import Features, Hybrid, Reranker, mlp
from starcast.ranking.ranker import Ranker
from starcast.ranking.scorers import cooccurrence
from starcast.ranking.scorers.ease import EASE
from starcast.ranking.scorers.item_knn import ItemKNN
from starcast.ranking.scorers.popular import Popular
from starcast.training.device import to_array
from starcast.training.optim import Adam, Trainable

MAX_HISTORY = 2000  # of a user's latest interactions reach the scorers: counting takes its square
MAX_QUERIES = 3200  # users that the re-ranker learns from
HOLDOUT_SHARE = 0.1  # of each such user's interactions
REFIT_SHARE = 0.04  # of all interactions: with less held out, the scorers are not fitted again
LONG_ABSENCE = 3600 * DAY
NEGATIVES, POSITIVES = 50, 24  # that are sampled for each query
SCORE_CHUNK = 2**18  # queries × items
WIDTH, LEARNING_RATE, L2 = 24, 0.03, 15.0
BATCH_SIZE, EPOCHS, MIN_STEPS, MAX_STEPS = 4096, 20, 20, 800
PRIOR_WEIGHT = 0.25  # of each score and popularity, to which the penalty draws the re-ranker


class Examples(NamedTuple):
    """The re-ranker's training data: sampled (query, item) pairs."""

    inputs: Floats  # features × pairs
    weights: Floats  # importance weights: how many pairs each stands for
    targets: Floats  # times those: the pair's share of its query's positives
    context: Floats  # features × queries


def fit(
    settings: RankerSettings, histories: Histories, seed: int, old: Ranker | None = None
) -> Ranker:
    """An update keeps the `old` re-ranker, unless timestamps have come or gone."""
    rng = seeded_rng(seed, "ranker")
    if histories.times is not None and not np.isfinite(histories.times).any():
        histories = replace(histories, times=None)
    if old and old.is_timed == (histories.times is not None):
        return replace(fit_scorers(settings, histories, rng), reranker=old.reranker)
    if not isinstance(settings, Hybrid):
        return fit_scorers(settings, histories, rng)

    users, times, held_out = _holdout(histories, settings.session_gap, rng)
    if histories.times is not None and not np.isfinite(histories.times[~held_out]).any():
        return fit(settings, replace(histories, times=None), seed)
    refits = held_out.sum() >= REFIT_SHARE * len(histories)
    if not refits:  # the scorers are final, so no item may lose all its interactions
        held_out &= (histories[held_out].item_counts < histories.item_counts)[histories.items]
    ranker = fit_scorers(settings, histories[~held_out], rng)

    positives = histories[held_out]
    has_positives = positives.user_counts[users] > 0
    is_queried = np.isin(np.arange(histories.n_users), users).repeat(histories.user_counts)
    seen = histories[is_queried & ~held_out]
    examples = _sample(ranker, seen, positives, users[has_positives], times[has_positives], rng)
    context = examples.context
    context_range = np.stack([context.min(1, keepdims=True), context.max(1, keepdims=True)])
    reranker = Reranker(_fit_mlp(examples, histories.n_items, rng), context_range)
    if refits:
        return replace(fit_scorers(settings, histories, rng), reranker=reranker)
    return replace(ranker, popularity=Popular().fit(histories, rng), reranker=reranker)


def fit_scorers(settings: RankerSettings, histories: Histories, rng: np.random.Generator) -> Ranker:
    """A ranker that lacks only its re-ranker."""
    popularity = Popular().fit(histories, rng)
    latest = histories.latest(MAX_HISTORY)
    fitted: dict[int, FittedScorer] = {}
    ease = next((scorer for scorer in settings.scorers if type(scorer) is EASE), None)
    knn = next((scorer for scorer in settings.scorers if type(scorer) is ItemKNN), None)
    if ease and knn:  # they share the costliest step
        neighbours, sums, gram = cooccurrence(latest, knn.k(latest), knn.alpha, ease.head(latest))
        fitted[id(knn)] = knn.normalise(latest, neighbours, sums)
        fitted[id(ease)] = ease.solve(latest, gram)
        del gram
    scorers = [fitted.get(id(scorer)) or scorer.fit(latest, rng) for scorer in settings.scorers]
    for scorer, result in zip(settings.scorers, scorers, strict=True):
        scorer.check_fitted(result)
    if scorers and not any(scorer.features() for scorer in scorers):
        raise StarcastError(
            f"{settings} needs timestamps, and in an evaluation a split by time. Choose another."
        )
    return Ranker(settings, popularity, scorers)


def _holdout(
    histories: Histories, session_gap: float, rng: np.random.Generator
) -> tuple[Indices, Floats, Mask]:
    """Some users, the time at which each is queried, and their interactions that are held out.

    Without times, those are a random share. With them, they are a user's last share or, for up to
    half of the users, all from the start of a late session.
    """
    counts, starts = histories.user_counts, histories.user_bounds()[:-1]
    users = rng.permutation(np.flatnonzero(counts > 1))
    n_seen = counts - np.ceil(HOLDOUT_SHARE * counts).astype(int)
    held_out = np.zeros(len(histories), bool)
    if histories.times is None:
        users = users[:MAX_QUERIES]
        for user in users:
            held_out[starts[user] + rng.permutation(counts[user])[n_seen[user] :]] = True
        return users, np.zeros(len(users)), held_out

    sessions = _late_sessions(histories, histories.times, session_gap, rng)
    sessions = sessions[: min(MAX_QUERIES, len(users)) // 2]
    returning = histories.users[sessions]
    n_seen[returning] = sessions - starts[returning]
    users = np.append(returning, users[~np.isin(users, returning)])[:MAX_QUERIES]
    for user in users:
        held_out[starts[user] + n_seen[user] : starts[user] + counts[user]] = True
    times = histories.times[starts[users] + n_seen[users]]
    times[~np.isfinite(times)] = histories.times.max(initial=0)  # for a history with no times
    return users, times, held_out


def _late_sessions(
    histories: Histories, times: Floats, gap: float, rng: np.random.Generator
) -> Indices:
    """In random order and one a user: entries that start a session in a history's second half."""
    firsts = np.flatnonzero(times[1:] > times[:-1] + gap) + 1
    users = histories.users[firsts]
    is_late = 2 * (firsts - histories.user_bounds()[users]) >= histories.user_counts[users]
    firsts = rng.permutation(firsts[is_late])
    _, one_each = np.unique(histories.users[firsts], return_index=True)
    return firsts[np.sort(one_each)]


def _sample(
    ranker: Ranker,
    seen: Histories,
    positives: Histories,
    users: Indices,
    times: Floats,
    rng: np.random.Generator,
) -> Examples:
    """A query that starts a session is used twice: as it was, and after a far longer absence.

    A model is often asked long after its data ends, and must then trust recency less.
    """
    assert isinstance(ranker.settings, Hybrid)
    gaps = times - seen.of_users(users).last_times()
    starts_session = (gaps > ranker.settings.session_gap) & np.isfinite(gaps)
    absences = LONG_ABSENCE * rng.lognormal(0, 1.5, starts_session.sum())
    absences = np.append(np.zeros(len(users)), absences)
    users, times = np.append(users, users[starts_session]), np.append(times, times[starts_session])

    def sample_chunk(chunk: slice, rng: np.random.Generator) -> Examples:
        history = seen.of_users(users[chunk])
        if history.times is not None:
            history = replace(history, times=history.times - absences[chunk][history.users])
        features = ranker.features(Query.of_histories(history, times[chunk]))
        return _sample_pairs(features, positives.of_users(users[chunk]), rng)

    chunks = slices(len(users), max(SCORE_CHUNK // seen.n_items, 8))
    with ThreadPoolExecutor(thread_count()) as pool:
        parts = list(pool.map(sample_chunk, chunks, rng.spawn(len(chunks))))
    examples = Examples(*map(np.hstack, zip(*parts, strict=True)))
    if not len(users):
        return examples._replace(context=np.zeros((len(examples.context), 1), np.float32))
    return examples


def _sample_pairs(features: Features, positives: Histories, rng: np.random.Generator) -> Examples:
    """Items with high scores are sampled most, since the top of a list is what counts."""
    history, wanted = features.query.history, (positives.users, positives.items)
    rates = features.retrieval_scores().clip(min=0) ** 2 + 1
    rates[history.users, history.items] = 0
    rates *= NEGATIVES / rates.sum(1, keepdims=True).clip(min=1)
    rates[wanted] = np.maximum(rates[wanted], POSITIVES / positives.user_counts[positives.users])
    users, items = (rng.random(rates.shape, np.float32) < rates).nonzero()

    n_positives = positives.user_counts[users]
    is_positive = np.isin(users * history.n_items + items, positives.pair_codes())
    query_weights = n_positives.clip(max=POSITIVES) ** 0.5  # more positives say more
    weights = query_weights / rates[users, items].clip(max=1)
    targets = weights * is_positive / n_positives
    return Examples(features.of_pairs(users, items), weights, targets, features.context)


def _fit_mlp(examples: Examples, n_items: int, rng: np.random.Generator) -> Arrays:
    """Its weights are a prior, which is a plain sum of the inputs, plus trained changes."""
    n_inputs, n_pairs = examples.inputs.shape
    is_item_input = torch.arange(n_inputs) < n_inputs - len(examples.context)
    prior = {"direct": PRIOR_WEIGHT * is_item_input, "bias": -math.log(n_items)}
    shapes = {"first": (WIDTH, n_inputs), "first_bias": (WIDTH, 1), "last": (WIDTH,)}
    starts = {name: rng.normal(0, 0.2, shape) for name, shape in shapes.items()}
    starts |= {"direct": np.zeros(n_inputs), "bias": np.zeros(1)}
    changes = {name: torch.tensor(x).float().requires_grad_() for name, x in starts.items()}

    def weights() -> dict[str, torch.Tensor]:
        return {name: change + prior.get(name, 0) for name, change in changes.items()}

    table = torch.from_numpy(np.vstack(examples[:3], dtype=np.float32))
    batches = table[:, rng.permutation(n_pairs)].tensor_split(n_pairs // BATCH_SIZE + 1, dim=1)
    n_steps = np.clip(EPOCHS * len(batches), MIN_STEPS, MAX_STEPS)
    adam = Adam(Trainable(change, LEARNING_RATE, L2) for change in changes.values())
    for batch, rate_factor in zip(cycle(batches), np.linspace(1, 0, n_steps, endpoint=False)):
        inputs, importance, targets = batch[:-2], batch[-2], batch[-1]
        logits = mlp(weights(), inputs)
        loss = importance @ torch.nn.functional.softplus(logits) - targets @ logits
        (len(batches) * loss).backward()
        adam.step(rate_factor)
    return {name: to_array(tensor) for name, tensor in weights().items()}
