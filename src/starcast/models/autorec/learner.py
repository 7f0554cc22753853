"""One epoch of AutoRec, for the training loop to drive."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from starcast.data.arrays import Arrays, Floats, nest, unnest
from starcast.data.distributions import Prediction
from starcast.data.ratings import Ratings, Scale
from starcast.kernels.autograd import output_layer, squared_error
from starcast.models.autorec.inputs import Inputs
from starcast.models.autorec.network import Network, activate_output
from starcast.models.autorec.predictor import AutoRecPredictor
from starcast.models.autorec.settings import AutoRec
from starcast.models.bias import Bias, Biases
from starcast.models.learning import RowLearner
from starcast.training.adam import Adam
from starcast.training.batches import Batch, survivors
from starcast.training.device import copies, pick, to_array, to_tensor
from starcast.training.starts import take_over

SHORT_ROW = 60  # ratings, at which one that the encoder is shown counts half in the loss
CODE_LEEWAY = 3.0  # how far a new user's code may stray from the encoder's, in code variances
FREE, NEVER = 0.1, 1e9  # the paper's shrinkages: it has a bias for each column, and none for rows


class AutoRecLearner(RowLearner[AutoRec]):
    """Adam trains the network. Between epochs, the offsets are solved for what it leaves.

    Tensors hold ratings in units of the spread; `_stars` brings them back.
    """

    def prepare(self, source: torch.Generator, old: AutoRecPredictor | None) -> None:
        model = self.model
        assert model.side and model.hidden and model.l2 and model.learning_rate
        self.spread, self.users_turn = float(self.seen.values.std(dtype=np.float64)) or 1.0, True
        if model.plain:
            of_users, of_items = model.orient(NEVER, FREE)
            bias = Bias(user_shrinkage=of_users, item_shrinkage=of_items)
            self.offsets = bias.offsets(self.seen)
            self.inputs = Inputs.plain(self.offsets, self.seen.scale)
        else:
            self.offsets = Bias().offsets(self.seen)
            self.inputs = Inputs.suited_to(self.seen, self.offsets, self.spread, model.side)
        self.network = Network(self.shape[1], model.hidden, model.activation, source, self.device)
        self.trained = self.network.trained(model.learning_rate, model.l2, share=not model.plain)
        self.adam = Adam(self.trained, self.team)
        if old:
            self._take_over(old)

    def _take_over(self, old: AutoRecPredictor) -> None:
        self.spread, self.inputs = old.spread, replace(old.inputs, baseline=self.inputs.baseline)
        network, (_, columns) = self.network, self.model.orient(old.users, old.items)
        for name, weights in network.encoder.named().items():
            take_over(weights, old.encoder[name])
        take_over(network.shared, old.shared)
        take_over(network.decoder, (columns - old.shared)[:, None])

    def has_learnt(self) -> bool:
        return bool(self.network.decoder.any())

    def inputs_and_targets(self, ratings: Ratings) -> tuple[Floats, Floats]:
        return self.inputs.of(ratings)[None], ratings.values[None] / self.spread

    def epoch(self, paces: Floats) -> float:
        terms = self._terms()
        row_sums, column_sums = map(torch.zeros_like, terms)
        loss_sum = row_sums.new_zeros(1)
        for batch, pace in self.shuffled(paces):
            loss, row_sums[:, batch.rows], of_columns = self._loss(batch, terms)
            loss.backward()
            self.adam.step(pace)
            loss_sum += loss.detach()
            column_sums += of_columns

        total = self.team.total(loss_sum).item()
        row_sums, column_sums = map(self.team.total, (row_sums, column_sums))

        # By turns, or users and items would both correct the same errors.
        of_users, of_items = self.model.orient(self._stars(row_sums), self._stars(column_sums))
        if math.isfinite(total) and self.users_turn:
            self.offsets = self.offsets.with_better_users(self.seen, of_users)
        elif math.isfinite(total):
            self.offsets = self.offsets.with_better_items(self.seen, of_items)
        self.users_turn = not self.users_turn
        return total

    def _loss(self, batch: Batch, terms: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """The batch's loss under a new draw of dropout, and its rows' and columns' errors."""
        dropout = self.model.dropout or 0.0
        shown = survivors(self.rng, len(batch.cells), dropout)
        visible, places = batch.cells.where(shown)
        codes = self.network.encoder(visible, pick(batch.inputs, places).div_(1 - dropout))
        if share := self.model.hidden_dropout:
            kept = survivors(self.rng, codes.numel(), share).reshape(codes.shape)
            codes = codes * to_tensor(kept / (1 - share), self.device)

        # A short row can copy a rating that it is shown, which teaches nothing: those count less.
        lengths = batch.lengths.clip(min=1)
        hidden_or_shown = np.column_stack([np.ones(len(lengths)), lengths / (lengths + SHORT_ROW)])
        hidden_or_shown /= hidden_or_shown @ [[dropout], [1 - dropout]]
        # Times the steps: a batch stands for all the ratings, as the penalty does.
        importance = to_tensor(hidden_or_shown * self.steps, self.device)
        layer = self._output_arguments(batch, codes, terms)
        curve = None if self.model.output_activation == "identity" else self._activate
        return squared_error(batch.cells, *layer, batch.targets, importance, shown, curve)

    @torch.no_grad()
    def predict(self) -> Prediction:
        return Prediction(
            self._predict_all(self.held_out_batches, self._codes(), len(self.held_out))
        )

    @torch.no_grad()
    def rejoin(self) -> None:
        codes = self._codes()  # from before, so that the offsets meet the new ratings as unseen
        ratings = self.seen = self.ratings
        del self.batches  # before the next take as much memory
        self.batches = self.batched(ratings)
        unexplained = ratings.values + self.offsets.score(ratings.users, ratings.items)
        unexplained -= self._predict_all(self.batches, codes, len(ratings))
        bias = Bias(
            user_shrinkage=self.offsets.user_shrinkage, item_shrinkage=self.offsets.item_shrinkage
        )
        self.offsets = bias.offsets(replace(ratings, values=unexplained))

    def snapshot(self) -> Arrays:
        weights = copies({str(n): trained.weights for n, trained in enumerate(self.trained)})
        return weights | nest(offsets=self.offsets.arrays())

    def restore(self, snapshot: Arrays) -> None:
        self.offsets = Biases.restore(unnest(snapshot, "offsets"))
        for n, trained in enumerate(self.trained):
            take_over(trained.weights, snapshot[str(n)])

    def momentum(self) -> Arrays:
        return super().momentum() | {"users_turn": np.array(self.users_turn)}

    def resume(self, momentum: Arrays) -> None:
        super().resume(momentum)
        self.users_turn = momentum["users_turn"].item()

    @torch.no_grad()
    def predictor(self) -> AutoRecPredictor:
        assert self.model.l2
        network = self.network
        codes = to_array(self.partition.in_row_order(self._codes()))
        weights = to_array(network.decoder[:, 0] + network.shared)
        if self.model.side != "user":
            leeway = 2 / (self.model.l2 * self.spread**2)  # the penalty that training had
        else:
            leeway = CODE_LEEWAY * float(codes.var(axis=0).mean())
        return AutoRecPredictor(
            self.model,
            self.ratings.scale,
            self.offsets,
            self.inputs,
            network.encoder.arrays(),
            *self.model.orient(codes * self.spread, weights),
            to_array(network.shared),
            self.spread,
            leeway,
        )

    def _output_arguments(
        self, batch: Batch, codes: Tensor, terms: tuple[Tensor, Tensor]
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The vectors of the rows and of the columns, and then their terms."""
        of_rows = pick(terms[0], batch.rows) + codes @ self.network.shared
        return codes, self.network.decoder, of_rows, terms[1]

    def _activate(self, linear: Tensor) -> Tensor:
        scale = Scale(self.ratings.scale.low / self.spread, self.ratings.scale.high / self.spread)
        return activate_output(linear, self.model.output_activation, scale)

    def _stars(self, values: Tensor) -> Floats:
        return to_array(values)[0] * self.spread

    def _predict_all(self, batches: list[Batch], all_codes: list[Tensor], size: int) -> Floats:
        terms, parts = self._terms(), []
        for batch, codes in zip(batches, all_codes, strict=True):
            linear = output_layer(batch.cells, *self._output_arguments(batch, codes, terms))
            parts.append(self._activate(linear))
        return self._stars(self.partition.in_entry_order(batches, parts, size))

    def _codes(self) -> list[Tensor]:
        return [self.network.encoder(batch.cells, batch.inputs) for batch in self.batches]

    def _terms(self) -> tuple[Tensor, Tensor]:
        """The offsets of the rows and of the columns. The users' hold the mean."""
        users, items = self.offsets.mean + self.offsets.users, self.offsets.items
        return self.model.orient(
            *(to_tensor(t[None] / self.spread, self.device) for t in (users, items))
        )
