"""A list has two stages: the ranker finds what a user may pick up, and the model rates that."""

import time
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Literal, NamedTuple, Self, get_args

import numpy as np

from starcast.data.arrays import Floats, Indices, Mask
from starcast.data.distributions import Distributions
from starcast.data.ratings import Ratings, Scale
from starcast.errors import StarcastError, check_whole, quote, unknown_name
from starcast.io.tabular.times import as_moment
from starcast.ranking import top
from starcast.ranking.board import HOST, Board, Wide
from starcast.ranking.ranker import Ranker
from starcast.ranking.trails import latest, timed
from starcast.recommender.audience import Audience
from starcast.recommender.filters import Filters
from starcast.training.run import Device, check_device

Order = Literal["relevance", "rating"]

CANDIDATES, FINALISTS = 240, 80  # for the ranker's network, and for the model; more for a long list
BULK = 2**28  # users × items, from which it is worth loading PyTorch to look for a GPU
LIKED = 0.75  # of the way up the scale


@dataclass(frozen=True)
class Wishes:
    n: int
    liked: float
    now: float
    at_last: bool = False  # each user's list is for just after their last entry, and not for `now`
    by: Order = "relevance"
    filters: Filters = field(default_factory=Filters)
    variety: float = 0.0
    seen: bool = False

    @classmethod
    def of(
        cls, scale: Scale, n: int = 10, at: Any = "now", liked: Any = None, **others: Any
    ) -> Self:
        check_whole("n", n, least=1)
        now = time.time() if isinstance(at, str) and at in ("now", "last") else as_moment(at)
        if now is None:
            raise StarcastError(
                f"{quote(at)} is no moment. Write now, last, 2024-01-31 or seconds since 1970."
            )
        liked = scale.low + LIKED * (scale.high - scale.low) if liked is None else liked
        if not (isinstance(liked, Real) and scale.low <= float(liked) <= scale.high):
            raise StarcastError(
                f"liked is the least rating that counts, from {scale}, not {liked!r}."
            )
        wishes = cls(int(n), float(liked), now, at == "last", **others)
        if wishes.by not in get_args(Order):
            raise unknown_name("order", str(wishes.by), get_args(Order))
        if not (isinstance(wishes.variety, Real) and 0 <= float(wishes.variety) <= 1):
            raise StarcastError(f"variety is from 0 to 1, not {wishes.variety!r}.")
        return wishes

    def pool(self, least: int) -> int:
        """How many items a stage keeps: `least`, and more in step with a list longer than 20."""
        return least * max(self.n, 20) // 20

    def board(self, cells: int, device: Device) -> Board:
        """For so many users × items."""
        check_device(device)
        if self.by == "rating" or device == "cpu" or (device == "auto" and cells < BULK):
            return HOST
        from starcast.ranking.device_board import board_for
        from starcast.training.device import device_for

        return board_for(device_for(device))

    def moments(self, met: Ratings) -> Floats:
        last = latest(met) if self.at_last else np.full(met.n_users, -np.inf)
        return np.where(np.isfinite(last), last, self.now)


class Lists(NamedTuple):
    """An entry for each place in each list."""

    rows: Indices
    ranks: Indices
    items: Indices
    scores: Floats
    predictions: Floats


def lists(
    ranker: Ranker,
    audience: Audience,
    users: Indices,
    met: Ratings,
    barred: list[Ratings],
    only: Ratings | None,
    moments: Floats,
    wishes: Wishes,
    board: Board,
) -> Lists:
    """For some of the audience's users, who have a row each in the arguments that follow."""

    def finalists(board: Board, scores: Wide, least: int) -> tuple[Indices, Mask]:
        if only is not None:
            candidates = board.put(only.users), board.put(only.items)
            kept = scores[candidates]
            scores[:] = -np.inf
            scores[candidates] = kept
        for pairs in barred:
            scores[board.put(pairs.users), board.put(pairs.items)] = -np.inf
        if (allowed := wishes.filters.allowed) is not None:
            scores[:, board.put((~allowed).nonzero()[0])] = -np.inf
        items = board.highest(scores, wishes.pool(least))
        return items, board.at(scores, np.arange(len(items))[:, None], items) > -np.inf

    if wishes.by == "rating":
        scores = top.shrunk(audience.score_all(users), audience.evidence)
        items, fit = finalists(HOST, scores, FINALISTS)
        scores = top.along(scores, items)
        predictions = audience.score(users.repeat(items.shape[1]), items.ravel())
        worth = 3 * scores / audience.trained.levels.std
    else:
        signals = ranker.signals(timed(met), moments, board)
        items, fit = finalists(board, signals.rough(), CANDIDATES)
        chances = ranker.picks(signals, items, met.user_counts == 0)
        kept = top.highest(np.where(fit, chances, -1), wishes.pool(FINALISTS))
        items, fit, chances = (top.along(each, kept) for each in (items, fit, chances))
        predictions, shares = audience.answer(users.repeat(items.shape[1]), items.ravel())
        liking = Distributions(audience.trained.levels, shares).at_least(wishes.liked)
        scores = chances * liking.reshape(items.shape)
        worth = np.log(scores.clip(min=1e-30))

    worth = np.where(fit, worth, -np.inf)
    if wishes.variety:
        order = top.varied(worth, ranker.factors.directions[items], wishes.n, wishes.variety)
    else:
        order = top.ordered(worth, wishes.n)
    rows, places = top.along(fit, order).nonzero()
    cells = rows, order[rows, places]
    return Lists(
        rows, places + 1, items[cells], scores[cells], predictions.reshape(items.shape)[cells]
    )
