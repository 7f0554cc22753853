"""How much memory training will take, and the refusal of a job that cannot fit."""

import os

from starcast.data.interactions import Interactions
from starcast.data.ratings import Ratings
from starcast.data.workers import ProcessGroup
from starcast.errors import StarcastError
from starcast.models.base import Model
from starcast.models.bias import Bias
from starcast.ranking.scorers.ease import EASE
from starcast.resources import GB, MEMORY_VARIABLE, memory_limit
from starcast.training.distributed import local_world_size

# Bytes, as measured on generated ratings.
LIBRARIES = 0.45 * GB
PER_RATING, PER_TIMESTAMP, PER_EVENT = 12, 8, 150
RANKER_PER_RATING, RANKER_PER_USER, RANKER_PER_ITEM, RANKER_PER_HEAD_PAIR = 62, 1800, 4000, 16


def needed(model: Model, ratings: Ratings) -> float:
    """The peak in bytes, of training a resolved model and then the default ranker."""
    data = len(ratings) * (PER_RATING + (0 if ratings.times is None else PER_TIMESTAMP))
    training, trained = model.memory(ratings)
    return LIBRARIES + data + max(training, trained + _of_ranker(ratings))


def check_lists(log: Interactions) -> None:
    """For a recommender without a rating model."""
    n_rows = len(log.ratings) + len(log.events or ())
    need = _sharing(log.group) * (LIBRARIES + PER_EVENT * n_rows + _of_ranker(log.ratings))
    if need > (limit := memory_limit()):
        raise StarcastError(
            f"Training takes about {need / GB:,.2f} GB here, and the limit is "
            f"{limit / GB:,.2f} GB. You can use fewer events, or set {MEMORY_VARIABLE} higher."
        )


def _sharing(group: ProcessGroup) -> int:
    """The workers that share the limit. One that has been set is for each of them."""
    return 1 if os.environ.get(MEMORY_VARIABLE) else local_world_size(group)


def _of_ranker(ratings: Ratings) -> float:
    return (
        RANKER_PER_RATING * len(ratings)
        + RANKER_PER_USER * ratings.n_users
        + RANKER_PER_ITEM * ratings.n_items
        + RANKER_PER_HEAD_PAIR * min(ratings.n_items, EASE().max_items) ** 2
    )


def check(model: Model, ratings: Ratings) -> None:
    workers = _sharing(ratings.group)
    need, limit = workers * needed(model, ratings), memory_limit()
    if need <= limit:
        return
    is_set = bool(os.environ.get(MEMORY_VARIABLE))
    remedies = {  # and whether each can help
        "use more machines": workers > 1 or ratings.group.size > 1,
        model.memory_advice(): workers * needed(Bias(), ratings) < limit,
        "use fewer ratings": limit > LIBRARIES,
        f"raise {MEMORY_VARIABLE}": is_set,
        f"set {MEMORY_VARIABLE} to try anyway": not is_set,
    }
    advice = ", or ".join(remedy for remedy, helps in remedies.items() if remedy and helps)
    raise StarcastError(
        f"Training {model.name} takes about {need / GB:,.2f} GB here, and the limit is "
        f"{limit / GB:,.2f} GB. You can {advice}."
    )
