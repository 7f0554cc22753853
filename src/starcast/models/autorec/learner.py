"""One epoch of AutoRec, for the training loop to drive."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from starcast.data.ratings import Floats, Indices, Mask, Ratings
from starcast.data.seeds import generator
from starcast.kernels.autograd import decode
from starcast.kernels.cells import Cells
from starcast.metrics import rmse
from starcast.models.autorec.inputs import Inputs
from starcast.models.autorec.network import Encoder, activate_output, pick, small_weights
from starcast.models.autorec.predictor import Codes
from starcast.models.bias import Bias, Offsets
from starcast.training import loop
from starcast.training.adam import Adam, Trained
from starcast.training.hardware import hardware
from starcast.training.run import Run

if TYPE_CHECKING:
    from starcast.models.autorec.settings import AutoRec

SHORT_ROW = 60  # ratings, at which one that the encoder is shown counts half in the loss
INNER_RATE, INNER_L2 = 0.1, 0.001  # of the outer layers'; their full penalty would empty the code
CODE_LEEWAY = 3.0  # how far a new user's code may stray from the encoder's, in code variances


def fit(model: "AutoRec", ratings: Ratings, validation: Mask, run: Run) -> Codes:
    with hardware(run) as device:
        learner = Learner(model, ratings, validation, run.seed, device)
        loop.train(learner, run, epochs=model.epochs, steps=learner.steps, patience=model.patience)
        return learner.predictor()


@dataclass(frozen=True)
class Part:
    """Some of the ratings, as the network meets them. The tensors have a value per entry."""

    ratings: Ratings
    cells: Cells
    row_lengths: Indices
    inputs: Tensor
    targets: Tensor
    residuals: Tensor  # under each rating's latest prediction


class Learner:
    """Adam trains the network. After each epoch, the offsets are solved for what it leaves."""

    def __init__(
        self, model: "AutoRec", ratings: Ratings, validation: Mask, seed: int, device: torch.device
    ) -> None:
        assert model.hidden and model.l2 and model.learning_rate and model.batch_size
        self.model, self.ratings, self.device = model, ratings, device
        self.rng = generator(seed, "autorec")
        n_rows, n_columns = model.orient(ratings.n_users, ratings.n_items)
        self.steps = math.ceil(n_rows / model.batch_size)

        seen = ratings[~validation]
        self.offsets = Bias().offsets(seen)
        self.spread = float(seen.values.std(dtype=np.float64)) or 1.0
        self.inputs = Inputs.suited_to(seen, self.offsets, self.spread, model.side)
        self.seen, self.held_out = self._part(seen), self._part(ratings[validation])
        self._shuffle()

        source = torch.Generator().manual_seed(int(self.rng.integers(2**63)))
        self.encoder = Encoder.random(n_columns, model.hidden, model.activation, source)
        self.encoder.to(device)
        self.decoder = small_weights(n_columns, model.hidden[-1], source).to(device)
        self.shared = torch.zeros(model.hidden[-1], device=device)
        first, *inner = self.encoder.weights
        rate, l2 = model.learning_rate, model.l2
        self.trained = [
            *(Trained(w.requires_grad_(), rate, l2) for w in (first, self.decoder, self.shared)),
            *(Trained(w, rate * INNER_RATE, l2 * INNER_L2) for w in inner),
            *(Trained(bias, rate) for bias in self.encoder.biases),
        ]
        self.adam = Adam(self.trained)

    def epoch(self, paces: Floats) -> float:
        self._shuffle()
        total = 0.0
        for rows, cells, pace in zip(self.batch_rows, self.batches, paces.tolist(), strict=True):
            loss = self._loss(rows, cells)
            (loss * self.steps).backward()  # as if on all the ratings, like the penalty
            self.adam.step(pace)
            total += loss.item()
        if math.isfinite(total):
            self.offsets = self.offsets.sweep(self.seen.ratings, self.seen.residuals.cpu().numpy())
        return total

    @torch.no_grad()
    def validate(self) -> float | None:
        held_out = self.held_out
        if not len(held_out.ratings):
            return None
        self._errors(held_out, np.arange(held_out.cells.shape[0]), held_out.cells, self._codes())
        actual = held_out.ratings.values
        return rmse(self.ratings.scale.clip(actual - held_out.residuals.cpu().numpy()), actual)

    @torch.no_grad()
    def rejoin(self) -> None:
        codes = self._codes()  # from before, so that the offsets meet the new ratings as unseen
        self.seen = self._part(self.ratings)
        self._shuffle()
        for rows, cells in zip(self.batch_rows, self.batches, strict=True):
            self._errors(self.seen, rows, cells, pick(codes, rows))
        left = self.offsets.score(self.ratings.users, self.ratings.items)
        left += self.seen.residuals.cpu().numpy()
        bias = Bias(
            user_shrinkage=self.offsets.user_shrinkage, item_shrinkage=self.offsets.item_shrinkage
        )
        self.offsets = bias.offsets(replace(self.ratings, values=left))

    def snapshot(self) -> tuple[Offsets, list[Tensor]]:
        return self.offsets, [trained.weights.detach().clone() for trained in self.trained]

    @torch.no_grad()
    def restore(self, state: tuple[Offsets, list[Tensor]]) -> None:
        self.offsets, saved = state
        for trained, weights in zip(self.trained, saved, strict=True):
            trained.weights.copy_(weights)

    @torch.no_grad()
    def predictor(self) -> Codes:
        assert self.model.l2
        codes = self._codes().cpu().numpy()
        weights = (self.decoder + self.shared).cpu().numpy()
        users, items = self.model.orient(codes * self.spread, weights)
        if self.model.side == "item":
            leeway = 2 / (self.model.l2 * self.spread**2)  # the penalty that training had
        else:
            leeway = CODE_LEEWAY * float(codes.var(axis=0).mean())
        return Codes(
            self.model,
            self.ratings.scale,
            self.offsets,
            self.inputs,
            self.encoder.arrays(),
            users,
            items,
            self.shared.detach().cpu().numpy(),
            self.spread,
            leeway,
        )

    def _loss(self, rows: Indices, cells: Cells) -> Tensor:
        dropout = self.model.dropout
        shown = self._kept(len(cells), dropout)
        visible = cells.where(shown)
        codes = self.encoder(visible, pick(self.seen.inputs, visible.entries) / (1 - dropout))
        if hidden := self.model.hidden_dropout:
            codes = codes * self._tensor(self._kept(codes.shape, hidden) / (1 - hidden))
        errors = self._errors(self.seen, rows, cells, codes)

        # A short row can copy a rating that it is shown, which teaches nothing: those count less.
        lengths = self.seen.row_lengths[rows].clip(min=1)
        weights = np.column_stack([np.ones(len(rows)), lengths / (lengths + SHORT_ROW)])
        weights /= (dropout + (1 - dropout) * weights[:, 1:]) * self.spread**2
        return errors.square() @ pick(self._tensor(weights.ravel()), 2 * cells.rows + shown)

    def _errors(self, part: Part, rows: Indices, cells: Cells, codes: Tensor) -> Tensor:
        """Rating minus prediction at each cell, which is also noted in the part's residuals."""
        of_row, of_column = self.model.orient(self.offsets.users, self.offsets.items)
        codes = codes * self.spread
        linear = (
            decode(cells, codes, self.decoder)
            + pick(codes @ self.shared + self._tensor(of_row[rows]), cells.rows)
            + pick(self._tensor(of_column + self.offsets.mean), cells.columns)
        )
        predicted = activate_output(linear, self.model.output_activation, self.ratings.scale)
        entries = torch.as_tensor(cells.entries, dtype=torch.int64, device=self.device)
        errors = part.targets.take(entries) - predicted
        part.residuals.put_(entries, errors.detach())
        return errors

    def _codes(self) -> Tensor:
        """Every row's code, in row order."""
        shuffled = self.encoder.codes(self.batches, self.seen.inputs)
        return pick(shuffled, np.concatenate(self.batch_rows).argsort())

    def _shuffle(self) -> None:
        order = self.rng.permutation(self.seen.cells.shape[0])
        self.batch_rows = np.array_split(order, self.steps)
        self.batches = list(self.seen.cells.batches(self.batch_rows))

    def _part(self, ratings: Ratings) -> Part:
        orient = self.model.orient
        shape = orient(ratings.n_users, ratings.n_items)
        return Part(
            ratings,
            Cells.at(*orient(ratings.users, ratings.items), shape),
            row_lengths=orient(ratings.user_counts, ratings.item_counts)[0],
            inputs=self._tensor(self.inputs.of(ratings)),
            targets=self._tensor(ratings.values),
            residuals=torch.zeros(len(ratings), device=self.device),
        )

    def _kept(self, shape: int | tuple[int, ...], dropout: float) -> Mask:
        return self.rng.random(shape, dtype=np.float32) >= dropout

    def _tensor(self, values: Floats) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self.device)
