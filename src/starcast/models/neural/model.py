"""What the networks share: settings and hidden layers.

A network reads the rating matrix by rows. With `side=item`, the rows are items and the columns are
users; `side=user` is the reverse. Each column has weights, and each row gets a hidden vector.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import (
    BeforeValidator,
    Field,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from starcast.data.arrays import Floats
from starcast.data.ratings import Ratings
from starcast.errors import StarcastError
from starcast.models.base import TrainedApart
from starcast.settings import Around, SearchSpace, listed

MAX_WIDTH = 10_000
MAX_COLUMNS = 120_000  # for a side to be the default: the weights' memory grows with the columns
MAX_BATCH_ROWS = 2048  # so that a batch's hidden vectors stay in cache
MIN_RATINGS_PER_COLUMN = 64  # in a batch, or updating the weights would take most of the time
MIN_PLAIN_EPOCHS = 20

type Array = Any  # a PyTorch tensor in training, and a NumPy array afterwards
Width = Annotated[int, Field(gt=0, le=MAX_WIDTH)]
Widths = Annotated[tuple[Width, ...], BeforeValidator(listed), Field(min_length=1)]


@dataclass(frozen=True)
class Layer:
    weights: Array | None  # None in a first layer, whose input is already a sum of column weights
    bias: Array


def sigmoid(values: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(values / 2)  # through tanh, which cannot overflow


def feed_forward(
    hidden: Array, layers: list[Layer], activation: Callable[[Array], Array], slope: float = 1.0
) -> Array:
    """Apply the hidden layers. `slope` is the activation's near 0, and is divided out.

    Each layer subtracts its output for an input of 0, so an empty row has the hidden vector 0.
    """
    for layer in layers:
        if layer.weights is not None:
            hidden = hidden @ layer.weights / slope
        # Adding the negative spares the backward pass a copy of the batch.
        hidden = activation(hidden + layer.bias) + -activation(layer.bias)
    return hidden


def plain_feed_forward(
    hidden: Array, layers: list[Layer], activation: Callable[[Array], Array]
) -> Array:
    """Apply the hidden layers, as the papers do."""
    for layer in layers:
        if layer.weights is not None:
            hidden = hidden @ layer.weights
        hidden = activation(hidden + layer.bias)
    return hidden


class RowNetwork(TrainedApart):
    """The settings of every network. `resolved` fills in those that are None from the data."""

    can_shard = True
    search_space: ClassVar[SearchSpace] = {
        "side": ["item", "user"],
        "hidden": Around(0.4, 5),
        "l2": Around(0.15, 6),
        "learning_rate": Around(0.25, 4),
        "epochs": Around(0.5, 4),
    }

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
        return f"{self.name} side=user" if self.side == "user" else self.name

    def training(self) -> Any:
        return super().training().trainer_for(self)

    def orient[T](self, of_users: T, of_items: T) -> tuple[T, T]:
        """Turn a (users, items) pair into a (rows, columns) pair, or back."""
        return (of_users, of_items) if self.side == "user" else (of_items, of_users)

    def with_default_side(self, ratings: Ratings) -> Self:
        """The item side has the lower error, but needs weights for every user, in one place."""
        too_many_users = ratings.n_users > max(MAX_COLUMNS, ratings.n_items)
        is_sharded = ratings.group.size > 1
        return self.with_defaults(side="user" if too_many_users or is_sharded else "item")

    def check_can_shard(self) -> None:
        super().check_can_shard()
        if self.side == "item":
            raise StarcastError(
                f"{self.name} side=item cannot be sharded by user, since each of its rows has all "
                "the users. Use side=user, or train it without torchrun."
            )

    def shape(self, ratings: Ratings) -> tuple[int, int]:
        """The rows and columns of all the workers."""
        return self.orient(ratings.total_users(), ratings.n_items)

    def schedule(self, ratings: Ratings, epochs: int, steps: int, rate: float) -> dict[str, float]:
        """The default schedule, given the epochs, steps per epoch and rate that suit small data.

        A step updates every weight, so there are few. Large data takes more steps per epoch. Those
        are noisier, so they have a lower rate, and they need fewer epochs.
        """
        n_rows, n_columns = self.shape(ratings)
        max_steps = min(
            n_rows / max(MAX_BATCH_ROWS, self.batch_size or 1),
            ratings.total_size() / n_columns / MIN_RATINGS_PER_COLUMN,
        )
        growth = max(max_steps / steps, 1)
        epochs = round(epochs * growth**-0.25)
        return {
            "learning_rate": round(rate / math.sqrt(growth), 5),
            "batch_size": math.ceil(n_rows / round(steps * growth)),
            "epochs": epochs,
            "patience": max((self.epochs or epochs) // 5, 4),
        }

    def memory(self, ratings: Ratings) -> tuple[float, float]:
        """Training holds the weights, Adam's means, the best weights and the hidden vectors."""
        assert self.hidden and self.batch_size
        n_rows, n_columns = self.orient(ratings.n_users, ratings.n_items)
        n_inner_weights = sum(before * after for before, after in pairwise(self.hidden))
        weights = 4 * (n_columns * self.weights_per_column + n_inner_weights)
        hidden = 4 * n_rows * max(self.hidden)
        workers = ratings.group.size
        step = min(self.batch_size / workers / n_rows, 1) * (100 * len(ratings) + 8 * hidden)
        step *= (workers + 1) / 2  # with the other workers' factors of the gradient
        batches = len(ratings) * (42 if ratings.times is None else 96)
        copies = 7 if self.is_plain else 4  # with second moments, and an average and its best
        return batches + copies * weights + 3 * hidden + step, weights + hidden

    def memory_advice(self) -> str:
        return "lower hidden, or change the side"

    @property
    @abstractmethod
    def weights_per_column(self) -> int:
        """How many weights one column has, for the memory estimate."""


class PublishedNetwork(RowNetwork):
    """A network that can also be trained as its paper has it."""

    published: ClassVar[dict[str, Any]]  # the settings that `plain` gives, unless they are stated

    plain: bool = Field(
        False, description="The paper's network, sizes and output, with the usual Adam."
    )

    @model_validator(mode="before")
    @classmethod
    def _with_published(cls, settings: dict[str, Any]) -> dict[str, Any]:
        with suppress(ValidationError):  # the field's own check names the fault
            if TypeAdapter(bool).validate_python(settings.get("plain", False)):
                return cls.published | {key: x for key, x in settings.items() if x is not None}
        return settings

    @property
    def is_plain(self) -> bool:
        return self.plain

    def plain_schedule(self, ratings: Ratings, steps: int) -> dict[str, float]:
        """Epochs that make about so many steps. On large data, they are no fewer than a floor."""
        assert self.batch_size
        n_rows, _ = self.shape(ratings)
        epochs = max(round(steps / math.ceil(n_rows / self.batch_size)), MIN_PLAIN_EPOCHS)
        return {"epochs": epochs, "patience": max(epochs // 10, 4)}
