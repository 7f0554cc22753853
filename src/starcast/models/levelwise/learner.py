"""Training a network over rating levels: steps, weight averaging and validation."""

from abc import abstractmethod
from typing import ClassVar, TypeAlias, TypeVar

import numpy as np
import torch
from torch import Tensor

from starcast.data.arrays import Arrays, Floats, Indices, nest, unnest
from starcast.data.distributions import Prediction
from starcast.data.levels import Levels
from starcast.data.ratings import Ratings
from starcast.kernels.autograd import add_terms, decode
from starcast.kernels.cells import Cells
from starcast.models.learning import RowLearner
from starcast.models.levelwise.predictor import COARSE, LevelPredictor
from starcast.models.levelwise.settings import LevelNetwork
from starcast.models.time_bias import SPANS, Periods, at_periods
from starcast.training.adam import Adam, Trainable
from starcast.training.batches import Batch
from starcast.training.device import copies, threads_for, to_array, to_tensor
from starcast.training.starts import take_over

Settings = TypeVar("Settings", bound=LevelNetwork)
Weights: TypeAlias = dict[str, Tensor]
Rows: TypeAlias = tuple[Tensor, Tensor]  # their codes, and their terms

CODE_LEEWAY = 5.0  # how far a newcomer's code may stray from the encoder's, in code variances


class LevelLearner(RowLearner[Settings]):
    """`weights` holds all that the network knows, trained or fixed: `decoder`, `basis`,
    `baseline` and `rise`, the outputs' move for a rise of 1 sd, at least.
    """

    leeway: ClassVar[float]  # over l2, the prior variance of a newcomer's tastes on the item side

    def prepare(self, source: torch.Generator, old: LevelPredictor | None) -> None:
        self.levels = old.levels if old else Levels.of(self.ratings, ~self.validation)
        self.weights, trained = self.start(source)
        for name, array in self.inherited(old).items() if old else ():
            take_over(self.weights[name], array)
        self.adam = Adam(trained, self.team)
        self.answering = _copy(self.weights) if self.model.averaging else self.weights

    @abstractmethod
    def start(self, source: torch.Generator) -> tuple[Weights, list[Trainable]]: ...

    @abstractmethod
    def loss(self, batch: Batch) -> Tensor: ...

    @classmethod
    @abstractmethod
    def encode(cls, weights: Weights, cells: Cells, residuals: Tensor, levels: Tensor) -> Rows:
        """From each cell's rating: above its column's `baseline`, and as a level."""

    @abstractmethod
    def column_terms(self, weights: Weights) -> Tensor: ...

    def inherited(self, old: LevelPredictor) -> Arrays:
        return old.weights

    def has_learnt(self) -> bool:
        return bool(self.weights["decoder"].any())

    def rows(self, weights: Weights, batch: Batch) -> Rows:
        return self.encode(weights, batch.cells, batch.inputs, batch.targets)

    def periods(self) -> dict[str, Periods]:
        """Offsets in time, of the outputs' `rise`."""
        return {}

    def inputs_and_targets(self, ratings: Ratings) -> tuple[Floats, Indices]:
        _, columns = self.model.orient(ratings.users, ratings.items)
        return _given(self.weights, self.levels, columns, ratings.values)

    def outputs(self, weights: Weights, cells: Cells, rows: Rows) -> Tensor:
        codes, row_terms = rows
        terms = add_terms(cells, row_terms, self.column_terms(weights))
        return terms.addmm(weights["basis"].T, decode(cells, codes, weights["decoder"]))

    def epoch(self, paces: Floats) -> float:
        total = torch.zeros(1, device=self.device)
        for batch, pace in self.shuffled(paces):
            loss = self.loss(batch) * self.steps  # it stands for all ratings, as the penalty does
            loss.backward()
            self.adam.step(pace)
            total += loss.detach()
            if decay := self.model.averaging:
                share = (1 - decay) / (1 - decay**self.adam.count)
                for name, mean in self.answering.items():
                    mean.lerp_(self.weights[name].detach(), share)
        return self.team.total(total).item()

    @torch.no_grad()
    def predict(self) -> Prediction:
        asked, weights = self.held_out_batches, self.answering
        parts = [
            self.outputs(weights, batch.cells, rows)
            for batch, rows in zip(asked, self._rows(), strict=True)
        ]
        offsets = to_tensor(
            at_periods(self.periods(), *self.held_out.validation_pairs())[0], self.device
        )
        outputs = self.partition.in_entry_order(asked, parts, len(self.held_out))
        logits = self.model.top(outputs + weights["rise"] * offsets, weights)
        return Prediction.from_logits(self.levels, to_array(logits))

    def rejoin(self) -> None:
        self.seen, self.validation = self.ratings, np.zeros_like(self.validation)
        del self.batches  # before the next take as much memory
        self.batches = self.batched(self.ratings)

    def snapshot(self) -> Arrays:
        means = self.answering if self.model.averaging else {}
        return nest(weights=copies(self.weights), means=copies(means))

    def restore(self, snapshot: Arrays) -> None:
        for kind, weights in (("weights", self.weights), ("means", self.answering)):
            for name, array in unnest(snapshot, kind).items():
                take_over(weights[name], array)

    @torch.no_grad()
    def predictor(self) -> LevelPredictor:
        assert self.model.l2
        parts, terms = zip(*self._rows(), strict=True)
        codes, on_items = self.partition.in_row_order(list(parts)), self.model.side != "user"
        code_variance = float(codes.var(0, correction=0).mean())
        return LevelPredictor(
            self.model,
            self.levels,
            {
                name: to_array(tensor.half().float() if name in COARSE else tensor)
                for name, tensor in self.answering.items()
                if name not in SPANS
            },
            to_array(codes),
            to_array(self.partition.in_row_order([part.T for part in terms])).T.copy(),
            to_array(self.column_terms(self.answering)).copy(),
            self.periods(),
            self.leeway / self.model.l2 if on_items else CODE_LEEWAY * code_variance,
        )

    @classmethod
    def encode_users(
        cls, stored: Arrays, levels: Levels, histories: Ratings
    ) -> tuple[Floats, Floats]:
        """What a stored user-side network makes of histories."""
        shape = histories.n_users, histories.n_items
        cells, order = Cells.at(histories.users, histories.items, shape)
        weights = {name: torch.from_numpy(array) for name, array in stored.items()}
        given = _given(weights, levels, histories.items[order], histories.values[order])
        with threads_for(len(histories)):
            codes, terms = cls.encode(weights, cells, *map(torch.from_numpy, given))
        return codes.numpy(), terms.numpy()

    def _rows(self) -> list[Rows]:
        return [self.rows(self.answering, batch) for batch in self.batches]


def _given(
    weights: Weights, levels: Levels, columns: Indices, values: Floats
) -> tuple[Floats, Indices]:
    """What `encode` takes."""
    residuals = levels.standardise(values) - to_array(weights["baseline"])[columns]
    return residuals, levels.nearest(values).astype(np.int64)


def _copy(weights: Weights) -> Weights:
    return {name: tensor.detach().clone() for name, tensor in weights.items()}
