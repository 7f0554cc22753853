"""Fits the hybrid's re-ranker, by logistic regression on held-out interactions.

The negatives are sampled among the items that the scorers rank highly, with importance weights.
Each worker keeps the examples of its own users, and a step takes a batch from every worker.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import cycle
from typing import NamedTuple

import numpy as np
import torch

from starcast.data.arrays import Arrays, Floats, slices
from starcast.data.histories import Histories
from starcast.data.query import Query
from starcast.data.ratings import DAY
from starcast.data.workers import ProcessGroup
from starcast.kernels.jit import thread_count
from starcast.ranking.features import Features
from starcast.ranking.holdout import Holdout
from starcast.ranking.hybrid import Hybrid, Reranker, mlp
from starcast.ranking.ranker import Ranker
from starcast.ranking.scorers.sequence.model import SequenceNetwork
from starcast.training.device import to_array
from starcast.training.optim import Adam, Trainable

LONG_ABSENCE = 3600 * DAY
NEGATIVES, POSITIVES = 50, 24  # that are sampled for each query
SCORE_CHUNK = 2**18  # queries × items
WIDTH, LEARNING_RATE, L2 = 24, 0.03, 15.0
BATCH_SIZE, EPOCHS, MIN_STEPS, MAX_STEPS = 4096, 20, 20, 800
COLD_START_STEPS = 160  # suffice for its few inputs
PRIOR_WEIGHT = 0.25  # of each score and popularity, to which the penalty draws the re-ranker
CONTENT_PRIOR = 1.5  # likewise, of all the content scores together, in a cold start
MIN_GAIN = 0.003  # in log-likelihood for each positive, for the sequence network to be kept


class Examples(NamedTuple):
    """The re-ranker's training data: sampled (query, item) pairs."""

    inputs: Floats  # features × pairs
    weights: Floats  # importance weights: how many pairs each stands for
    targets: Floats  # times those: the pair's share of its query's positives
    context: Floats  # features × queries


def with_reranker(
    ranker: Ranker, histories: Histories, holdout: Holdout, rng: np.random.Generator
) -> Ranker:
    """The default hybrid loses its sequence network, if the re-ranker does as well without it."""
    assert isinstance(ranker.settings, Hybrid)
    group = histories.group
    examples = _sample(ranker, histories, holdout, rng)
    weights, cold_start_weights = _fit_mlp(examples, histories, rng), None
    if ranker.content:  # as if every item's own interactions were hidden
        nobody = Query.of_histories(histories.of_users(holdout.users[:0]), np.zeros(0))
        by_content = examples._replace(inputs=examples.inputs[ranker.features(nobody).content_rows])
        n_scores = len(ranker.content.new_item_scorers)
        direct = (np.arange(len(by_content.inputs)) < n_scores) * CONTENT_PRIOR / n_scores
        cold_start_weights = _fit_mlp(by_content, histories, rng, direct, COLD_START_STEPS)
    is_network = np.array([isinstance(scorer, SequenceNetwork) for scorer in ranker.scorers])
    if is_network.any() and not ranker.settings.members:
        rows = is_network.repeat([len(scorer.features()) for scorer in ranker.scorers])
        fewer = examples._replace(inputs=np.delete(examples.inputs, np.flatnonzero(rows), axis=0))
        simpler = _fit_mlp(fewer, histories, rng)
        gain = _mean_loss(simpler, fewer, group) - _mean_loss(weights, examples, group)
        if group.broadcast(gain < MIN_GAIN):
            scorers = [each for each in ranker.scorers if not isinstance(each, SequenceNetwork)]
            ranker, weights = (
                replace(ranker, scorers=scorers, members=ranker.members[~is_network]),
                simpler,
            )
    context = examples.context
    context_range = np.stack([context.min(1, keepdims=True), context.max(1, keepdims=True)])
    return replace(ranker, reranker=Reranker(weights, context_range, cold_start_weights))


def _mean_loss(weights: Arrays, examples: Examples, group: ProcessGroup) -> float:
    logits = mlp(weights, examples.inputs)
    loss = examples.weights @ np.logaddexp(0, logits) - examples.targets @ logits
    loss, n_positives = group.sum(np.array([loss, examples.targets.sum()]))
    return float(loss / max(n_positives, 1))


def _sample(
    ranker: Ranker, histories: Histories, holdout: Holdout, rng: np.random.Generator
) -> Examples:
    """A query that starts a session is used twice: as it was, and after a far longer absence.

    A model is often asked long after its data ends, and must then trust recency less.
    """
    assert isinstance(ranker.settings, Hybrid)
    group, rng = histories.group, histories.group.worker_rng(rng)
    seen, positives = holdout.parts(histories)
    positives = positives.distinct()
    if histories.has_repeats and not ranker.lists_repeats:
        positives = positives[~np.isin(positives.pair_codes(), seen.pair_codes())]
    has_positives = positives.user_counts[holdout.users] > 0
    users, times = holdout.users[has_positives], holdout.times[has_positives]
    gaps = times - seen.of_users(users).last_times()
    starts_session = (gaps > ranker.settings.session_gap) & np.isfinite(gaps)
    if ranker.lists_repeats:  # there, the very length of an absence says what is due
        starts_session &= np.arange(len(users)) % 8 == 0
    absences = LONG_ABSENCE * rng.lognormal(0, 1.5, starts_session.sum())
    absences = np.append(np.zeros(len(users)), absences)
    users, times = np.append(users, users[starts_session]), np.append(times, times[starts_session])

    def sample_chunk(chunk: slice, rng: np.random.Generator) -> Examples:
        history = seen.of_users(users[chunk])
        if history.times is not None:
            history = replace(history, times=history.times - absences[chunk][history.users])
        features = ranker.features(Query.of_histories(history, times[chunk]))
        return _sample_pairs(features, positives.of_users(users[chunk]), ranker.lists_repeats, rng)

    chunks = slices(len(users), max(SCORE_CHUNK // seen.n_items, 8))
    with ThreadPoolExecutor(thread_count()) as pool:
        parts = list(pool.map(sample_chunk, chunks, rng.spawn(len(chunks))))
    examples = Examples(*(np.hstack(x) for x in zip(*parts, strict=True)))
    context = group.concatenate(examples.context, axis=1)
    if not context.size:
        context = np.zeros((len(context), 1), np.float32)
    return examples._replace(context=context)


def _sample_pairs(
    features: Features, positives: Histories, lists_repeats: bool, rng: np.random.Generator
) -> Examples:
    """Items with high scores are sampled most, since the top of a list is what counts."""
    history, wanted = features.query.history, (positives.users, positives.items)
    rates = features.retrieval_scores().clip(min=0) ** 2 + 1
    if not lists_repeats:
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


def _fit_mlp(
    examples: Examples,
    histories: Histories,
    rng: np.random.Generator,
    direct: Floats | None = None,
    max_steps: int = MAX_STEPS,
) -> Arrays:
    """Its weights are a prior, which is a sum of the inputs by `direct`, plus trained changes."""
    group = histories.group
    n_inputs, n_pairs = examples.inputs.shape
    if direct is None:
        direct = PRIOR_WEIGHT * (np.arange(n_inputs) < n_inputs - len(examples.context))
    prior: dict[str, torch.Tensor | float] = {
        "direct": torch.tensor(direct).float(),
        "bias": -math.log(histories.n_items),
    }
    shapes = {"first": (WIDTH, n_inputs), "first_bias": (WIDTH, 1), "last": (WIDTH,)}
    starts = {name: rng.normal(0, 0.2, shape) for name, shape in shapes.items()}
    starts |= {"direct": np.zeros(n_inputs), "bias": np.zeros(1)}
    changes = {name: torch.tensor(x).float().requires_grad_() for name, x in starts.items()}

    def weights() -> dict[str, torch.Tensor]:
        return {name: change + prior.get(name, 0) for name, change in changes.items()}

    table = torch.from_numpy(np.vstack(examples[:3], dtype=np.float32))
    order = group.worker_rng(rng).permutation(n_pairs)
    batches = table[:, order].tensor_split(group.sum(n_pairs) // BATCH_SIZE + 1, dim=1)
    n_steps = np.clip(EPOCHS * len(batches), MIN_STEPS, max_steps)
    adam = Adam([Trainable(change, LEARNING_RATE, L2) for change in changes.values()], group)
    for batch, rate_factor in zip(cycle(batches), np.linspace(1, 0, n_steps, endpoint=False)):
        inputs, importance, targets = batch[:-2], batch[-2], batch[-1]
        logits = mlp(weights(), inputs)
        loss = importance @ torch.nn.functional.softplus(logits) - targets @ logits
        (len(batches) * loss).backward()
        adam.step(rate_factor)
    return {name: to_array(tensor) for name, tensor in weights().items()}
