"""The network of CF-NADE and CF-NSVADE, and what each learns from a batch."""

from abc import abstractmethod
from dataclasses import replace
from itertools import count, pairwise
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import Parameter

from starcast.data.arrays import Arrays, Floats
from starcast.data.distributions import Prediction
from starcast.data.ratings import Ratings
from starcast.kernels.autograd import ColumnWeights, encode, kernels_for
from starcast.kernels.cells import Cells
from starcast.models.bias import Bias
from starcast.models.levelwise import knots
from starcast.models.levelwise.learner import LevelLearner, Rows, Weights
from starcast.models.levelwise.predictor import LevelPredictor
from starcast.models.nade import costs, split_points
from starcast.models.nade.context import ContextInputs
from starcast.models.nade.settings import Autoregressive, CFNade, CFNsvade
from starcast.models.time_bias import Periods
from starcast.training.adam import INNER_L2, INNER_RATE, Trainable
from starcast.training.batches import Batch
from starcast.training.device import pick, to_tensor
from starcast.training.starts import noise, rotation

Settings = TypeVar("Settings", bound=Autoregressive)

USUAL_ROW, LEAST_ROW = 120, 20  # ratings: a row's sum is scaled as if it had the usual number
FACTOR_RATE = 0.01  # quicker factors grow, and so free the columns' weights from their penalty
TERM_RATE, LEVEL_TERM_L2 = 0.04, 5.0
OFFSET_L2 = 0.8
CONTRAST = (
    0.3  # of the steps' differences in the output: a high rating is mostly a low one, reversed
)


class AutoregressiveLearner(LevelLearner[Settings]):
    @abstractmethod
    def output_layout(self) -> tuple[Floats, Floats, Floats]:
        """The decoder's basis; the outputs that know nothing; and their move for a rise of 1 sd."""

    @abstractmethod
    def cost(self, outputs: Tensor, levels: Tensor) -> Tensor:
        """Of each rating."""

    def start(self, source: torch.Generator) -> tuple[Weights, list[Trainable]]:
        model, n_columns, device = self.model, self.shape[1], self.device
        assert model.hidden and model.l2 and model.learning_rate
        steps = knots.steps(self.levels, model.knots)
        inputs = np.vstack([np.ones_like(steps[0]), steps])  # the first says that it was rated
        inputs = inputs if model.share_levels else knots.one_hot(self.levels, model.knots)
        basis, neutral, rise = self.output_layout()
        baseline, row_shrinkage, column_shrinkage = self._baseline(self.seen)
        fixed = {
            "inputs": inputs,
            "basis": basis,
            "rise": rise,
            "positions": self.levels.z_scores,
            "baseline": baseline,
            "row_shrinkage": np.array(row_shrinkage),
        }
        weights = {name: to_tensor(array, device) for name, array in fixed.items()}
        trained = []

        def add(name: str, start: Tensor, rate: float, l2: float = 0.0) -> None:
            kind = ColumnWeights if name in ("encoder", "decoder", "events") else Parameter
            weights[name] = kind(start.to(device, torch.float32, copy=True))
            trained.append(Trainable(weights[name], rate, l2))

        rate, l2, widths = model.learning_rate, model.l2, model.hidden
        first, last = model.rank or widths[0], model.rank or widths[-1]
        add("encoder", noise((n_columns, len(inputs), first), source), rate, l2)
        # At 0, so that a network which learns nothing adds no noise to the terms.
        add("decoder", torch.zeros(n_columns, len(basis), last), rate, l2)
        add("shared", torch.zeros(len(rise), last), rate, l2)
        for layer, shape in enumerate(pairwise(widths), start=1):
            add(f"layer.{layer}", rotation(shape, source), rate * INNER_RATE, l2 * INNER_L2)
        if model.rank:
            add("layer.0", rotation((first, widths[0]), source), rate * FACTOR_RATE)
            add("factor", rotation((widths[-1], last), source), rate * FACTOR_RATE)
        for layer, width in enumerate(widths):
            add(f"bias.{layer}", torch.zeros(width), rate)
        add("neutral", torch.tensor(neutral), TERM_RATE)
        add("shortcut", torch.tensor(rise), TERM_RATE)
        add("offsets", torch.tensor(baseline), TERM_RATE, column_shrinkage * OFFSET_L2)
        if len(rise) > 1:
            add("level_terms", torch.zeros(n_columns, len(rise)), TERM_RATE, LEVEL_TERM_L2)
        self.context = ContextInputs(model, self.ratings, self.partition)
        self.places = np.flatnonzero(~self.validation)  # of the ratings in `seen`, among all
        self.context.start(add, n_columns, first, rate, l2)
        return weights, trained

    def inherited(self, old: LevelPredictor) -> Arrays:
        return old.weights | {
            name: np.nan_to_num(old.periods[name].find(periods.keys))
            for name, (periods, _) in self.context.periods.items()
        }

    def periods(self) -> dict[str, Periods]:
        return self.context.fitted_periods(self.answering, self.seen, ~self.validation)

    def rows(self, weights: Weights, batch: Batch) -> Rows:
        signal, terms = self.context.inputs(weights, batch)
        codes, own = self.encode(weights, batch.cells, batch.inputs, batch.targets, signal)
        return codes, own + terms

    @classmethod
    def encode(
        cls,
        weights: Weights,
        cells: Cells,
        residuals: Tensor,
        levels: Tensor,
        signal: Tensor | None = None,
    ) -> Rows:
        lengths = to_tensor(np.bincount(cells.rows, minlength=cells.shape[0]), residuals.device)
        inputs = weights["inputs"].gather(1, levels.expand(len(weights["inputs"]), -1))
        code = encode(cells, inputs, weights["encoder"])
        code = code * (USUAL_ROW / (lengths + LEAST_ROW)).sqrt()[:, None]
        code = code if signal is None else code + signal
        for layer in count():
            if (bias := weights.get(f"bias.{layer}")) is None:
                break
            code = code @ weights[f"layer.{layer}"] if f"layer.{layer}" in weights else code
            code = (code + bias).tanh() + -bias.tanh()
        code = code @ weights["factor"] if "factor" in weights else code

        sums, _ = kernels_for(residuals).margins(cells, residuals[None])
        offsets = sums / (lengths + weights["row_shrinkage"])
        return code, weights["neutral"] + weights["shortcut"] * offsets + weights["shared"] @ code.T

    def column_terms(self, weights: Weights) -> Tensor:
        terms = weights["rise"] * (weights["offsets"] + self.context.column_terms(weights))
        return terms + weights["level_terms"].T if "level_terms" in weights else terms

    def loss(self, batch: Batch) -> Tensor:
        shown, scaling = split_points.draw(batch, self.model.split_range, self.rng)
        (inputs, given), (targets, asked) = batch.cells.where(shown), batch.cells.where(~shown)
        inputs_at, levels_at = pick(batch.inputs, given), pick(batch.targets, given)
        rows = self.rows(
            self.weights, replace(batch, cells=inputs, inputs=inputs_at, targets=levels_at)
        )
        outputs = self.outputs(self.weights, targets, rows)
        if self.context.periods:
            outputs = outputs + self.context.offsets(
                self.weights, self.places[batch.entries[asked]]
            )
        each = self.cost(outputs, pick(batch.targets, asked))
        return each @ pick(to_tensor(scaling, self.device), targets.rows)

    @torch.no_grad()
    def rejoin(self) -> None:
        """The columns' offsets take in the new ratings at once, since few epochs may follow."""
        baseline = to_tensor(self._baseline(self.ratings)[0], self.device)
        for weights in (self.weights, self.answering):
            weights["offsets"] += baseline - weights["baseline"]
            weights["baseline"].copy_(baseline)
        self.places = np.arange(len(self.ratings))
        super().rejoin()

    def _baseline(self, ratings: Ratings) -> tuple[Floats, float, float]:
        """By `bias`: the columns' standard ratings, and the rows' and columns' shrinkage."""
        offsets = Bias().offsets(ratings)
        _, of_columns = self.model.orient(offsets.users, offsets.items)
        shrinkages = self.model.orient(offsets.user_shrinkage, offsets.item_shrinkage)
        return self.levels.standardise(offsets.mean + of_columns), *shrinkages


class NadeLearner(AutoregressiveLearner[CFNade]):
    leeway = 0.36

    def output_layout(self) -> tuple[Floats, Floats, Floats]:
        steps = knots.steps(self.levels, self.model.knots)
        basis = CONTRAST * steps + (1 - CONTRAST) * steps.mean(0)
        basis = basis if self.model.share_levels else knots.one_hot(self.levels, self.model.knots)
        return basis, np.log(self.levels.shares)[:, None], self.levels.z_scores

    def cost(self, outputs: Tensor, levels: Tensor) -> Tensor:
        return costs.hybrid(outputs, levels, self.model.ordinal_weight)


class NsvadeLearner(AutoregressiveLearner[CFNsvade]):
    """The one output is a regression on the rating, in standard units."""

    leeway = 1.8

    def output_layout(self) -> tuple[Floats, Floats, Floats]:
        return np.ones((1, 1)), np.zeros((1, 1)), np.ones((1, 1))

    def start(self, source: torch.Generator) -> tuple[Weights, list[Trainable]]:
        weights, trained = super().start(source)
        # A distribution cut off by the scale's ends has its mean nearer the middle than its peak.
        peaks = np.linspace(-6, 6, 121)
        unlinked = {"link": (1, 0), "positions": self.levels.z_scores}
        means = Prediction.from_logits(self.levels, self.model.top(peaks, unlinked)).means
        low, middle, high = np.interp([-0.25, 0, 0.25], self.levels.standardise(means), peaks)
        weights["link"] = to_tensor(
            np.array([np.clip(2 * (high - low), 1, 2), middle]), self.device
        )
        return weights, trained

    def cost(self, outputs: Tensor, levels: Tensor) -> Tensor:
        model = self.model
        if model.loss == "svr":
            return model.svr_loss(outputs[0] - self.weights["positions"][levels, 0])
        return costs.hybrid(model.top(outputs, self.weights), levels, model.ordinal_weight)
