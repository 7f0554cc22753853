"""Training CF-NADE and CF-NSVADE as published. `reference.py` has the same in dense form."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from starcast.data.arrays import Floats, Indices, Mask
from starcast.data.ratings import Ratings
from starcast.kernels.jit import compiled
from starcast.kernels.sparse.autograd import ColumnWeights, encode
from starcast.models.nade.model import CFNade, PlainWeights
from starcast.models.nade.nsvade import CFNsvade
from starcast.models.neural.model import Array, Layer
from starcast.models.neural.train import CategoricalTrainer
from starcast.training.batches import Batch
from starcast.training.device import pick
from starcast.training.optim import normal_init, orthogonal_init

MIN_LOGIT = -60.0  # relative to the highest, so that no sum of exponentials underflows
FACTOR_RATE = 0.01  # of the rate: faster factors grow, and free the columns' weights from `l2`
PSEUDO_COUNT = 10  # ratings, spread as everyone's are, in the counts that biases start from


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


class PlainTrainer(CategoricalTrainer[CFNade]):
    """A batch's `targets` are levels."""

    has_constant_rate = True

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
        outputs = self.with_time_biases(outputs, batch, target_cells)
        costs = self.cost(outputs, pick(batch.targets, target_cells).long())

        # D / (D − d) makes the targets stand for the whole row.
        scaling = batch.lengths / np.maximum(batch.lengths - context_lengths, 1)
        return costs @ pick(self.tensor(scaling), target_nonzeros.rows) * self.steps

    def cost(self, outputs: Tensor, levels: Tensor) -> Tensor:
        """The hybrid cost of each target."""
        model, share = self.model, self.model.ordinal_weight
        logits = model.logits(outputs, self.weights)
        if share == 1:
            return ordinal_cost(logits, levels)
        if isinstance(model, CFNsvade) and model.loss == "svr":
            costs = model.margin_loss(outputs, self.weights, levels)
        else:
            costs = regular_cost(logits, levels)
        return (1 - share) * costs + share * ordinal_cost(logits, levels) if share else costs

    def encode_rows(self, weights: Any, batch: Batch) -> tuple[Tensor, Tensor]:
        return weights.encode_rows(self.input_sums(weights, batch), torch.tanh)

    def input_sums(self, weights: PlainWeights, batch: Batch) -> Tensor:
        coding = weights.input_coding
        inputs = coding.gather(1, batch.targets.long().expand(len(coding), -1))
        return encode(batch.nonzeros, inputs, weights.encoder)

    def column_biases(self, weights: Any) -> Tensor:
        return weights.output_coding.T @ weights.level_biases.T

    def with_time_biases(self, outputs: Tensor, batch: Batch, cells: Indices) -> Tensor:
        """The papers have none."""
        return outputs

    def inputs_and_targets(self, ratings: Ratings) -> tuple[Floats, Indices]:
        return ratings.values, self.levels.nearest(ratings.values)

    def initial_weights(self, generator: torch.Generator) -> PlainWeights:
        """The biases start at the columns' counts of the levels, as the authors' do."""
        model, levels, ratings = self.model, self.levels, self.training
        assert model.learning_rate
        _, counts = model.orient(*levels.histograms(ratings))
        counts = counts + PSEUDO_COUNT * levels.shares[:, None]
        outputs = model.first_outputs(counts / counts.sum(0), levels)
        coding, output_biases, _ = model.output_layer(levels)
        biases, *_ = np.linalg.lstsq(coding.T, outputs)
        return PlainWeights(
            **self.network(generator),
            output_biases=self.tensor(output_biases),
            level_biases=self.parameter(self.tensor(biases.T.copy()), model.learning_rate),
        )

    def network(self, generator: torch.Generator) -> dict[str, Array | list[Layer]]:
        """The fields of `PlainWeights`, less the output's biases."""
        model, levels, parameter = self.model, self.levels, self.parameter
        assert model.hidden and model.l2 and model.learning_rate
        rate, l2, widths = model.learning_rate, model.l2, model.hidden
        input_coding = model.input_coding(levels)
        output_coding, _, slopes = model.output_layer(levels)
        link = model.link(levels)

        encoder_width, decoder_width = model.rank or widths[0], model.rank or widths[-1]
        encoder = normal_init((self.n_columns, len(input_coding), encoder_width), generator)
        # At 0, so that a network which learns nothing adds no noise to the biases.
        decoder = torch.zeros(self.n_columns, len(output_coding), decoder_width)
        layers = self.hidden_layers(generator)
        output_factor = None
        if model.rank:
            input_factor, output_factor = (
                parameter(orthogonal_init(shape, generator), rate * FACTOR_RATE)
                for shape in ((model.rank, widths[0]), (widths[-1], model.rank))
            )
            layers[0] = replace(layers[0], weights=input_factor)
        return {
            "input_coding": self.tensor(input_coding),
            "encoder": parameter(encoder, rate, l2, ColumnWeights),
            "layers": layers,
            "output_factor": output_factor,
            "decoder": parameter(decoder, rate, l2, ColumnWeights),
            "output_coding": self.tensor(output_coding),
            "output_slopes": self.tensor(slopes),
            "z_scores": self.tensor(levels.z_scores),
            "link": None if link is None else self.tensor(link),
        }


def draw_context(
    batch: Batch, split_range: tuple[float, ...], rng: np.random.Generator
) -> tuple[Mask, Indices]:
    """Which ratings are in their row's context, and each row's d.

    d = ⌊share × D⌋ for a share uniform in `split_range`, so (0, 1) makes d uniform on 0..D − 1.
    """
    low, high = split_range
    context_lengths = (rng.uniform(low, high, len(batch.rows)) * batch.lengths).astype(np.int64)
    draws = rng.bit_generator.random_raw(len(batch.nonzeros) // 2 + 1).view(np.uint32)
    in_context = np.empty(len(batch.nonzeros), bool)
    _sample(batch.nonzeros.rows, batch.lengths.copy(), context_lengths.copy(), draws, in_context)
    return in_context, context_lengths


@compiled
def _sample(
    rows: Indices, left: Indices, wanted: Indices, draws: NDArray[np.uint32], chosen: Mask
) -> None:
    """Selection sampling: exactly `wanted` of each row's cells, all choices equally likely."""
    for cell in range(len(rows)):
        row = np.uint32(rows[cell])
        is_chosen = (draws[cell] * left[row]) >> 32 < wanted[row]
        chosen[cell] = is_chosen
        wanted[row] -= is_chosen
        left[row] -= 1
