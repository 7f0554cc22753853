"""Training CF-NADE and CF-NSVADE: the biases and inputs that Starcast adds to `plain.py`."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from starcast.data.arrays import Floats, Indices, Mask, nest
from starcast.data.distributions import Prediction
from starcast.data.layouts import Layouts
from starcast.data.ratings import Ratings
from starcast.kernels.sparse.autograd import ColumnWeights, backend_for, encode
from starcast.models.base import Predictor
from starcast.models.bias import Bias
from starcast.models.nade.model import CFNade, FeatureWeights, NadePredictor, NadeWeights
from starcast.models.nade.nsvade import CFNsvade
from starcast.models.nade.plain import PlainTrainer
from starcast.models.neural.model import Array
from starcast.models.time_bias import TIME_BIAS_VARIANCE, TimeBias
from starcast.training.batches import Batch, Partition
from starcast.training.device import hardware, pick, to_array, to_tensor
from starcast.training.optim import tree_map, warm_start
from starcast.training.run import Run

BIAS_RATE = 0.04
LEVEL_BIAS_L2 = 5.0
COLUMN_MEAN_L2 = 0.8  # times the shrinkage of the `bias` model

FEATURE_RATE, LINEAR_L2 = 0.02, 300.0
ATTRIBUTE_GAIN = 0.5  # relative to a rating's: with more, the network fits its rows' noise
TYPICAL_EVENTS, EVENTS_PRIOR = 60, 20  # for the events' gain, which has the form of the ratings'


class NadeTrainer(PlainTrainer):
    """A batch's `inputs` are residuals from the columns' baseline."""

    weights: NadeWeights
    has_constant_rate = False

    def encode_rows(self, weights: NadeWeights, batch: Batch) -> tuple[Tensor, Tensor]:
        extra_inputs, extra_means = self.features.of_rows(weights.features, batch.rows)
        sums = self.input_sums(weights, batch)
        residual_sums, _ = backend_for(sums).row_and_column_sums(batch.nonzeros, batch.inputs[None])
        lengths = self.tensor(batch.lengths)
        hidden, biases = weights.encode_contexts(
            sums, residual_sums, lengths, torch.tanh, extra_inputs
        )
        return hidden, biases + weights.output_slopes * extra_means

    def with_time_biases(self, outputs: Tensor, batch: Batch, cells: Indices) -> Tensor:
        if not self.features.time_biases:
            return outputs
        biases = self.features.biases_at(self.weights.features, batch.entries[cells])
        return outputs + self.weights.output_slopes * biases

    def column_biases(self, weights: NadeWeights) -> Tensor:
        means = weights.column_means + self.features.of_columns(weights.features)
        biases = weights.output_slopes * means
        return biases if weights.level_biases is None else biases + weights.level_biases.T

    def inputs_and_targets(self, ratings: Ratings) -> tuple[Floats, Indices]:
        _, columns = self.model.orient(ratings.users, ratings.items)
        baseline = to_array(self.weights.baseline)[columns]
        residuals = self.levels.standardise(ratings.values) - baseline
        return residuals, self.levels.nearest(ratings.values)

    def initial_weights(self, generator: torch.Generator) -> NadeWeights:
        model, parameter = self.model, self.parameter
        assert model.l2 and model.learning_rate
        rate, l2 = model.learning_rate, model.l2
        _, output_biases, slopes = model.output_layer(self.levels)
        baseline, row_shrinkage, column_shrinkage = self._baseline(self.training)
        self.features = FeatureInputs(model, self.ratings, self.validation, self.partition)

        network: Any = self.network(generator)
        encoder_width, decoder_width = network["encoder"].shape[-1], network["decoder"].shape[-1]
        level_biases = None
        if len(slopes) > 1:
            zeros = torch.zeros(self.n_columns, len(slopes))
            level_biases = parameter(zeros, BIAS_RATE, LEVEL_BIAS_L2)
        column_l2 = column_shrinkage * COLUMN_MEAN_L2
        return NadeWeights(
            **network,
            shared=parameter(torch.zeros(len(slopes), decoder_width), rate, l2),
            output_biases=parameter(self.tensor(output_biases), BIAS_RATE),
            baseline=self.tensor(baseline),
            row_shrinkage=self.tensor(np.array(row_shrinkage)),
            skip=parameter(self.tensor(slopes), BIAS_RATE),
            column_means=parameter(self.tensor(baseline), BIAS_RATE, column_l2),
            level_biases=level_biases,
            features=self.features.initial_weights(parameter, encoder_width, rate, l2),
        )

    def start_from(self, old: NadePredictor) -> None:
        """Time biases are looked up by bin, since new ratings bring new bins."""
        time_biases = [
            np.nan_to_num(old.time_biases[name].find(bins.keys))
            for name, (bins, _) in self.features.time_biases.items()
        ]
        features = replace(old.weights.features, time_biases=time_biases)
        tree_map(warm_start, self.weights, replace(old.weights, features=features))

    def layouts(self) -> tuple[Layouts, Layouts]:
        layouts = [
            bins.layout(self.ratings.n_users) for bins, _ in self.features.time_biases.values()
        ]
        own = {f"features.time_biases.{n}": layout for n, layout in enumerate(layouts) if layout}
        return own | nest(averaged=own), self.adam.layouts()

    def stored_weights(self) -> NadeWeights:
        weights = super().stored_weights()
        return replace(weights, features=replace(weights.features, time_biases=[]))

    def time_biases(self) -> dict[str, TimeBias]:
        if not self.features.time_biases:
            return {}
        return self.features.fitted_time_biases(self.averaged.features, self.training)

    @torch.no_grad()
    def include_validation(self) -> None:
        """The column means take in the new ratings at once, since few epochs may follow."""
        baseline, _, _ = self._baseline(self.ratings)
        for weights in (self.weights, self.averaged):
            weights.column_means.add_(self.tensor(baseline) - weights.baseline)
            weights.baseline.copy_(self.tensor(baseline))
        self.features.train_on(np.ones(len(self.ratings), bool))
        super().include_validation()

    def _baseline(self, ratings: Ratings) -> tuple[Floats, float, float]:
        """From the `bias` model: the columns' standardised ratings, and both sides' shrinkage."""
        biases = self.run.once(Bias().fit, ratings)
        _, column_biases = self.model.orient(biases.users, biases.items)
        shrinkages = self.model.orient(biases.user_shrinkage, biases.item_shrinkage)
        return self.levels.standardise(biases.mean + column_biases), *shrinkages


class FeatureInputs:
    """CF-NSVADE's attributes, events and times. Its paper leaves these as future work."""

    def __init__(
        self, model: CFNade, ratings: Ratings, validation: Mask, partition: Partition
    ) -> None:
        users, items = ratings.features.users, ratings.features.items
        self.row_attributes, self.column_attributes = model.orient(
            None if users is None else to_tensor(users.values, partition.device),
            None if items is None else to_tensor(items.values, partition.device),
        )
        _, self.n_columns = partition.shape
        self.n_users = ratings.n_users
        self.events: dict[int, Batch] = {}  # by the batch's first row
        events = ratings.features.events
        if events is not None:
            rows, columns = model.orient(events.users, events.items)
            gains = np.sqrt(TYPICAL_EVENTS / (np.bincount(rows)[rows] + EVENTS_PRIOR))
            batches = partition.batches(rows, columns, (gains * events.values)[None], events.values)
            self.events = {batch.rows[0]: batch for batch in batches}
        spans = model.spans() if isinstance(model, CFNsvade) and ratings.times is not None else {}
        # For each kind of time bin: the bins, and the bin of each rating.
        self.time_biases = {name: TimeBias.over(span, ratings) for name, span in spans.items()}
        self.train_on(~validation)

    def train_on(self, is_training: Mask) -> None:
        """Note the training ratings' places among all, which only the time biases need."""
        self.training = np.flatnonzero(is_training if self.time_biases else [])

    def initial_weights(
        self, parameter: Callable[..., Tensor], width: int, rate: float, l2: float
    ) -> FeatureWeights:
        """All 0, so that an input which says nothing adds no noise."""
        features = FeatureWeights(time_biases=[])
        for bins, _ in self.time_biases.values():
            zeros = torch.zeros(len(bins.keys))
            layout = bins.layout(self.n_users)
            biases = parameter(zeros, FEATURE_RATE, 1 / TIME_BIAS_VARIANCE, layout=layout)
            features.time_biases.append(biases)
        if self.row_attributes is not None:
            n_features = self.row_attributes.shape[1]
            features.row_attributes = parameter(torch.zeros(n_features, width), rate, l2)
            features.row_linear = parameter(torch.zeros(n_features), FEATURE_RATE, LINEAR_L2)
        if self.column_attributes is not None:
            n_features = self.column_attributes.shape[1]
            features.column_linear = parameter(torch.zeros(n_features), FEATURE_RATE, LINEAR_L2)
        if self.events:
            zeros = torch.zeros(self.n_columns, 1, width)
            features.events = parameter(zeros, rate, l2, ColumnWeights)
        return features

    def of_rows(self, weights: FeatureWeights, rows: Indices) -> tuple[Array, Array]:
        """What a batch's attributes and events add to its first hidden layer, and to its biases."""
        inputs: Tensor | float = 0.0
        biases: Tensor | float = 0.0
        if self.row_attributes is not None:
            assert weights.row_attributes is not None and weights.row_linear is not None
            attributes = pick(self.row_attributes, rows, dim=0)
            inputs = ATTRIBUTE_GAIN * attributes @ weights.row_attributes
            biases = attributes @ weights.row_linear
        if weights.events is not None:
            events = self.events[rows[0]]
            inputs = inputs + encode(events.nonzeros, events.inputs, weights.events)
        return inputs, biases

    def of_columns(self, weights: FeatureWeights) -> Tensor | float:
        """What the columns' attributes add to their means."""
        if weights.column_linear is None:
            return 0.0
        return self.column_attributes @ weights.column_linear

    def biases_at(self, weights: FeatureWeights, entries: Indices) -> Tensor | float:
        """The sum of the time biases of each of these training ratings."""
        entries = self.training[entries]
        kinds = zip(weights.time_biases, self.time_biases.values(), strict=True)
        return sum(pick(biases, rating_bins[entries]) for biases, (_, rating_bins) in kinds)

    def fitted_time_biases(self, weights: FeatureWeights, training: Ratings) -> dict[str, TimeBias]:
        fitted = {}
        for name, biases in zip(self.time_biases, weights.time_biases, strict=True):
            bins, rating_bins = self.time_biases[name]
            fitted[name] = bins.with_biases(to_array(biases), rating_bins[self.training], training)
        return fitted


def trainer_for(model: CFNade) -> type[PlainTrainer]:
    return PlainTrainer if model.plain else NadeTrainer


def train_by_epoch(
    model: CFNade, ratings: Ratings, validation: Mask, run: Run
) -> Iterator[tuple[Predictor, Prediction]]:
    """After each epoch, the predictor and its prediction of the validation ratings.

    The rate is constant, so that no epoch depends on how many follow.
    """
    assert model.epochs
    with hardware(run) as device:
        trainer = trainer_for(model)(model, ratings, validation, run, device)
        for _ in range(model.epochs):
            trainer.epoch(np.ones(trainer.steps))
            yield trainer.predictor(), trainer.predict()
