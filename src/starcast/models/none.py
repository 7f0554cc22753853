"""The rating model of a recommender that has no ratings, and so makes only lists."""

from dataclasses import dataclass
from typing import ClassVar

from starcast.data.arrays import Floats, Indices
from starcast.data.distributions import Prediction
from starcast.errors import StarcastError
from starcast.models.base import Model, Predictor


def no_ratings_error() -> StarcastError:
    return StarcastError(
        "This model has learnt from events alone, so it knows no ratings. Ask it for lists, or "
        "train another with ratings."
    )


@dataclass(frozen=True)
class NoPredictor(Predictor):
    def predict(self, users: Indices, items: Indices, times: Floats | None = None) -> Prediction:
        raise no_ratings_error()


class NoModel(Model):
    name: ClassVar[str] = "none"
    fitted = NoPredictor
    can_shard = True

    @property
    def uses(self) -> frozenset[str]:
        return frozenset({"events"})
