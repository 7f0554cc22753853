"""Fits a ranker. The hybrid's re-ranker learns on interactions that its scorers have not seen.

1. Hold out some users' latest interactions: the positives.
2. Fit the scorers to the rest.
3. Fit the event types' weights and the re-ranker to the positives: see `reranking.py`.
4. Fit the scorers again, to everything. A network goes on from its weights.
"""

from dataclasses import replace

import numpy as np

from starcast.data.arrays import Floats, Indices, Mask
from starcast.data.histories import Histories
from starcast.data.query import Query
from starcast.data.random import seeded_rng
from starcast.data.vectors import quantised, widened
from starcast.ranking.base import FittedScorer, LinearScorer, RankerSettings, scores_of
from starcast.ranking.holdout import Holdout, hold_out
from starcast.ranking.hybrid import Hybrid
from starcast.ranking.ranker import Ranker
from starcast.ranking.reranking import with_reranker
from starcast.ranking.scorers import cooccurrence, nonnegative_regression
from starcast.ranking.scorers.ease import EASE
from starcast.ranking.scorers.item_knn import ItemKNN
from starcast.ranking.scorers.popular import Popular
from starcast.ranking.scorers.repeats import Repeats, has_many_repeats
from starcast.resources import release_memory
from starcast.training.run import Run

MAX_HISTORY = 2000  # of a user's latest interactions reach the scorers: counting takes its square
REFIT_SHARE = 0.04  # of all interactions: with less held out, the counts are not made again
SMALL = 2_000_000  # interactions, up to which they always are, in a log of events
MAX_TYPE_SCORES = 2**22  # users × items, from which the types' weights are learnt
MAX_TYPES, MIN_TYPE_WEIGHT = 16, 0.05


def fit(
    settings: RankerSettings,
    histories: Histories,
    run: Run,
    old: Ranker | None = None,
) -> Ranker:
    """An update keeps the `old` members and re-ranker, unless timestamps or order have come."""
    rng = seeded_rng(run.seed, "ranker")
    histories = _without_stray_times(histories)
    if old and (old.is_timed, old.is_ordered) == (
        histories.times is not None,
        histories.is_ordered,
    ):
        return _refitted(old, histories, rng, run)
    lists_repeats = not histories.has_ratings and has_many_repeats(histories)
    members = _members(settings, histories, lists_repeats)
    if not isinstance(settings, Hybrid):
        return _fit_scorers(settings, members, histories, lists_repeats, rng, run)

    holdout = hold_out(histories, settings.session_gap, rng)
    held_out, group, size = holdout.mask, histories.group, histories.total_size()
    if histories.times is not None and not group.any(np.isfinite(histories.times[~held_out]).any()):
        return fit(settings, replace(histories, times=None), run)
    recounts = group.sum(int(held_out.sum())) >= REFIT_SHARE * size
    recounts |= not histories.has_ratings and size <= SMALL
    if not recounts:  # the counts are final, so no item may lose all its interactions
        is_safe = histories[held_out].total_item_counts() < histories.total_item_counts()
        held_out[held_out] = is_safe[histories.items[held_out]]
    later, histories = histories[held_out], histories[~held_out]  # so that there is one copy
    ranker = _fit_scorers(settings, members, histories, lists_repeats, rng, run)
    histories = histories.with_inserted(later, held_out)
    release_memory()
    ranker = replace(ranker, type_weights=_type_weights(ranker, histories, holdout))
    ranker = with_reranker(ranker, histories, holdout, rng)
    release_memory()
    return _refitted(ranker, histories, rng, run, recounts)


def _without_stray_times(histories: Histories) -> Histories:
    """A few timed events, as from a server, do not give a clock to a log that has none."""
    if histories.times is None:
        return histories
    n_timed = histories.group.sum(np.isfinite(histories.times).sum())
    if n_timed > (0 if histories.has_ratings else histories.total_size() / 2):
        return histories
    if histories.positions is None:
        return replace(histories, times=None)
    return replace(histories, times=None, positions=histories.starts_basket.cumsum().astype(float))


def _members(settings: RankerSettings, histories: Histories, lists_repeats: bool) -> Indices:
    """Places in `settings.scorers`. Of the hybrid's defaults, those that suit this data."""
    if not isinstance(settings, Hybrid) or settings.members:
        return np.arange(len(settings.scorers))
    suits = [
        lists_repeats if isinstance(scorer, Repeats) else scorer.suits(histories)
        for scorer in settings.scorers
    ]
    return np.flatnonzero(suits)


def _refitted(
    old: Ranker, histories: Histories, rng: np.random.Generator, run: Run, recounts: bool = True
) -> Ranker:
    new = _fit_scorers(
        old.settings, old.members, histories, old.lists_repeats, rng, run, old, recounts
    )
    return replace(old, popularity=new.popularity, scorers=new.scorers)


def _fit_scorers(
    settings: RankerSettings,
    members: Indices,
    histories: Histories,
    lists_repeats: bool,
    rng: np.random.Generator,
    run: Run,
    old: Ranker | None = None,
    recounts: bool = True,
) -> Ranker:
    """A ranker that lacks only its re-ranker. Without `recounts`, the `old` counts stay."""
    chosen = [settings.scorers[member] for member in members]
    distinct = histories.distinct()
    popularity = Popular().fit(histories if lists_repeats else distinct, rng)
    latest = distinct.latest(MAX_HISTORY) if recounts else distinct
    release_memory()
    fitted: dict[int, FittedScorer] = {}
    ease = next((scorer for scorer in chosen if type(scorer) is EASE), None)
    knn = next((scorer for scorer in chosen if type(scorer) is ItemKNN), None)
    if ease and knn and recounts:  # they share the costliest step
        neighbours, sums, gram = cooccurrence(
            latest, knn.k(latest), knn.alpha, ease.counted_items(latest)
        )
        fitted[id(knn)] = knn.normalise(latest, neighbours, sums)
        fitted[id(ease)] = ease.solve(latest, gram)
        del neighbours, sums, gram
    scorers = []
    for scorer, before in zip(chosen, old.scorers if old else [None] * len(chosen), strict=True):
        if before and not recounts and not scorer.uses_repeats:
            fitted[id(scorer)] = before
        data = histories if scorer.uses_repeats else latest
        old_weights = widened(before) if scorer.uses_repeats else before
        new = fitted.pop(id(scorer), None) or scorer.train(data, rng, run, old_weights)
        scorer.check_fitted(new)
        scorers.append(quantised(new))
        del new
        release_memory()
    if scorers and not any(scorer.features() for scorer in scorers):
        raise settings.needs_order()
    return Ranker(settings, popularity, scorers, members, histories.is_ordered, lists_repeats)


def _type_weights(ranker: Ranker, histories: Histories, holdout: Holdout) -> Floats | None:
    """How far each type of event points to a user's next items, with 1 for the most telling.

    It is the non-negative regression of the positives on the scores from each type's events.
    """
    scorers = [scorer for scorer in ranker.scorers if isinstance(scorer, LinearScorer)]
    group = histories.group
    if histories.types is None or not scorers or not group.any(len(holdout.users)):
        return None
    n_types = max(group.gather(int(histories.types.max(initial=0)))) + 1
    counts = group.sum(np.bincount(histories.types[histories.types >= 0], minlength=n_types))
    types = np.argsort(-counts, kind="stable")[: min(MAX_TYPES, np.count_nonzero(counts))]
    if len(types) < 2:
        return None
    gram, moments = np.eye(len(types)) * 1e-6, np.zeros(len(types))
    n_users = max(MAX_TYPE_SCORES // histories.n_items // len(types), 1)
    for seen, positives, times in holdout.queries(histories, n_users, limit=4 * len(types)):
        assert seen.types is not None
        is_new: Mask = np.ones((seen.n_users, seen.n_items), bool)
        is_new[seen.users, seen.items] = False
        queries = [Query.of_histories(seen[seen.types == each], times) for each in types]
        scores = np.array([scores_of(scorers[-1], query) * is_new for query in queries])
        scores /= np.linalg.norm(scores.sum(0), axis=1, keepdims=True).clip(min=1e-12)
        flat = scores.reshape(len(types), -1)
        gram += flat @ flat.T
        moments += scores[:, positives.users, positives.items].sum(1)
    coefficients = nonnegative_regression(group.sum(gram), group.sum(moments), ridge=1e-3)
    weights = np.ones(len(counts), np.float32)
    if coefficients.any():
        weights[types] = (coefficients / coefficients.max()).clip(min=MIN_TYPE_WEIGHT)
    return weights
