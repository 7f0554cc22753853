"""Training AutoRec as published. `reference.py` has the same in dense form."""

from abc import abstractmethod
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from starcast.data.arrays import Floats, Mask
from starcast.data.distributions import Prediction
from starcast.data.ratings import Ratings, Scale
from starcast.kernels.sparse.autograd import ColumnWeights, encode, output_layer
from starcast.kernels.sparse.nonzeros import NonZeros
from starcast.models.autorec.model import (
    NUMPY_ACTIVATIONS,
    Activations,
    AutoRec,
    AutoRecPredictor,
    Inputs,
)
from starcast.models.bias import Biases
from starcast.models.neural.model import Array, Layer, plain_feed_forward
from starcast.models.neural.train import Trainer
from starcast.training.batches import Batch, dropout_mask
from starcast.training.device import pick, to_array
from starcast.training.optim import normal_init, tree_map, warm_start

STARS = Scale(1, 5)  # every scale is stretched to the paper's, so that the settings carry over
FOLD_IN_SHRINKAGE = 5.0  # of a new user's bias
NO_BIAS = 1e9  # a shrinkage that keeps a bias at 0

TORCH_ACTIVATIONS: Activations = {
    "identity": lambda x: x,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "relu": torch.relu,
    "selu": torch.selu,
}


@dataclass(frozen=True)
class PlainWeights:
    encoder: Array  # V
    layers: list[Layer]  # the first one's bias is μ
    decoder: Array  # W
    column_biases: Array  # b


class AutoencoderTrainer(Trainer[AutoRec]):
    """The encoder and its dropout, with `plain` or without."""

    @abstractmethod
    def hidden(self, nonzeros: NonZeros, inputs: Tensor) -> Tensor: ...

    def all_hidden(self) -> list[Tensor]:
        return [self.hidden(batch.nonzeros, batch.inputs) for batch in self.batches]

    def noisy_hidden(self, batch: Batch) -> tuple[Tensor, Mask]:
        """The hidden vectors under a new draw of dropout, and which ratings it kept."""
        dropout = self.model.dropout or 0.0
        is_kept = dropout_mask(self.rng, len(batch.nonzeros), dropout)
        kept_nonzeros, kept = batch.nonzeros.where(is_kept)
        hidden = self.hidden(kept_nonzeros, pick(batch.inputs, kept).div_(1 - dropout))
        if hidden_dropout := self.model.hidden_dropout:
            mask = dropout_mask(self.rng, hidden.numel(), hidden_dropout).reshape(hidden.shape)
            hidden = hidden * self.tensor(mask / (1 - hidden_dropout))
        return hidden, is_kept


class PlainTrainer(AutoencoderTrainer):
    """Tensors hold ratings in STARS."""

    weights: PlainWeights

    def loss(self, batch: Batch) -> Tensor:
        hidden, _ = self.noisy_hidden(batch)
        errors = batch.targets - self._outputs(batch, hidden)
        return errors.square().sum() * self.steps

    def hidden(self, nonzeros: NonZeros, inputs: Tensor) -> Tensor:
        sums = encode(nonzeros, inputs, self.weights.encoder)
        activation = TORCH_ACTIVATIONS[self.model.activation]
        return plain_feed_forward(sums, self.weights.layers, activation)

    def _outputs(self, batch: Batch, hidden: Tensor) -> Tensor:
        biases = hidden.new_zeros(1, len(hidden)), self.weights.column_biases[None]
        linear = output_layer(batch.nonzeros, hidden, self.weights.decoder, *biases)
        return self.model.output(linear, STARS, TORCH_ACTIVATIONS)

    def initialise(self, generator: torch.Generator, old: AutoRecPredictor | None) -> None:
        model, parameter, ratings = self.model, self.parameter, self.training
        assert model.hidden and model.l2 and model.learning_rate
        rate, l2, widths = model.learning_rate, model.l2, model.hidden
        self.star = ratings.scale.span / STARS.span  # on the ratings' own scale
        mean = self.group.sum(float(self._in_stars(ratings.values).mean())) / self.group.size
        encoder = normal_init((self.n_columns, 1, widths[0]), generator)
        self.weights = PlainWeights(
            encoder=parameter(encoder, rate, l2, ColumnWeights),
            layers=self.hidden_layers(generator),
            decoder=parameter(torch.zeros(self.n_columns, 1, widths[-1]), rate, l2, ColumnWeights),
            column_biases=parameter(torch.full([self.n_columns], mean), rate),
        )
        self._centre_inner_layers()
        if old:
            tree_map(warm_start, self.weights, self._weights_of(old))

    @torch.no_grad()
    def _centre_inner_layers(self) -> None:
        """In place of pre-training: each starts by passing on its input's changes, undiminished."""
        middle = TORCH_ACTIVATIONS[self.model.activation](torch.zeros(())).item()
        for layer in self.weights.layers[1:]:
            assert layer.weights is not None
            layer.weights.div_(self.model.activation_slope)
            layer.bias.copy_(-middle * layer.weights.sum(0))

    def inputs_and_targets(self, ratings: Ratings) -> tuple[Floats, Floats]:
        stars = self._in_stars(ratings.values)[None]
        return stars, stars

    @torch.no_grad()
    def predict(self) -> Prediction:
        parts = list(map(self._outputs, self.held_out_batches, self.all_hidden(), strict=False))
        stars = self.partition.in_entry_order(self.held_out_batches, parts, len(self.held_out))
        return Prediction(self._on_scale(to_array(stars)[0]))

    @torch.no_grad()
    def predictor(self) -> AutoRecPredictor:
        """The same function, in the predictor's form: an empty row has the hidden vector 0.

        A folded-in user is shrunk towards the mean of the users' weights and biases.
        """
        model, scale = self.model, self.ratings.scale
        weights = tree_map(to_array, self.weights)
        activation = NUMPY_ACTIVATIONS[model.activation]
        layers = [weights.layers[0]]
        empty = activation(layers[0].bias)  # an empty row's hidden vector
        for layer in weights.layers[1:]:
            bias = layer.bias + empty @ layer.weights
            layers.append(Layer(layer.weights * model.activation_slope, bias))
            empty = activation(bias)
        hidden = to_array(self.partition.in_row_order(self.all_hidden())) - empty
        decoder = weights.decoder[:, 0]
        biases = self._on_scale(weights.column_biases + decoder @ empty)

        mean, row_zeros = float(biases.mean()), np.zeros(len(hidden), np.float32)
        baseline = Biases(scale.low, *model.orient(row_zeros, 0 * biases), NO_BIAS, NO_BIAS)
        return AutoRecPredictor(
            model,
            scale,
            self.star,
            Biases(mean, *model.orient(row_zeros, biases - mean), FOLD_IN_SHRINKAGE, NO_BIAS),
            *model.orient(hidden * self.star, decoder),
            shared=decoder.mean(0),
            inputs=Inputs(baseline, 1 / self.star, STARS.low),
            encoder=weights.encoder,
            layers=layers,
            prior_variance=model.prior_variance(hidden, self.star, self.group),
        )

    def _weights_of(self, old: AutoRecPredictor) -> PlainWeights:
        """The reverse of `predictor`."""
        model, activation = self.model, NUMPY_ACTIVATIONS[self.model.activation]
        layers = [old.layers[0]]
        for before, layer in pairwise(old.layers):
            assert layer.weights is not None
            weights = layer.weights / model.activation_slope
            layers.append(Layer(weights, layer.bias - activation(before.bias) @ weights))
        _, decoder = model.orient(old.users, old.items)
        decoder = decoder * (old.std / self.star)
        _, biases = model.orient(old.biases.users, old.biases.items)
        biases = self._in_stars(old.biases.mean + biases)
        biases -= decoder @ activation(old.layers[-1].bias)
        return PlainWeights(old.encoder, layers, decoder[:, None], biases)

    def _in_stars(self, ratings: Floats) -> Floats:
        return STARS.low + (ratings - self.ratings.scale.low) / self.star

    def _on_scale(self, stars: Floats) -> Floats:
        return self.ratings.scale.low + (stars - STARS.low) * self.star
