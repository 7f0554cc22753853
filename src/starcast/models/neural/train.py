"""What the networks share in training: batches of rows, Adam steps, snapshots and averaging."""

from abc import ABC, abstractmethod
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Parameter

from starcast.data.arrays import Arrays, Floats, Indices, Mask, from_arrays, nest, to_arrays, unnest
from starcast.data.distributions import Prediction
from starcast.data.layouts import Layout, Layouts
from starcast.data.levels import Levels
from starcast.data.random import rng_state, seeded_rng, set_rng_state
from starcast.data.ratings import Ratings
from starcast.kernels.sparse.autograd import add_biases, decode
from starcast.kernels.sparse.nonzeros import NonZeros
from starcast.models.base import Predictor
from starcast.models.neural.categorical import CategoricalNetwork
from starcast.models.neural.model import Layer, RowNetwork
from starcast.models.time_bias import TimeBias, total_time_bias
from starcast.resources import release_memory
from starcast.training import loop
from starcast.training.batches import Batch, Partition
from starcast.training.device import hardware, to_array, to_tensor
from starcast.training.optim import (
    INNER_L2,
    INNER_RATE,
    Adam,
    Trainable,
    orthogonal_init,
    tree_map,
    warm_start,
)
from starcast.training.run import Run

USER_SIDE_PRIOR = 5.0  # a folded-in user's prior variance, in variances of the hidden vectors


class Trainer[NetworkT: RowNetwork](loop.Trainer, ABC):
    """Trains one network on batches of rows. `training.loop` calls it, epoch by epoch."""

    weights: Any  # a dataclass of tensors, with a `decoder` among them
    has_constant_rate = False  # or else the rate follows the loop's schedule

    def __init__(
        self,
        model: NetworkT,
        ratings: Ratings,
        validation: Mask,
        run: Run,
        device: torch.device,
        old: Any = None,
    ) -> None:
        assert model.batch_size
        self.model = model
        self.device = device
        self.run, self.group = run, ratings.group
        self.rng = self.shared_rng = seeded_rng(run.seed, "network")
        self.ratings = ratings
        self.validation = validation
        self.held_out = ratings[validation]
        n_rows, self.n_columns = model.orient(ratings.n_users, ratings.n_items)
        self.partition = Partition.at_random(
            (n_rows, self.n_columns), model.batch_size, self.rng, device, self.group
        )
        self.steps = len(self.partition.members)
        self.parameters: list[Trainable] = []
        self.initialise(torch.Generator().manual_seed(int(self.rng.integers(2**63))), old)
        self.adam = Adam(self.parameters, self.group, lean=not model.is_plain)
        self.batches = self._batches(self.training)
        self.held_out_batches = self._batches(self.held_out)
        del self.training  # a copy, which few networks need again
        release_memory()

    @cached_property
    def training(self) -> Ratings:
        return self.ratings[~self.validation]

    @classmethod
    def train(
        cls, model: NetworkT, ratings: Ratings, validation: Mask, run: Run
    ) -> tuple[Predictor, Prediction]:
        assert model.epochs and model.patience
        with hardware(run) as device:
            trainer = cls(model, ratings, validation, run, device)
            prediction = loop.train(
                trainer,
                run,
                epochs=model.epochs,
                steps=trainer.steps,
                patience=model.patience,
                constant=cls.has_constant_rate,
            )
            return trainer.predictor(), prediction

    @classmethod
    def update(
        cls, model: NetworkT, old: Any, ratings: Ratings, new_share: float, run: Run
    ) -> Predictor:
        assert model.epochs
        with hardware(run) as device:
            trainer = cls(model, ratings, np.zeros(len(ratings), bool), run, device, old)
            trainer.include_validation()
            # A decoder still at 0 means that validation found the network no help: leave it so.
            if trainer.weights.decoder.any():
                loop.fine_tune(
                    trainer,
                    run,
                    epochs=model.epochs,
                    steps=trainer.steps,
                    fresh=new_share,
                    novelty=ratings.novelty(*old.shape),
                )
            return trainer.predictor()

    @abstractmethod
    def initialise(self, generator: torch.Generator, old: Any) -> None:
        """Set `weights` from the `training` ratings alone, or from an `old` predictor."""

    @abstractmethod
    def inputs_and_targets(self, ratings: Ratings) -> tuple[Floats, Floats | Indices]:
        """What a batch holds of each rating."""

    @abstractmethod
    def loss(self, batch: Batch) -> Tensor:
        """The batch's loss times `steps`: it stands for all ratings, as Adam's L2 penalty does."""

    @abstractmethod
    def predictor(self) -> Predictor: ...

    def parameter(
        self,
        initial: Tensor,
        rate: float,
        l2: float = 0.0,
        kind: type[Parameter] = Parameter,
        layout: Layout | None = None,
    ) -> Tensor:
        """A tensor that Adam will train, at this learning rate and with this penalty."""
        weights = kind(initial.to(self.device, torch.float32, copy=True))
        self.parameters.append(Trainable(weights, rate, l2, layout))
        return weights

    def hidden_layers(self, generator: torch.Generator) -> list[Layer]:
        """The model's hidden layers. Those after the first have weights, which start orthogonal."""
        model = self.model
        assert model.hidden and model.l2 and model.learning_rate
        rate, l2 = model.learning_rate * INNER_RATE, model.l2 * INNER_L2
        shapes = pairwise(model.hidden)
        inner = [self.parameter(orthogonal_init(shape, generator), rate, l2) for shape in shapes]
        biases = [self.parameter(torch.zeros(width), model.learning_rate) for width in model.hidden]
        return list(map(Layer, [None, *inner], biases, strict=False))

    def tensor(self, values: Floats | Indices) -> Tensor:
        return to_tensor(values, self.device)

    def epoch(self, lr_factors: Floats) -> float:
        self.rng = self.group.worker_rng(self.shared_rng)
        total = torch.zeros(1, device=self.device)
        for number, lr_factor in zip(
            self.rng.permutation(self.steps), lr_factors.tolist(), strict=True
        ):
            total += self.step(self.batches[number], lr_factor)
        return self.group.all_reduce(total).item()

    def step(self, batch: Batch, lr_factor: float) -> Tensor:
        loss = self.loss(batch)
        loss.backward()
        self.adam.step(lr_factor)
        return loss.detach()

    def include_validation(self) -> None:
        self.training = self.ratings
        del self.batches  # before the next take as much memory
        self.batches = self._batches(self.ratings)

    def snapshot(self) -> Arrays:
        return _snapshot(self.weights)

    def restore(self, snapshot: Arrays) -> None:
        _restore(self.weights, snapshot)

    def optimiser_state(self) -> Arrays:
        return self.adam.arrays() | {"rng": rng_state(self.shared_rng)}

    def layouts(self) -> tuple[Layouts, Layouts]:
        return {}, self.adam.layouts()

    def restore_optimiser(self, optimiser_state: Arrays) -> None:
        self.adam.restore(optimiser_state)
        set_rng_state(self.shared_rng, optimiser_state["rng"])

    def _batches(self, ratings: Ratings) -> list[Batch]:
        rows, columns = self.model.orient(ratings.users, ratings.items)
        return self.partition.batches(rows, columns, *self.inputs_and_targets(ratings))


class CategoricalTrainer[CategoricalT: CategoricalNetwork](Trainer[CategoricalT]):
    """Adds the output layer of a `CategoricalPredictor`, and weight averaging."""

    @abstractmethod
    def initial_weights(self, generator: torch.Generator) -> Any: ...

    @abstractmethod
    def encode_rows(self, weights: Any, batch: Batch) -> tuple[Tensor, Tensor]:
        """The rows' hidden vectors, and their biases as outputs × rows."""

    @abstractmethod
    def column_biases(self, weights: Any) -> Tensor:
        """Outputs × columns."""

    def initialise(self, generator: torch.Generator, old: Any) -> None:
        self.levels = old.levels if old else Levels.of(self.ratings, ~self.validation)
        self.weights = self.initial_weights(generator)
        if old:
            self.start_from(old)
        self.averaged = self.weights  # those that predict
        if self.model.averaging:
            self.averaged = tree_map(lambda tensor: tensor.detach().clone(), self.weights)

    def start_from(self, old: Any) -> None:
        tree_map(warm_start, self.weights, old.weights)

    def stored_weights(self) -> Any:
        return tree_map(to_array, self.averaged)

    def time_biases(self) -> dict[str, TimeBias]:
        return {}

    def outputs(
        self, weights: Any, nonzeros: NonZeros, hidden: Tensor, row_biases: Tensor
    ) -> Tensor:
        """Outputs × cells."""
        biases = add_biases(nonzeros, row_biases, self.column_biases(weights))
        return biases.addmm(weights.output_coding.T, decode(nonzeros, hidden, weights.decoder))

    def step(self, batch: Batch, lr_factor: float) -> Tensor:
        loss = super().step(batch, lr_factor)
        if decay := self.model.averaging:
            share = (1 - decay) / (1 - decay**self.adam.count)  # bias-corrected, as in Adam
            tree_map(lambda mean, new: mean.lerp_(new.detach(), share), self.averaged, self.weights)
        return loss

    @torch.no_grad()
    def predict(self) -> Prediction:
        weights = self.averaged
        parts = [
            self.outputs(weights, held_out.nonzeros, *self.encode_rows(weights, training))
            for training, held_out in zip(self.batches, self.held_out_batches, strict=True)
        ]
        outputs = self.partition.in_entry_order(self.held_out_batches, parts, len(self.held_out))
        time_biases, _ = total_time_bias(self.time_biases(), *self.held_out.validation_pairs())
        outputs += weights.output_slopes * self.tensor(time_biases)
        return Prediction.from_logits(self.levels, to_array(self.model.logits(outputs, weights)))

    def snapshot(self) -> Arrays:
        averaged = _snapshot(self.averaged) if self.model.averaging else {}
        return super().snapshot() | nest(averaged=averaged)

    def restore(self, snapshot: Arrays) -> None:
        super().restore(snapshot)
        if self.model.averaging:
            _restore(self.averaged, unnest(snapshot, "averaged"))

    @torch.no_grad()
    def predictor(self) -> Predictor:
        assert self.model.l2
        encoded = [self.encode_rows(self.averaged, batch) for batch in self.batches]
        hidden = self.partition.in_row_order([hidden for hidden, _ in encoded])
        row_biases = self.partition.in_row_order([biases.T for _, biases in encoded])
        if self.model.side == "user":
            variance = float(hidden.var(0, correction=0).mean())
            prior_variance = USER_SIDE_PRIOR * self.group.sum(variance) / self.group.size
        else:
            prior_variance = self.model.item_side_prior / self.model.l2
        fitted: Any = self.model.fitted
        return fitted(
            self.model,
            self.levels,
            self.stored_weights(),
            hidden=to_array(hidden),
            row_biases=to_array(row_biases).T.copy(),
            column_biases=to_array(self.column_biases(self.averaged)).copy(),
            time_biases=self.time_biases(),
            prior_variance=prior_variance,
        )


def _snapshot(weights: Any) -> Arrays:
    return to_arrays(tree_map(to_array, weights))


def _restore(weights: Any, snapshot: Arrays) -> None:
    tree_map(warm_start, weights, from_arrays(type(weights), snapshot))
