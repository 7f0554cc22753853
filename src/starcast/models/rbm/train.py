"""Contrastive divergence, as the gradient of a difference in free energy."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from starcast.data.arrays import Floats, Indices
from starcast.data.ratings import Ratings
from starcast.kernels.sparse.autograd import add_biases, encode
from starcast.kernels.sparse.nonzeros import NonZeros
from starcast.models.neural.categorical import one_hot_coding
from starcast.models.neural.train import CategoricalTrainer
from starcast.models.rbm.model import CENTRE, RBM, RBMWeights
from starcast.training.batches import Batch
from starcast.training.optim import normal_init

BIAS_RATE, BIAS_L2 = 0.04, 2.0


class RBMTrainer(CategoricalTrainer[RBM]):
    def initial_weights(self, generator: torch.Generator) -> RBMWeights:
        model, levels = self.model, self.levels
        assert model.hidden and model.l2 and model.learning_rate
        coding = one_hot_coding(levels, model.knots)
        decoder = normal_init((self.n_columns, len(coding), *model.hidden), generator)
        level_biases = torch.zeros(self.n_columns, len(levels))
        return RBMWeights(
            decoder=self.parameter(decoder, model.learning_rate, model.l2),
            output_coding=self.tensor(coding),
            output_biases=self.tensor(np.log(levels.shares)[:, None]),
            output_slopes=self.tensor(levels.z_scores),
            hidden_bias=self.parameter(torch.zeros(model.hidden), model.learning_rate),
            level_biases=self.parameter(level_biases, BIAS_RATE, BIAS_L2),
        )

    def inputs_and_targets(self, ratings: Ratings) -> tuple[Floats, Indices]:
        return ratings.values, self.levels.nearest(ratings.values).astype(np.int64)

    def encode_rows(self, weights: RBMWeights, batch: Batch) -> tuple[Tensor, Tensor]:
        hidden = _hidden_logits(weights, batch.nonzeros, batch.targets).sigmoid()
        return hidden - CENTRE, weights.output_biases.expand(-1, len(hidden))

    def column_biases(self, weights: RBMWeights) -> Tensor:
        return weights.level_biases.T

    def loss(self, batch: Batch) -> Tensor:
        """The free energy of the ratings, less that of a sample `gibbs_steps` away from them."""
        weights, nonzeros = self.weights, batch.nonzeros
        row_biases = weights.output_biases.expand(-1, len(batch.rows))
        visible_biases = add_biases(nonzeros, row_biases, self.column_biases(weights))

        def free_energy(levels: Tensor, hidden_logits: Tensor) -> Tensor:
            hidden_terms = softplus(hidden_logits) - CENTRE * hidden_logits
            return -visible_biases.gather(0, levels[None]).sum() - hidden_terms.sum()

        hidden_logits = _hidden_logits(weights, nonzeros, batch.targets)
        data_energy = free_energy(batch.targets, hidden_logits)
        for _ in range(self.model.gibbs_steps):
            with torch.no_grad():
                is_on = self._uniform(*hidden_logits.shape) < hidden_logits.sigmoid()
                logits = self.outputs(weights, nonzeros, is_on.float() - CENTRE, row_biases)
                cumulative = logits.softmax(0).cumsum(0)
                levels = (cumulative[:-1] < self._uniform(len(nonzeros))).sum(0)
            hidden_logits = _hidden_logits(weights, nonzeros, levels)
        return (data_energy - free_energy(levels, hidden_logits)) * self.steps

    def _uniform(self, *shape: int) -> Tensor:
        return self.tensor(self.rng.random(shape, np.float32))


def _hidden_logits(weights: RBMWeights, nonzeros: NonZeros, levels: Tensor) -> Tensor:
    visible = weights.output_coding.index_select(1, levels)
    return encode(nonzeros, visible, weights.decoder) + weights.hidden_bias


def trainer_for(model: RBM) -> type[RBMTrainer]:
    return RBMTrainer
