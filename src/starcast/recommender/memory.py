"""How much memory training will take, and the refusal of a job that cannot fit."""

import os

from starcast.data.ratings import Ratings
from starcast.errors import StarcastError
from starcast.models.base import Model
from starcast.models.bias import Bias
from starcast.ranking.links import HEAD
from starcast.resources import GB, MEMORY_VARIABLE, memory_limit

# Bytes, as measured on generated ratings.
LIBRARIES = 0.45 * GB
OF_RATING, OF_TIME = 12, 8
RANKING = {"rating": 42, "user": 1800, "item": 4000, "pair of the head": 16}


def needed(model: Model, ratings: Ratings) -> float:
    """The peak in bytes, of training a settled model and then the ranker."""
    held = len(ratings) * (OF_RATING + OF_TIME * (ratings.times is not None))
    sizes = {"rating": len(ratings), "user": ratings.n_users, "item": ratings.n_items}
    sizes["pair of the head"] = min(ratings.n_items, HEAD) ** 2
    ranking, (training, result) = sum(RANKING[k] * sizes[k] for k in sizes), model.memory(ratings)
    return LIBRARIES + held + max(training, result + ranking)


def check(model: Model, ratings: Ratings, workers: int = 1) -> None:
    """`workers` are those on this machine, of which each needs it all."""
    if (need := workers * needed(model, ratings)) <= (most := memory_limit()):
        return
    remedies = ["start fewer workers"] * (workers > 1)
    if model.memory_advice() and workers * needed(Bias(), ratings) < most:
        remedies.append(model.memory_advice())
    remedies += ["use fewer ratings"] * (most > LIBRARIES)
    remedies.append(
        f"raise {MEMORY_VARIABLE}"
        if os.environ.get(MEMORY_VARIABLE)
        else f"set {MEMORY_VARIABLE} to try anyway"
    )
    raise StarcastError(
        f"Training {model.name} takes about {need / GB:,.2f} GB here, and the limit is "
        f"{most / GB:,.2f} GB. You can {', or '.join(remedies)}."
    )
