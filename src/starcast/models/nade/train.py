"""Training CF-NADE and CF-NSVADE. `NadeTrainer.loss` is the loss in the equations of `model.py`."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from starcast.data.arrays import Floats, Indices, Mask
from starcast.data.distributions import Prediction
from starcast.data.ratings import Ratings
from starcast.kernels.jit import compiled
from starcast.kernels.sparse.autograd import ColumnWeights, backend_for, encode
from starcast.models.base import Predictor
from starcast.models.bias import Bias
from starcast.models.nade.model import CFNade, CFNsvade, FeatureWeights, NadePredictor, NadeWeights
from starcast.models.neural.model import Array
from starcast.models.neural.train import CategoricalTrainer
from starcast.models.time_bias import TIME_BIAS_VARIANCE, TimeBias
from starcast.training.batches import Batch, Partition
from starcast.training.device import hardware, pick, to_array, to_tensor
from starcast.training.optim import normal_init, orthogonal_init, tree_map, warm_start
from starcast.training.run import Run

MIN_LOGIT = -60.0  # relative to the highest, so that no sum of exponentials underflows
FACTOR_RATE = 0.01  # of the rate: faster factors grow, and free the columns' weights from `l2`
BIAS_RATE = 0.04
LEVEL_BIAS_L2 = 5.0
COLUMN_MEAN_L2 = 0.8  # times the shrinkage of the `bias` model

FEATURE_RATE, LINEAR_L2 = 0.02, 300.0
ATTRIBUTE_GAIN = 0.5  # relative to a rating's: with more, the network fits its rows' noise
TYPICAL_EVENTS, EVENTS_PRIOR = 60, 20  # for the events' gain, which has the form of the ratings'


def regular_cost(logits: Tensor, levels: Tensor) -> Tensor:
    """The cross-entropy, −log p(level), for each rating. The logits are levels × ratings."""
    return -logits.log_softmax(0).gather(0, levels[None])[0]


def ordinal_cost(logits: Tensor, levels: Tensor) -> Tensor:
    """−log of the probability that the logits s fall away on both sides of the given level:

    −Σ_{j ≤ level} log(e^s_j / Σ_{t ≤ j} e^s_t) − Σ_{j ≥ level} log(e^s_j / Σ_{t ≥ j} e^s_t)
    """
    logits = (logits - logits.detach().amax(0)).clamp(min=MIN_LOGIT)
    exps = logits.exp()
    at_most = logits.new_ones(len(logits), len(logits)).triu()  # [j, k] is 1 where j ≤ k
    at_least = at_most.T
    sums_up_to, sums_from = at_least @ exps, at_most @ exps  # over t ≤ j, and over t ≥ j
    below = (sums_up_to.log() - logits) * at_most.index_select(1, levels)
    above = (sums_from.log() - logits) * at_least.index_select(1, levels)
    return (below + above).sum(0)


class NadeTrainer(CategoricalTrainer[CFNade]):
    """A batch's `inputs` are residuals from the columns' baseline, and its `targets` are levels."""

    weights: NadeWeights

    def loss(self, batch: Batch) -> Tensor:
        """Σ rows D / (D − d) × Σ targets cost, for a new split of each row.

        It is multiplied by `steps`, to stand for all the batches. Adam adds the L2 penalty.
        """
        # D is a row's entry in `batch.lengths`, and d is its entry in `context_lengths`.
        in_context, context_lengths = draw_context(batch, self.model.split_range, self.rng)
        context_nonzeros, context_cells = batch.nonzeros.where(in_context)
        target_nonzeros, target_cells = batch.nonzeros.where(~in_context)

        context_batch = replace(
            batch,
            lengths=context_lengths,
            nonzeros=context_nonzeros,
            inputs=pick(batch.inputs, context_cells),
            targets=pick(batch.targets, context_cells),
        )
        hidden, row_biases = self.encode_rows(self.weights, context_batch)
        outputs = self.outputs(self.weights, target_nonzeros, hidden, row_biases)
        if self.features.time_biases:  # CF-NSVADE's time biases
            entries = batch.entries[target_cells]
            outputs = outputs + self.features.biases_at(self.weights.features, entries)
        costs = self.cost(outputs, pick(batch.targets, target_cells))

        # D / (D − d) makes the targets stand for the whole row.
        scaling = batch.lengths / np.maximum(batch.lengths - context_lengths, 1)
        return costs @ pick(self.tensor(scaling), target_nonzeros.rows) * self.steps

    def cost(self, outputs: Tensor, levels: Tensor) -> Tensor:
        """The cost of each target: the paper's hybrid one, or CF-NSVADE's plain regression loss."""
        model = self.model
        if isinstance(model, CFNsvade) and model.loss == "svr":
            return model.svr_loss(outputs[0] - self.weights.z_scores[levels, 0])
        logits = model.logits(outputs, self.weights)
        share = model.ordinal_weight
        if share == 0:
            return regular_cost(logits, levels)
        if share == 1:
            return ordinal_cost(logits, levels)
        return (1 - share) * regular_cost(logits, levels) + share * ordinal_cost(logits, levels)

    def encode_rows(self, weights: NadeWeights, batch: Batch) -> tuple[Tensor, Tensor]:
        extra_inputs, extra_biases = self.features.of_rows(weights.features, batch.rows)
        coding = weights.input_coding
        inputs = coding.gather(1, batch.targets.expand(len(coding), -1))
        sums = encode(batch.nonzeros, inputs, weights.encoder)
        residual_sums, _ = backend_for(sums).row_and_column_sums(batch.nonzeros, batch.inputs[None])
        lengths = self.tensor(batch.lengths)
        hidden, biases = weights.encode_rows(sums, residual_sums, lengths, torch.tanh, extra_inputs)
        return hidden, biases + extra_biases

    def column_biases(self, weights: NadeWeights) -> Tensor:
        means = weights.column_means + self.features.of_columns(weights.features)
        biases = weights.output_slopes * means
        return biases if weights.level_biases is None else biases + weights.level_biases.T

    def inputs_and_targets(self, ratings: Ratings) -> tuple[Floats, Indices]:
        _, columns = self.model.orient(ratings.users, ratings.items)
        baseline = to_array(self.weights.baseline)[columns]
        residuals = self.levels.standardise(ratings.values) - baseline
        return residuals, self.levels.nearest(ratings.values).astype(np.int64)

    def initial_weights(self, generator: torch.Generator) -> NadeWeights:
        model, levels, parameter = self.model, self.levels, self.parameter
        assert model.hidden and model.l2 and model.learning_rate
        rate, l2, widths = model.learning_rate, model.l2, model.hidden
        encoder_width, decoder_width = model.rank or widths[0], model.rank or widths[-1]
        input_coding = model.input_coding(levels)
        output_coding, output_biases, slopes = model.output_layer(levels)
        baseline, row_shrinkage, column_shrinkage = self._baseline(self.training)
        self.features = FeatureInputs(model, self.ratings, self.validation, self.partition)

        encoder = normal_init((self.n_columns, len(input_coding), encoder_width), generator)
        # At 0, so that a network which learns nothing adds no noise to the biases.
        decoder = torch.zeros(self.n_columns, len(output_coding), decoder_width)
        layers = self.hidden_layers(generator)
        output_factor = level_biases = None
        if model.rank:
            factor_rate = rate * FACTOR_RATE
            input_factor = parameter(
                orthogonal_init((model.rank, widths[0]), generator), factor_rate
            )
            layers[0] = replace(layers[0], weights=input_factor)
            output_factor = parameter(
                orthogonal_init((widths[-1], model.rank), generator), factor_rate
            )
        if len(slopes) > 1:
            zeros = torch.zeros(self.n_columns, len(slopes))
            level_biases = parameter(zeros, BIAS_RATE, LEVEL_BIAS_L2)
        column_l2 = column_shrinkage * COLUMN_MEAN_L2
        return NadeWeights(
            input_coding=self.tensor(input_coding),
            encoder=parameter(encoder, rate, l2, ColumnWeights),
            layers=layers,
            output_factor=output_factor,
            decoder=parameter(decoder, rate, l2, ColumnWeights),
            shared=parameter(torch.zeros(len(slopes), decoder_width), rate, l2),
            output_coding=self.tensor(output_coding),
            output_biases=parameter(self.tensor(output_biases), BIAS_RATE),
            output_slopes=self.tensor(slopes),
            baseline=self.tensor(baseline),
            row_shrinkage=self.tensor(np.array(row_shrinkage)),
            skip=parameter(self.tensor(slopes), BIAS_RATE),
            column_means=parameter(self.tensor(baseline), BIAS_RATE, column_l2),
            level_biases=level_biases,
            z_scores=self.tensor(levels.z_scores),
            link=self.tensor(model.link(levels)) if isinstance(model, CFNsvade) else None,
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

    def stored_weights(self) -> NadeWeights:
        weights = super().stored_weights()
        features = replace(weights.features, time_biases=[])
        return replace(weights, encoder=weights.encoder.astype(np.float16), features=features)

    def time_biases(self) -> dict[str, TimeBias]:
        return self.features.fitted_time_biases(self.averaged.features, self.training)

    @torch.no_grad()
    def include_validation(self) -> None:
        """The column means take in the new ratings at once, since few epochs may follow."""
        baseline, _, _ = self._baseline(self.ratings)
        for weights in (self.weights, self.averaged):
            weights.column_means.add_(self.tensor(baseline) - weights.baseline)
            weights.baseline.copy_(self.tensor(baseline))
        self.features.training = np.arange(len(self.ratings))
        super().include_validation()

    def _baseline(self, ratings: Ratings) -> tuple[Floats, float, float]:
        """From the `bias` model: the columns' standardised ratings, and both sides' shrinkage."""
        biases = Bias().fit(ratings)
        _, column_biases = self.model.orient(biases.users, biases.items)
        shrinkages = self.model.orient(biases.user_shrinkage, biases.item_shrinkage)
        return self.levels.standardise(biases.mean + column_biases), *shrinkages


def draw_context(
    batch: Batch, split_range: tuple[float, ...], rng: np.random.Generator
) -> tuple[Mask, Indices]:
    """Which ratings are in their row's context, and each row's d.

    d = ⌊share × D⌋ for a share uniform in `split_range`, so (0, 1) makes d uniform on 0..D − 1.
    """
    low, high = split_range
    context_lengths = (rng.uniform(low, high, len(batch.rows)) * batch.lengths).astype(np.int64)
    draws = rng.bit_generator.random_raw(len(batch.nonzeros) // 2 + 1).view(np.uint32)
    in_context = _sample(batch.nonzeros.rows, batch.lengths.copy(), context_lengths.copy(), draws)
    return in_context, context_lengths


@compiled
def _sample(rows: Indices, left: Indices, wanted: Indices, draws: NDArray[np.uint32]) -> Mask:
    """Selection sampling: exactly `wanted` of each row's cells, all choices equally likely."""
    chosen = np.empty(len(rows), np.bool_)
    for cell in range(len(rows)):
        row = np.uint32(rows[cell])
        is_chosen = (draws[cell] * left[row]) >> 32 < wanted[row]
        chosen[cell] = is_chosen
        wanted[row] -= is_chosen
        left[row] -= 1
    return chosen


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
        self.training = np.flatnonzero(~validation)  # the training ratings, among all

    def initial_weights(
        self, parameter: Callable[..., Tensor], width: int, rate: float, l2: float
    ) -> FeatureWeights:
        """All 0, so that an input which says nothing adds no noise."""
        features = FeatureWeights(time_biases=[])
        for bins, _ in self.time_biases.values():
            zeros = torch.zeros(len(bins.keys))
            features.time_biases.append(parameter(zeros, FEATURE_RATE, 1 / TIME_BIAS_VARIANCE))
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
        counts = training.user_counts, training.item_counts
        fitted = {}
        for name, biases in zip(self.time_biases, weights.time_biases, strict=True):
            bins, rating_bins = self.time_biases[name]
            fitted[name] = bins.with_biases(to_array(biases), rating_bins[self.training], counts)
        return fitted


train = NadeTrainer.train
update = NadeTrainer.update


def train_by_epoch(
    model: CFNade, ratings: Ratings, validation: Mask, run: Run
) -> Iterator[tuple[Predictor, Prediction]]:
    """After each epoch, the predictor and its prediction of the validation ratings.

    The rate is constant, so that no epoch depends on how many follow.
    """
    assert model.epochs
    with hardware(run) as device:
        trainer = NadeTrainer(model, ratings, validation, run, device)
        for _ in range(model.epochs):
            trainer.epoch(np.ones(trainer.steps))
            yield trainer.predictor(), trainer.predict()
