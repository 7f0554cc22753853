"""AutoRec's settings, and the defaults that follow the data. PyTorch loads only to train."""

import math
from numbers import Integral
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import BeforeValidator, Field, PositiveInt

from starcast.data.ratings import Arrays, Mask, Ratings
from starcast.models.autorec.predictor import AutoRecPredictor
from starcast.models.base import Model
from starcast.training.run import Run

T = TypeVar("T")
Activation = Literal["identity", "sigmoid", "tanh", "relu", "selu"]


def _widths(value: Any) -> Any:
    if isinstance(value, str):
        return value.split(",")
    return [value] if isinstance(value, Integral) else value


Widths = Annotated[tuple[PositiveInt, ...], BeforeValidator(_widths), Field(min_length=1)]


class AutoRec(Model):
    """An autoencoder that completes an item's ratings, or a user's."""

    name: ClassVar[str] = "autorec"

    side: Literal["item", "user"] = Field("item", description="Whose ratings make a row.")
    hidden: Widths | None = Field(
        None, description="Units in each hidden layer: `500`, or `500,250,500` for a deep model."
    )
    activation: Activation = Field("sigmoid", description="Of the hidden layers.")
    output_activation: Activation = Field("identity", description="Of the output layer.")
    l2: float | None = Field(None, gt=0, description="The penalty on the weights, the paper's λ.")
    dropout: float = Field(
        0.5, ge=0, lt=1, description="The share of a row's ratings that each step hides."
    )
    hidden_dropout: float = Field(
        0.0, ge=0, lt=1, description="The share of the last hidden layer that each step hides."
    )
    learning_rate: float | None = Field(None, gt=0, description="Adam's rate at its peak.")
    batch_size: PositiveInt | None = Field(None, description="Rows in each step.")
    epochs: PositiveInt = Field(20, description="The most passes over the ratings.")
    patience: PositiveInt = Field(
        4, description="Stop after this many epochs without a lower validation error."
    )

    def orient(self, of_users: T, of_items: T) -> tuple[T, T]:
        """The pair as (of the rows, of the columns). Applied twice, it swaps back."""
        return (of_items, of_users) if self.side == "item" else (of_users, of_items)

    def settled(self, ratings: Ratings) -> Self:
        rows, columns = self.orient(ratings.n_users, ratings.n_items)
        # The ratings in a typical row or column: how much evidence each weight has.
        support = len(ratings) / math.sqrt(rows * columns)
        hidden = self.hidden or (32 * min(max(round(support / 24), 2), 8),)
        depth = 1.3 if len(hidden) > 1 else 1
        defaults = {
            "hidden": hidden,
            "l2": float(round(max(0.7 * support, 30) * depth)),
            "learning_rate": round(0.034 * depth / math.sqrt(hidden[0]), 5),
            "batch_size": math.ceil(rows / 8),  # every step touches every weight, so take few
        }
        unset = {key: value for key, value in defaults.items() if getattr(self, key) is None}
        return self.model_copy(update=unset)

    def fit(self, ratings: Ratings, validation: Mask, run: Run) -> AutoRecPredictor:
        from starcast.models.autorec.learner import fit

        return fit(self, ratings, validation, run)

    def restore(self, arrays: Arrays) -> AutoRecPredictor:
        return AutoRecPredictor.restore(self, arrays)
