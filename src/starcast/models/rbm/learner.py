"""Contrastive divergence, as the gradient of a difference in free energy."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import Parameter

from starcast.kernels.autograd import add_terms, encode
from starcast.kernels.cells import Cells
from starcast.models.levelwise import knots
from starcast.models.levelwise.learner import LevelLearner, Rows, Weights
from starcast.models.rbm.settings import RBM
from starcast.training.adam import Trainable
from starcast.training.batches import Batch
from starcast.training.device import to_tensor
from starcast.training.starts import noise

BIAS_RATE, BIAS_L2 = 0.04, 2.0
CENTRE = 0.5  # is taken from the hidden units, which parts their weights from the levels' biases


class RBMLearner(LevelLearner[RBM]):
    leeway = 0.15

    def start(self, source: torch.Generator) -> tuple[Weights, list[Trainable]]:
        model, n_columns, device = self.model, self.shape[1], self.device
        assert model.hidden and model.l2 and model.learning_rate
        basis = knots.one_hot(self.levels, model.knots)
        starts = {
            "decoder": noise((n_columns, len(basis), *model.hidden), source),
            "bias": torch.zeros(model.hidden),
            "level_terms": torch.zeros(n_columns, len(self.levels)),
        }
        weights: Weights = {
            name: Parameter(start.to(device, torch.float32)) for name, start in starts.items()
        }
        weights["basis"] = to_tensor(basis, device)
        weights["rise"] = to_tensor(self.levels.z_scores, device)
        weights["baseline"] = to_tensor(np.zeros(n_columns), device)
        weights["neutral"] = to_tensor(np.log(self.levels.shares)[:, None], device)
        return weights, [
            Trainable(weights["decoder"], model.learning_rate, model.l2),
            Trainable(weights["bias"], model.learning_rate),
            Trainable(weights["level_terms"], BIAS_RATE, BIAS_L2),
        ]

    @classmethod
    def encode(cls, weights: Weights, cells: Cells, residuals: Tensor, levels: Tensor) -> Rows:
        chances = _hidden_logits(weights, cells, levels).sigmoid()
        return chances - CENTRE, weights["neutral"].expand(-1, len(chances))

    def column_terms(self, weights: Weights) -> Tensor:
        return weights["level_terms"].T

    def loss(self, batch: Batch) -> Tensor:
        weights, cells = self.weights, batch.cells
        neutral = weights["neutral"].expand(-1, cells.shape[0])
        visible = add_terms(cells, neutral, self.column_terms(weights))

        def free_energy(levels: Tensor, hidden_logits: Tensor) -> Tensor:
            hidden = torch.nn.functional.softplus(hidden_logits) - CENTRE * hidden_logits
            return -visible.gather(0, levels[None]).sum() - hidden.sum()

        hidden_logits = _hidden_logits(weights, cells, batch.targets)
        of_data = free_energy(batch.targets, hidden_logits)
        for _ in range(self.model.gibbs_steps):
            with torch.no_grad():
                hidden = (
                    self._uniform(*hidden_logits.shape) < hidden_logits.sigmoid()
                ).float() - CENTRE
                running = self.outputs(weights, cells, (hidden, neutral)).softmax(0).cumsum(0)
                levels = (running[:-1] < self._uniform(len(cells))).sum(0)
            hidden_logits = _hidden_logits(weights, cells, levels)
        return of_data - free_energy(levels, hidden_logits)

    def _uniform(self, *shape: int) -> Tensor:
        return to_tensor(self.rng.random(shape, np.float32), self.device)


def _hidden_logits(weights: Weights, cells: Cells, levels: Tensor) -> Tensor:
    units = weights["basis"].index_select(1, levels)
    return encode(cells, units, weights["decoder"]) + weights["bias"]
