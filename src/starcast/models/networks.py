"""The settings that networks over rows of ratings have in common."""

import math
from numbers import Integral
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, Field, PositiveInt

from starcast.data.ratings import Ratings
from starcast.models.base import Model

T = TypeVar("T")
MOST_WIDTH = 10_000


def listed(value: Any) -> Any:
    """`500,250`, or a lone number, as a list."""
    if isinstance(value, str):
        return value.strip("()[]").split(",")
    return [value] if isinstance(value, Integral) else value


Width = Annotated[int, Field(gt=0, le=MOST_WIDTH)]
Widths = Annotated[tuple[Width, ...], BeforeValidator(listed), Field(min_length=1)]


class RowNetwork(Model):
    """A row is an item with the ratings it got, or a user with the ratings they gave."""

    side: Literal["item", "user"] = Field("item", description="Whose ratings make a row.")
    hidden: Widths | None = Field(None, description="Units in each hidden layer, such as `500`.")
    l2: float | None = Field(None, gt=0, description="The penalty on the weights.")
    learning_rate: float | None = Field(None, gt=0, description="Adam's rate at its peak.")
    batch_size: PositiveInt | None = Field(None, description="Rows in each step.")
    epochs: PositiveInt | None = Field(None, description="The most passes over the ratings.")
    patience: PositiveInt | None = Field(
        None, description="Stop after this many epochs without a lower validation error."
    )

    @property
    def label(self) -> str:
        return self.name + " side=user" * (self.side == "user")

    def orient(self, of_users: T, of_items: T) -> tuple[T, T]:
        """The pair as (of the rows, of the columns). Applied twice, it swaps back."""
        return (of_items, of_users) if self.side == "item" else (of_users, of_items)

    def schedule(self, ratings: Ratings, epochs: int, steps: int) -> dict[str, int]:
        """Defaults for so many epochs of so many steps. Each touches every weight, so take few."""
        rows, _ = self.orient(ratings.n_users, ratings.n_items)
        patience = max((self.epochs or epochs) // 5, 4)
        return {"batch_size": math.ceil(rows / steps), "epochs": epochs, "patience": patience}
