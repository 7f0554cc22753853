"""The settings that networks over rating levels have in common."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pydantic import Field

from starcast.data.arrays import Arrays, Mask
from starcast.data.distributions import Prediction
from starcast.data.ratings import Ratings
from starcast.models.base import Predictor
from starcast.models.levelwise.predictor import LevelPredictor
from starcast.models.networks import RowNetwork
from starcast.training.run import Run

if TYPE_CHECKING:
    from starcast.models.levelwise.learner import LevelLearner


class LevelNetwork(RowNetwork):
    knots: int = Field(
        5, ge=2, description="Points on the scale that have weights. Levels between interpolate."
    )
    averaging: float = Field(
        0.0, ge=0, lt=1, description="Answer with a running mean of the weights, at this decay."
    )

    @abstractmethod
    def learner(self) -> "type[LevelLearner[Any]]":
        """Imports PyTorch."""

    def top(self, outputs: Any, weights: Mapping[str, Any]) -> Any:
        """The levels' logits. This serves NumPy's arrays and PyTorch's tensors alike."""
        return outputs

    def train(self, ratings: Ratings, validation: Mask, run: Run) -> tuple[Predictor, Prediction]:
        return self.learner().fit(self, ratings, validation, run)

    def update(self, old: Predictor, ratings: Ratings, fresh: float, run: Run) -> Predictor:
        return self.learner().update(self, old, ratings, fresh, run)

    def restore(self, arrays: Arrays) -> LevelPredictor:
        return LevelPredictor.restore(self, arrays)
