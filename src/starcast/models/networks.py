"""The settings that networks over rows of ratings have in common."""

import math
from abc import abstractmethod
from itertools import pairwise
from typing import Annotated, Literal, Self, TypeVar

from pydantic import BeforeValidator, Field, PositiveInt

from starcast.data.ratings import Ratings
from starcast.models.base import Model
from starcast.settings import listed

T = TypeVar("T")
MOST_WIDTH = 10_000
MOST_COLUMNS = 120_000  # past which a side is no default, for its weights' memory
MOST_ROWS = 2048  # of a batch, whose hidden vectors then stay in cache
LEAST_CELLS = 64  # of a batch for each column, or stepping the weights would take most of the time


Width = Annotated[int, Field(gt=0, le=MOST_WIDTH)]
Widths = Annotated[tuple[Width, ...], BeforeValidator(listed), Field(min_length=1)]


class RowNetwork(Model):
    """A row is an item with the ratings it got, or a user with the ratings they gave."""

    def memory_advice(self) -> str:
        return "lower hidden, or change the side"

    side: Literal["item", "user"] | None = Field(None, description="Whose ratings make a row.")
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
        return (of_users, of_items) if self.side == "user" else (of_items, of_users)

    def sided(self, ratings: Ratings) -> Self:
        """The item side has the lower error, but weights for every user."""
        crowded = ratings.n_users > max(MOST_COLUMNS, ratings.n_items)
        return self.with_defaults(side="user" if crowded else "item")

    def schedule(self, ratings: Ratings, epochs: int, steps: int, rate: float) -> dict[str, float]:
        """Defaults for so many epochs of so many steps. Each touches every weight, so take few.

        Large data takes more steps. Those are noisier, so they are smaller, and need fewer epochs.
        """
        rows, columns = self.orient(ratings.n_users, ratings.n_items)
        affordable = min(rows / MOST_ROWS, len(ratings) / columns / LEAST_CELLS)
        more = max(min(affordable, rows / (self.batch_size or 1)) / steps, 1)
        epochs = round(epochs * more**-0.25)
        return {
            "learning_rate": round(rate / math.sqrt(more), 5),
            "batch_size": math.ceil(rows / round(steps * more)),
            "epochs": epochs,
            "patience": max((self.epochs or epochs) // 5, 4),
        }

    def memory(self, ratings: Ratings) -> tuple[float, float]:
        """Training holds the weights, Adam's means and the best so far, and the rows' codes."""
        assert self.hidden and self.batch_size
        rows, columns = self.orient(ratings.n_users, ratings.n_items)
        inner = sum(before * after for before, after in pairwise(self.hidden))
        weights, codes = 4 * (columns * self.column_width + inner), 4 * rows * max(self.hidden)
        step = min(self.batch_size / rows, 1) * (100 * len(ratings) + 8 * codes)
        own = len(ratings) * (42 if ratings.times is None else 96)
        leftovers = 14 * len(ratings)  # of the batches, which the allocator does not give back
        return own + 4 * weights + 3 * codes + step, weights + codes + leftovers

    @property
    @abstractmethod
    def column_width(self) -> int:
        """The weights of one column."""
