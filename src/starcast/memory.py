"""How much memory training will take, and the refusal of a job that cannot fit."""

import os
from contextlib import suppress

from starcast import limits
from starcast.data.ratings import Ratings
from starcast.errors import StarcastError, quote
from starcast.models.base import Model
from starcast.models.bias import Bias
from starcast.ranking.links import HEAD

LIMIT = "STARCAST_MEMORY_GB"
GB = 10**9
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


def limit() -> float:
    """What the user allows; or else the machine's memory and swap, or its container's share."""
    if text := os.environ.get(LIMIT):
        with suppress(ValueError):
            if float(text) > 0:
                return float(text) * GB
        raise StarcastError(f"{LIMIT} is a number of gigabytes, such as 16, not {quote(text)}.")
    return limits.memory()


def check(model: Model, ratings: Ratings, workers: int = 1) -> None:
    """`workers` are those on this machine, of which each needs it all."""
    if (need := workers * needed(model, ratings)) <= (most := limit()):
        return
    remedies = ["start fewer workers"] * (workers > 1)
    if model.thrift and workers * needed(Bias(), ratings) < most:
        remedies.append(model.thrift)
    remedies += ["use fewer ratings"] * (most > LIBRARIES)
    remedies.append(f"raise {LIMIT}" if os.environ.get(LIMIT) else f"set {LIMIT} to try anyway")
    raise StarcastError(
        f"Training {model.name} takes about {need / GB:,.2f} GB here, and the limit is "
        f"{most / GB:,.2f} GB. You can {', or '.join(remedies)}."
    )
