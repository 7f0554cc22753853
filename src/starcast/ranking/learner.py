"""Fits the ranker's network to entries that its links have not seen, and then links them all."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np
import torch

from starcast.data.arrays import Arrays, Floats, Indices, Mask
from starcast.data.random import seeded_rng
from starcast.data.ratings import Ratings
from starcast.kernels.jit import thread_count
from starcast.ranking.demand import Demand
from starcast.ranking.linking import link
from starcast.ranking.links import HEAD
from starcast.ranking.ranker import HOUR, MONTH, Ranker, Signals, network
from starcast.ranking.trails import latest
from starcast.training.adam import Adam, Trainable
from starcast.training.device import to_array

QUESTIONS = 3200  # users who are asked about
HIDDEN_SHARE = 0.1
SLIGHT = 0.04  # of all entries
ABSENCE = 24 * HOUR  # after which a user's next entry is a return
AGES = 120 * MONTH
MISSES, HITS = 50, 24  # items that are sampled for each question
CELLS_AT_ONCE = 2**18  # of questions × items
WIDTH, RATE, PENALTY = 24, 0.03, 15.0
BATCH, EPOCHS, STEPS = 4096, 20, (20, 800)
PLAIN = 0.25  # the weight of each input, for want of data


def fit(met: Ratings, seed: int, most_head: int = HEAD) -> Ranker:
    users, moments, hidden = _cut(met, rng := seeded_rng(seed, "ranker"))
    if (times := met.times) is not None and not (np.isfinite(times) & ~hidden).any():
        return fit(replace(met, times=None), seed, most_head)
    # Where hiding changes next to nothing, and no item goes, the same links serve afterwards.
    if linked_once := hidden.sum() < SLIGHT * len(met):
        hidden &= (met[hidden].item_counts < met.item_counts)[met.items]
    links = link(met[~hidden], rng, most_head)
    asked = np.isin(np.arange(met.n_users), users).repeat(met.user_counts)
    hits = met[hidden]
    still = hits.user_counts[users] > 0
    sample = _sample(links, met[asked & ~hidden], hits, users[still], moments[still], rng)
    weights = _network(sample, met.n_items, rng)
    links = replace(links, demand=Demand.of(met)) if linked_once else link(met, rng, most_head)
    return replace(links, weights=weights, ranges=sample.ranges)


def update(old: Ranker, met: Ratings, seed: int) -> Ranker:
    """New links under the old network."""
    if old.is_timed != (met.times is not None and np.isfinite(met.times).any()):
        return fit(met, seed)
    met = met if old.is_timed else replace(met, times=None)
    return replace(link(met, seeded_rng(seed, "ranker")), weights=old.weights, ranges=old.ranges)


def _cut(met: Ratings, rng: np.random.Generator) -> tuple[Indices, Floats, Mask]:
    """Some users, the moment at which each is asked about, and their entries that are hidden.

    Without times, those are a random share. With them, they are a user's last share or, for up to
    half of the users, all from a return on.
    """
    counts, starts = met.user_counts, met.user_counts.cumsum() - met.user_counts
    users = rng.permutation((counts > 1).nonzero()[0])
    shown, hidden = counts - np.ceil(HIDDEN_SHARE * counts).astype(int), np.zeros(len(met), bool)
    if met.times is None:
        for user in (users := users[:QUESTIONS]):
            hidden[starts[user] + rng.permutation(counts[user])[shown[user] :]] = True
        return users, np.zeros(len(users)), hidden

    returns = (met.times[1:] > met.times[:-1] + ABSENCE).nonzero()[0] + 1
    owners = met.users[returns]
    returns = rng.permutation(returns[2 * (returns - starts[owners]) >= counts[owners]])
    returns = returns[np.sort(np.unique(met.users[returns], return_index=True)[1])]
    owners = met.users[returns := returns[: min(QUESTIONS, len(users)) // 2]]
    shown[owners] = returns - starts[owners]
    users = np.append(owners, users[~np.isin(users, owners)])[:QUESTIONS]
    for user in users:
        hidden[starts[user] + shown[user] : starts[user] + counts[user]] = True
    moments = met.times[starts[users] + shown[users]]
    moments[~np.isfinite(moments)] = met.times.max(initial=0)  # for a trail that has no times
    return users, moments, hidden


@dataclass(frozen=True)
class Sample:
    inputs: Floats  # features × sampled pairs
    exposures: Floats  # how many pairs each stands for
    outcomes: Floats  # the share of the user's hidden entries that it stands for
    ranges: Floats


def _sample(
    ranker: Ranker,
    seen: Ratings,
    hidden: Ratings,
    users: Indices,
    moments: Floats,
    rng: np.random.Generator,
) -> Sample:
    """Likely items are sampled most, since the top of a list is what counts.

    A return is asked about twice: as it was, and with the trail aged far beyond any in the data.
    """
    gaps = moments - latest(seen.of_users(users))
    again = (gaps > ABSENCE) & np.isfinite(gaps)
    ages = np.append(np.zeros(len(users)), AGES * rng.lognormal(0, 1.5, again.sum()))
    users, moments = np.append(users, users[again]), np.append(moments, moments[again])
    step = max(CELLS_AT_ONCE // seen.n_items, 8)

    def block(start: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        some = slice(start, start + step)
        met, hits = seen.of_users(users[some]), hidden.of_users(users[some])
        if met.times is not None:
            met = replace(met, times=met.times - ages[some][met.users])
        signals = ranker.signals(met, moments[some])
        return _rows(signals, met, hits, rng), signals.context

    starts = range(0, len(users) or 1, step)
    with ThreadPoolExecutor(thread_count()) as pool:
        parts, contexts = zip(*pool.map(block, starts, rng.spawn(len(starts))), strict=True)
    table = np.hstack(parts)
    context = np.hstack(contexts) if len(users) else np.zeros((len(contexts[0]), 1), np.float32)
    ranges = np.stack([context.min(1, keepdims=True), context.max(1, keepdims=True)])
    return Sample(table[:-2], table[-2], table[-1], ranges)


def _rows(signals: Signals, met: Ratings, hits: Ratings, rng: np.random.Generator) -> Floats:
    """A sample's inputs, exposures and outcomes, stacked."""
    rates, wanted = signals.rough().clip(min=0) ** 2 + 1, (hits.users, hits.items)
    rates[met.users, met.items] = 0
    rates *= MISSES / rates.sum(1, keepdims=True).clip(min=1)
    rates[wanted] = np.maximum(rates[wanted], HITS / hits.user_counts[hits.users])
    users, items = (rng.random(rates.shape, np.float32) < rates).nonzero()
    counts, is_hit = (
        hits.user_counts[users],
        np.isin(users * met.n_items + items, hits.pair_codes()),
    )
    exposures = counts.clip(max=HITS) ** 0.5 / rates[users, items].clip(max=1)  # more hits say more
    return np.vstack(
        [signals.inputs(users, items), exposures, exposures * is_hit / counts], dtype=np.float32
    )


def _network(sample: Sample, n_items: int, rng: np.random.Generator) -> Arrays:
    """Logistic regression. The penalty draws it towards a plain sum of the inputs."""
    (n, size), n_context = sample.inputs.shape, len(sample.ranges[0])
    shapes = {"first": (WIDTH, n), "first_bias": (WIDTH, 1), "last": (WIDTH,)}
    moves = {name: rng.normal(0, 0.2, shape) for name, shape in shapes.items()}
    moves |= {"direct": np.zeros(n), "bias": np.zeros(1)}
    trained = {
        name: torch.tensor(x, dtype=torch.float32).requires_grad_() for name, x in moves.items()
    }
    plain = {"direct": PLAIN * (torch.arange(n) < n - n_context), "bias": -math.log(n_items)}

    def weights() -> dict[str, torch.Tensor]:
        return {name: move + plain.get(name, 0) for name, move in trained.items()}

    table = torch.from_numpy(np.vstack([sample.inputs, sample.exposures, sample.outcomes]))
    batches = table[:, rng.permutation(size)].tensor_split(size // BATCH + 1, dim=1)
    adam = Adam(Trainable(move, RATE, PENALTY) for move in trained.values())
    paces = np.linspace(1, 0, np.clip(EPOCHS * len(batches), *STEPS), endpoint=False)
    for batch, pace in zip(cycle(batches), paces):
        odds = network(weights(), batch[:-2])
        loss = batch[-2] @ torch.nn.functional.softplus(odds) - batch[-1] @ odds
        (len(batches) * loss).backward()
        adam.step(pace)
    return {name: to_array(each) for name, each in weights().items()}
