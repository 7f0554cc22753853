"""Links from trails. Nothing is items × items but the regression, which has a bounded head."""

from dataclasses import replace

import numpy as np
import torch

from starcast.data.arrays import Floats, Indices
from starcast.data.ratings import Ratings
from starcast.kernels.cooccurrence import Sequences, company
from starcast.kernels.svd import principal
from starcast.ranking.demand import Demand
from starcast.ranking.links import HEAD, Dense, Factored, Sparse
from starcast.ranking.ranker import Ranker

HEAD_SHARE = 0.985  # of the entries: a head that holds so many is large enough
LONGEST = 2000  # of a trail's entries are linked: the work goes with its square
NEIGHBOURS, SEQUELS, FACTORS = 96, 128, 192  # for each item; fewer in a large catalogue
AMPLE = 80_000  # items, past which those fall in step
REACH = 16  # entries to each side, among which an item's sequels stand
BACKWARD = 0.5  # the weight of an entry before the item, over that of one after
COMMON = 5  # entries that are added to each count


def link(met: Ratings, rng: np.random.Generator, most_head: int = HEAD) -> Ranker:
    """A ranker that lacks only its network."""
    demand, is_timed = Demand.of(met), met.times is not None
    met = newest(replace(met, times=None), LONGEST)
    sequences, head = Sequences.of(met), _head(met.item_counts, most_head)
    room = max(min(AMPLE / met.n_items, 1), 1 / 4)
    counts = (met.item_counts + COMMON).astype(np.float32)

    # A busy user says less of any two items, and a popular item is company for everything.
    of_users = (met.user_counts + COMMON) ** -0.5
    of_users /= np.average(of_users, weights=met.user_counts)
    flat, k = np.ones(2 * LONGEST + 1), min(int(room * NEIGHBOURS), met.n_items)
    others, strengths, gram = company(sequences, of_users, flat, counts**-0.7, k, head)
    neighbours = Sparse(others, strengths * counts[:, None] ** -0.75)
    regression = _regression(gram, head, met.n_items, penalty=len(met) ** 0.5)
    sequels = _sequels(met, sequences, min(int(room * SEQUELS), met.n_items) * is_timed)
    del gram, sequences  # before the factors take as much memory
    return Ranker(regression, neighbours, _factors(met, int(room * FACTORS), rng), sequels, demand)


def newest(met: Ratings, most: int) -> Ratings:
    """Each user's last so many entries."""
    runs = np.column_stack([(met.user_counts - most).clip(min=0), met.user_counts.clip(max=most)])
    return met[np.tile([False, True], met.n_users).repeat(runs.ravel())]


def _sequels(met: Ratings, sequences: Sequences, k: int) -> Sparse:
    """What people meet just after each item, and just before it."""
    if not k:
        return Sparse(np.zeros((0, 0), np.int32), np.zeros((0, 0), np.float32))
    steps, no_head = np.arange(-REACH, REACH + 1), np.zeros(0, np.int64)
    of_steps = np.exp(-2 * np.abs(steps) / REACH) * np.where(steps < 0, BACKWARD, 1)
    alike = np.ones(met.n_users), np.ones(met.n_items)
    others, sums, _ = company(sequences, alike[0], of_steps, alike[1], k, no_head)
    return Sparse(others, (sums / (met.item_counts[:, None] + 2 * COMMON)).astype(np.float32))


def _head(counts: Indices, most: int) -> Indices:
    """The most met items, or none if they hold under half of the entries."""
    order = (-counts).argsort(kind="stable")
    enough = counts[order].cumsum().searchsorted(HEAD_SHARE * counts.sum()) + 1
    head = order[: min(enough, most)]
    return np.sort(head if 2 * counts[head].sum() > counts.sum() else head[:0])


def _regression(gram: Floats, head: Indices, n_items: int, penalty: float) -> Dense:
    """EASE (Steck, 2019): the ridge regression of each item on all the others, in closed form."""
    places = np.full(n_items, -1)
    places[head] = np.arange(len(head))
    np.fill_diagonal(gram, gram.diagonal() + penalty)
    within = torch.from_numpy(gram).T  # in LAPACK's order, so that it works in place
    links = torch.cholesky_inverse(torch.linalg.cholesky(within, out=within), out=within).numpy().T
    links *= -1 / links.diagonal()
    np.fill_diagonal(links, 0)
    scales = np.maximum(links.max(1, initial=1e-12), -links.min(1, initial=0)) / 127
    links /= scales[:, None]
    return Dense(head, places, np.rint(links, out=links).astype(np.int8, order="C"), scales)


def _factors(met: Ratings, size: int, rng: np.random.Generator) -> Factored:
    """The leading singular vectors of who met what, with busy users and items weighted down."""
    of_users, of_items = (
        (n + COMMON).astype(np.float32) ** -0.25 for n in (met.user_counts, met.item_counts)
    )
    matrix = met.matrix(of_users.repeat(met.user_counts) * of_items[met.items])
    basis, images = principal(matrix, min(size, min(matrix.shape) // 4 + 1), rng)
    sizes = images.norm(dim=0)
    vectors = (basis * (sizes / sizes[0]) ** 0.4).numpy() / of_items[:, None]
    return Factored(vectors, of_items**2)
