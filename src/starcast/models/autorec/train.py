"""Training AutoRec. Adam fits the network, and between epochs the biases fit its residuals."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from starcast.data.arrays import Arrays, Floats, from_arrays, nest, to_arrays, unnest
from starcast.data.distributions import Prediction
from starcast.data.layouts import ROWS, Layouts
from starcast.data.ratings import Ratings, Scale
from starcast.kernels.sparse.autograd import ColumnWeights, encode, output_layer, squared_error
from starcast.kernels.sparse.nonzeros import NonZeros
from starcast.models.autorec.model import AutoRec, AutoRecPredictor, Inputs
from starcast.models.autorec.plain import TORCH_ACTIVATIONS, AutoencoderTrainer, PlainTrainer
from starcast.models.bias import Bias, Biases
from starcast.models.neural.model import Array, Layer, feed_forward
from starcast.training.batches import Batch
from starcast.training.device import pick, to_array
from starcast.training.optim import normal_init, tree_map, warm_start

# The input for being observed, in standard deviations. Who rated an item says more than what a
# user rated.
OBSERVED = {"item": 2.0, "user": 1.0}
LONG_ROW = 250  # ratings: longer rows would saturate the hidden layer, so their inputs shrink
SHORT_ROW = 60  # ratings: in such a row, one that dropout keeps counts half in the loss


@dataclass(frozen=True)
class Weights:
    encoder: Array
    layers: list[Layer]
    decoder: Array
    shared: Array


class AutoRecTrainer(AutoencoderTrainer):
    """Tensors hold ratings divided by `std`. The biases are arrays, on the ratings' own scale."""

    weights: Weights

    def loss(self, batch: Batch) -> Tensor:
        """The weighted squared error of all the batch's ratings, under a new draw of dropout."""
        dropout = self.model.dropout or 0.0
        hidden, is_kept = self.noisy_hidden(batch)

        # Rows × (dropped, kept), with a mean of 1. A short row can copy a rating that stays in its
        # input, which teaches nothing, so those count less.
        lengths = batch.lengths.clip(min=1)
        importance = np.column_stack([np.ones(len(lengths)), lengths / (lengths + SHORT_ROW)])
        importance /= importance @ [[dropout], [1 - dropout]]
        loss, row_errors, column_errors = squared_error(
            batch.nonzeros,
            *self._output_layer(batch, hidden),
            batch.targets,
            self.tensor(importance * self.steps),
            is_kept,
            None if self.model.output_activation == "identity" else self._output,
        )
        self.row_errors[:, batch.rows] = row_errors
        self.column_errors += column_errors
        return loss

    def epoch(self, lr_factors: Floats) -> float:
        self.row_errors = torch.zeros_like(self.row_biases)
        self.column_errors = torch.zeros_like(self.column_biases)
        total = super().epoch(lr_factors)
        if not math.isfinite(total):
            return total
        user_errors, item_errors = self.model.orient(
            self._on_scale(self.row_errors),
            self._on_scale(self.group.all_reduce(self.column_errors)),
        )
        # In alternate epochs, or users and items would both correct the same errors.
        if self.adam.count // self.steps % 2:
            self._set_biases(self.biases.with_better_users(self.training, user_errors))
        else:
            self._set_biases(self.biases.with_better_items(self.training, item_errors))
        return total

    def initialise(self, generator: torch.Generator, old: AutoRecPredictor | None) -> None:
        self.std = old.std if old else _std(self.training) or 1.0
        self._set_biases(self.run.once(Bias().fit, self.training))
        self.inputs = self._initial_inputs()
        self.weights = self._initial_weights(generator)
        if old:
            self.inputs = replace(old.inputs, baseline=self.inputs.baseline)
            _, column_vectors = self.model.orient(old.users, old.items)
            decoder = (column_vectors - old.shared)[:, None]
            tree_map(
                warm_start, self.weights, Weights(old.encoder, old.layers, decoder, old.shared)
            )

    def _initial_inputs(self) -> Inputs:
        ratings, biases = self.training, self.biases
        assert self.model.side
        (n_rows, n_columns), n_ratings = self.model.shape(ratings), ratings.total_size()
        gain = min(1.0, math.sqrt(LONG_ROW * n_rows / n_ratings))
        sparsity = 1 - n_ratings / (n_rows * n_columns)
        return Inputs(biases, gain / self.std, gain * OBSERVED[self.model.side] * sparsity)

    def _initial_weights(self, generator: torch.Generator) -> Weights:
        model, parameter = self.model, self.parameter
        assert model.hidden and model.l2 and model.learning_rate
        rate, l2, widths = model.learning_rate, model.l2, model.hidden
        encoder = normal_init((self.n_columns, 1, widths[0]), generator)
        # At 0, so that a network which learns nothing adds no noise to the biases.
        decoder = torch.zeros(self.n_columns, 1, widths[-1])
        return Weights(
            encoder=parameter(encoder, rate, l2, ColumnWeights),
            layers=self.hidden_layers(generator),
            decoder=parameter(decoder, rate, l2, ColumnWeights),
            shared=parameter(torch.zeros(widths[-1]), rate, l2),
        )

    def inputs_and_targets(self, ratings: Ratings) -> tuple[Floats, Floats]:
        return self.inputs.of(ratings), ratings.values[None] / self.std

    @torch.no_grad()
    def predict(self) -> Prediction:
        means = self._predict(self.held_out_batches, self.all_hidden(), len(self.held_out))
        return Prediction(means)

    @torch.no_grad()
    def include_validation(self) -> None:
        """The biases are fitted afresh, to what the network leaves of all the ratings."""
        hidden = self.all_hidden()  # from before, so that the new ratings count as unseen
        super().include_validation()
        ratings, biases = self.ratings, self.biases
        residuals = ratings.values + biases.predict(ratings.users, ratings.items).means
        residuals -= self._predict(self.batches, hidden, len(ratings))
        bias = Bias(user_shrinkage=biases.user_shrinkage, item_shrinkage=biases.item_shrinkage)
        self._set_biases(bias.fit(replace(ratings, values=residuals)))

    def snapshot(self) -> Arrays:
        return super().snapshot() | nest(biases=to_arrays(self.biases))

    def layouts(self) -> tuple[Layouts, Layouts]:
        return {"biases.users": ROWS}, {}

    def restore(self, snapshot: Arrays) -> None:
        super().restore(snapshot)
        self._set_biases(from_arrays(Biases, unnest(snapshot, "biases")))

    @torch.no_grad()
    def predictor(self) -> AutoRecPredictor:
        weights = tree_map(to_array, self.weights)
        hidden = to_array(self.partition.in_row_order(self.all_hidden()))
        users, items = self.model.orient(hidden * self.std, weights.decoder[:, 0] + weights.shared)
        return AutoRecPredictor(
            self.model,
            self.ratings.scale,
            self.std,
            self.biases,
            users,
            items,
            weights.shared,
            self.inputs,
            weights.encoder,
            weights.layers,
            self.model.prior_variance(hidden, self.std, self.group),
        )

    def hidden(self, nonzeros: NonZeros, inputs: Tensor) -> Tensor:
        sums = encode(nonzeros, inputs, self.weights.encoder)
        activation = TORCH_ACTIVATIONS[self.model.activation]
        return feed_forward(sums, self.weights.layers, activation, self.model.activation_slope)

    def _output_layer(self, batch: Batch, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The vectors of the rows and of the columns, and then their biases."""
        row_biases = pick(self.row_biases, batch.rows) + hidden @ self.weights.shared
        return hidden, self.weights.decoder, row_biases, self.column_biases

    def _output(self, linear: Tensor) -> Tensor:
        scale = Scale(self.ratings.scale.low / self.std, self.ratings.scale.high / self.std)
        return self.model.output(linear, scale, TORCH_ACTIVATIONS)

    def _predict(self, batches: list[Batch], all_hidden: list[Tensor], n_ratings: int) -> Floats:
        parts = [
            self._output(output_layer(batch.nonzeros, *self._output_layer(batch, hidden)))
            for batch, hidden in zip(batches, all_hidden, strict=True)
        ]
        return self._on_scale(self.partition.in_entry_order(batches, parts, n_ratings))

    def _on_scale(self, values: Tensor) -> Floats:
        return to_array(values)[0] * self.std

    def _set_biases(self, biases: Biases) -> None:
        self.biases = biases
        user_biases = self.tensor((biases.mean + biases.users)[None] / self.std)
        item_biases = self.tensor(biases.items[None] / self.std)
        self.row_biases, self.column_biases = self.model.orient(user_biases, item_biases)


def _std(ratings: Ratings) -> float:
    values, counts = ratings.total_value_counts()
    return float(np.cov(values.astype(float), fweights=counts, bias=True) ** 0.5)


def trainer_for(model: AutoRec) -> type[AutoencoderTrainer]:
    return PlainTrainer if model.plain else AutoRecTrainer
