"""Training the sequence network: a sampled softmax over the next item, at every position.

    loss = Σ positions log(1 + Σ negatives exp(s[negative] − s[next item]))
    s    = items · hidden + biases − log(the chance of being drawn as a negative)

The blocks' matrices take Muon's steps. An item's vector and bias take Adagrad's, and only in a
batch that has the item, so a step's cost does not grow with the catalogue. A step takes a batch
from each worker, and they exchange the gradients of just those items.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding, layer_norm, silu

from starcast.data.arrays import (
    Arrays,
    Floats,
    Indices,
    checksum,
    from_arrays,
    nest,
    to_arrays,
    unnest,
)
from starcast.data.histories import Histories
from starcast.data.random import rng_state, seeded_rng, set_rng_state
from starcast.data.ratings import summed_counts
from starcast.ranking.scorers.sequence.model import (
    N_GAPS,
    NO_GAP,
    Block,
    Sequence,
    SequenceNetwork,
    Weights,
    Windows,
    gaps_before,
    hidden_states,
)
from starcast.resources import release_memory
from starcast.training import loop
from starcast.training.device import device_for, fast_float, to_array, to_tensor
from starcast.training.distributed import overlapped
from starcast.training.optim import Adam, Muon, RowAdagrad, Trainable, tree_map, warm_start
from starcast.training.run import Run

BATCH_SIZE = 2048  # positions
MIN_NEGATIVES, MAX_NEGATIVES = 256, 1024  # items, which are drawn for a whole batch
SESSION_GAP = 11  # the gap of about an hour
SAMPLING_POWER = 0.75  # of popularity
MIN_BATCH_SIZE, MIN_STEPS = 256, 64  # small data takes smaller batches, for so many in an epoch
MAX_POSITIONS = 16_000_000  # in an epoch: of more, each epoch takes another sample
ENOUGH_STEPS = 2000  # in a training
INITIAL_STD = 0.02
MATRIX_RATE = 0.02  # Muon's
ITEM_RATE, BIAS_RATE = 20, 10  # times the learning rate
TOTAL_DECAY, DECAY_INTERVAL = 2.0, 16  # a training shrinks an unused vector by e^−TOTAL_DECAY
RELEASE_INTERVAL = 64  # steps: batches of many sizes leave ever more gaps in the heap
MIN_GAP_COUNT = 100
UPDATE_RATE, UPDATE_EPOCHS = 0.15, 2
UPDATE_CONTEXT = 16  # known interactions, which an update reads before the new ones

Spans = tuple[Indices, Indices]  # each window's last target, and its length


class Gradients(NamedTuple):
    """Of one batch, or summed over the workers' batches."""

    dense: list[Tensor]  # of each of `Trainer.dense`
    items: Tensor  # those that the batch has
    rows: Tensor  # for each, of its vector and then its bias


class Trainer:
    """A window's inputs are the entries before its targets, by one."""

    def __init__(
        self, model: Sequence, histories: Histories, run: Run, old: SequenceNetwork | None
    ) -> None:
        assert model.learning_rate
        self.model, self.histories, self.old = model, histories, old
        self.group, self.size = histories.group, histories.total_size()
        self.item_counts = histories.total_item_counts()
        purpose = "sequence" if old is None else "sequence update"
        self.rng = self.shared_rng = seeded_rng(run.seed, purpose)
        self.device = device_for(run.device)
        self.dtype = fast_float(self.device)
        self.batch_size = self._batch_size()
        self.is_timed = histories.times is not None
        self.gaps = gaps_before(histories, self.is_timed)
        self.user_ends = histories.user_bounds()[1:]
        # A list of several items ahead is for a session, and not for the very second of asking.
        self.shortest_wait = SESSION_GAP if self.is_timed and model.horizon != 1 else 0
        self.n_negatives = int(np.clip(histories.n_items // 12, MIN_NEGATIVES, MAX_NEGATIVES))
        popularity = (self.item_counts + 1.0) ** SAMPLING_POWER
        self.cumulative = (popularity / popularity.sum()).cumsum()
        self.log_chances = to_tensor(np.log(popularity / popularity.sum()), self.device)
        self.weights = tree_map(
            lambda array: to_tensor(array, self.device).clone(), self._initial_weights()
        )

        weights, rate = self.weights, model.learning_rate
        matrices = [x for block in weights.blocks for x in (block.gate, block.value, block.output)]
        others = [
            weights.gaps,
            weights.waits,
            weights.weak,
            weights.gain,
            *(block.mixing for block in weights.blocks),
        ]
        self.dense = matrices + others
        self.muon = Muon([each.requires_grad_() for each in matrices], MATRIX_RATE)
        self.adam = Adam(Trainable(each.requires_grad_(), rate) for each in others)
        self.items = RowAdagrad(weights.items, ITEM_RATE * rate)
        self.biases = RowAdagrad(weights.biases[:, None], BIAS_RATE * rate)
        if old:
            tree_map(warm_start, weights, old.weights)
            warm_start(self.items.squares, old.squares[:, :1])
            warm_start(self.biases.squares, old.squares[:, 1:])
        self.decay = 0.0  # for each step at the full rate
        self.masks = self._dropout_masks()

    def loss(
        self, weights: Weights, windows: Windows, targets: Tensor, negatives: Tensor
    ) -> Tensor:
        """`weights` has just this batch's items, and its biases have the sampling's correction."""
        x = embedding(windows.items, weights.items) + embedding(windows.gaps, weights.gaps)
        x = x + embedding(windows.waits, weights.waits) + windows.weakness[..., None] * weights.weak
        x = _norm(x.to(self.dtype)) * self._dropout(windows.is_real, x.shape)
        narrow = tree_map(lambda tensor: tensor.to(self.dtype), weights)
        hidden = hidden_states(x, narrow, _norm, silu).flatten(0, 1)

        positives = (hidden * embedding(targets, weights.items).to(self.dtype)).sum(1)
        positives = positives + weights.biases[targets].to(self.dtype)
        # Two more columns on each side make the product s[negative] − s[next item].
        queries = torch.column_stack([hidden, torch.ones_like(positives), -positives])
        biases = narrow.biases[negatives]
        keys = torch.column_stack([narrow.items[negatives], biases, torch.ones_like(biases)])
        odds = _SumOfExponentials.apply(queries, keys).float()
        return odds.log1p() @ windows.is_real.flatten().float() / BATCH_SIZE

    def epoch(self, lr_factors: Floats) -> float:
        self.rng = self.group.worker_rng(self.shared_rng)
        batches = list(self._batches(*self._spans()))
        # Each epoch cuts its windows afresh, so the number of steps varies a little.
        n_steps = max(self.group.gather(len(batches)))
        places = np.linspace(0, len(lr_factors) - 1, n_steps)
        lr_factors = np.interp(places, np.arange(len(lr_factors)), lr_factors)
        total = torch.zeros((), device=self.device)

        def own_gradients() -> Iterator[Gradients]:
            for number in self.rng.permutation(n_steps):
                is_idle = number >= len(batches)
                loss, gradients = self._idle() if is_idle else self.backward(*batches[number])
                total.add_(loss)
                yield gradients

        steps = own_gradients()
        if self.group.size > 1:  # each gradient is then one step stale
            steps = overlapped(self._summed, steps)
        for gradients, lr_factor in zip(steps, lr_factors, strict=True):
            self.step(gradients, float(lr_factor))
            if self.adam.count % RELEASE_INTERVAL == 0:
                release_memory()
        return self.group.sum(total.item())

    def _summed(self, own: Gradients) -> Gradients:
        """Over the workers."""
        with torch.cuda.device_of(own.rows):  # a new thread starts on the first GPU
            self.group.all_reduce_together(own.dense)
            return Gradients(own.dense, *self.group.sum_rows(own.items, own.rows))

    def backward(self, ends: Indices, lengths: Indices) -> tuple[Tensor, Gradients]:
        windows = Windows.of(self.histories, self.gaps, ends, lengths, self.gaps[ends])
        windows = windows._replace(waits=windows.waits.clip(min=self.shortest_wait))
        targets = self._targets(ends, lengths)
        negatives = self.cumulative.searchsorted(
            self.rng.random(self.n_negatives) * self.cumulative[-1]
        )
        used = np.concatenate([windows.items.ravel(), targets.ravel(), negatives])
        items, places = (
            torch.as_tensor(x, device=self.device) for x in np.unique(used, return_inverse=True)
        )
        inputs, target_places, negative_places = places.split(
            [targets.size, targets.size, len(negatives)]
        )
        tensors = Windows(
            inputs.view(targets.shape),
            *(torch.as_tensor(x, device=self.device).long() for x in (windows.gaps, windows.waits)),
            *(torch.as_tensor(x, device=self.device) for x in (windows.weakness, windows.is_real)),
        )
        vectors = self.weights.items.index_select(0, items)
        biases = self.weights.biases[items] - self.log_chances[items]
        weights = replace(
            self.weights, items=vectors.requires_grad_(), biases=biases.requires_grad_()
        )
        loss = self.loss(weights, tensors, target_places, negative_places)
        *dense, of_vectors, of_biases = torch.autograd.grad(loss, [*self.dense, vectors, biases])
        return loss.detach(), Gradients(dense, items, torch.column_stack([of_vectors, of_biases]))

    def _idle(self) -> tuple[Tensor, Gradients]:
        """All 0, for a worker that has fewer batches than another."""
        dense = [torch.zeros_like(each) for each in self.dense]
        items = torch.zeros(0, dtype=torch.int64, device=self.device)
        rows = torch.zeros(0, len(self.weights.gain) + 1, device=self.device)
        return torch.zeros((), device=self.device), Gradients(dense, items, rows)

    def step(self, gradients: Gradients, lr_factor: float) -> None:
        self.items.step(gradients.items, gradients.rows[:, :-1], lr_factor)
        self.biases.step(gradients.items, gradients.rows[:, -1:], lr_factor)
        for tensor, gradient in zip(self.dense, gradients.dense, strict=True):
            tensor.grad = gradient
        self.muon.step(lr_factor)
        for block in self.weights.blocks:
            block.mixing.grad[-1] = 0
        self.adam.step(lr_factor)
        if self.decay and self.adam.count % DECAY_INTERVAL == 0:
            with torch.no_grad():
                for tensor in (self.weights.items, *self.muon.matrices):
                    tensor.mul_(np.exp(-DECAY_INTERVAL * self.decay * lr_factor))

    def _targets(self, ends: Indices, lengths: Indices) -> Indices:
        """For each position, the next item; or with a horizon, a random one of those soon after."""
        histories = self.histories
        entries = ends[:, None] - np.arange(lengths.max())[::-1].clip(max=lengths[:, None] - 1)
        if self.model.horizon and self.model.horizon > 1:
            n_later = self.user_ends[histories.users[entries]] - entries
            entries = (
                entries + (self.rng.geometric(1 / self.model.horizon, entries.shape) - 1) % n_later
            )
        return histories.items[entries]

    def n_steps(self) -> int:
        return max(min(self.size, MAX_POSITIONS) // (self.batch_size * self.group.size), 1)

    def _batch_size(self) -> int:
        """Of one worker. Together they take larger batches, as long as that leaves enough steps."""
        assert self.model.epochs
        alone = np.clip(self.size // MIN_STEPS, MIN_BATCH_SIZE, BATCH_SIZE)
        n_steps = self.model.epochs * min(self.size, MAX_POSITIONS) / alone
        growth = np.clip(n_steps / ENOUGH_STEPS, 1, self.group.size)
        return math.ceil(alone * growth / self.group.size)

    def state(self) -> Arrays:
        weights = to_arrays(tree_map(to_array, self.weights))
        optimisers = nest(adam=self.adam.arrays(), muon=self.muon.arrays())
        return (
            nest(weights=weights)
            | optimisers
            | {"squares": self._squares(), "rng": rng_state(self.shared_rng)}
        )

    def restore(self, state: Arrays) -> None:
        tree_map(warm_start, self.weights, from_arrays(Weights, unnest(state, "weights")))
        self.adam.restore(unnest(state, "adam"))
        self.muon.restore(unnest(state, "muon"))
        warm_start(self.items.squares, state["squares"][:, :1])
        warm_start(self.biases.squares, state["squares"][:, 1:])
        set_rng_state(self.shared_rng, state["rng"])

    def network(self) -> SequenceNetwork:
        gaps, gap_counts = summed_counts(*np.unique(self.gaps, return_counts=True), self.group)
        often = gaps[(gap_counts >= MIN_GAP_COUNT) & (gaps != NO_GAP)]
        weights, longest_gap = tree_map(to_array, self.weights), int(often.max(initial=0))
        counts = self.histories.user_counts.astype(np.int32)
        return SequenceNetwork(
            weights, self.is_timed, self.shortest_wait, longest_gap, counts, self._squares()
        )

    def _squares(self) -> Floats:
        return to_array(torch.hstack([self.items.squares, self.biases.squares]))

    def _initial_weights(self) -> Weights:
        model, old = self.model, self.old
        width = len(old.weights.gain) if old else model.width
        n_blocks = len(old.weights.blocks) if old else model.blocks
        assert width and n_blocks

        def normal(std: float, *shape: int) -> Floats:
            return self.rng.standard_normal(shape, np.float32) * std

        blocks = [
            Block(
                mixing=np.append(0.2 * 0.8 ** np.arange(model.window), 0),
                gate=normal(width**-0.5, width, 2 * width),
                value=normal(width**-0.5, width, 2 * width),
                output=normal(0.3 * (2 * width) ** -0.5, 2 * width, width),
            )
            for _ in range(n_blocks)
        ]
        counts = self.item_counts + 1
        return Weights(
            items=normal(INITIAL_STD, len(counts), width),
            biases=0.5 * np.log(counts / counts.mean()),
            gaps=normal(INITIAL_STD, N_GAPS, width),
            waits=normal(INITIAL_STD, N_GAPS, width),
            weak=np.zeros(width),
            blocks=blocks,
            gain=np.ones(width),
        )

    def _spans(self) -> Spans:
        """All the windows; or in an update, the new targets and as much of the rest."""
        histories, window = self.histories, self.model.window
        n_targets = (histories.user_counts - 1).clip(min=0)
        offsets = np.where(n_targets > window, self.rng.integers(0, window, len(n_targets)), 0)
        if self.old:  # the last window is whole
            offsets = -n_targets % window
        n_windows = (n_targets + offsets + window - 1) // window
        users = np.arange(len(n_targets)).repeat(n_windows)
        nth = np.arange(len(users)) - (n_windows.cumsum() - n_windows)[users]
        firsts = (nth * window - offsets[users]).clip(min=0)
        lasts = np.minimum((nth + 1) * window - offsets[users], n_targets[users])
        chances = np.full(len(users), MAX_POSITIONS / self.size)
        if self.old:
            before = np.zeros(histories.n_users, np.int32)
            before[: len(self.old.user_counts)] = self.old.user_counts[: len(before)]
            is_new = lasts >= before[users]
            firsts = np.where(is_new, np.maximum(firsts, before[users] - UPDATE_CONTEXT), firsts)
            lengths = lasts - firsts
            chances = np.where(is_new, 1, lengths[is_new].sum() / max(lengths[~is_new].sum(), 1))
        is_taken = (lasts > firsts) & (self.rng.random(len(users)) < chances)
        ends = histories.user_bounds()[users] + lasts
        return ends[is_taken], (lasts - firsts)[is_taken]

    def _batches(self, ends: Indices, lengths: Indices) -> Iterator[Spans]:
        """Windows of about one length go together, so that there is little padding."""
        order = np.lexsort((self.rng.random(len(ends)), -lengths))
        while len(order):
            batch, order = np.split(order, [max(self.batch_size // lengths[order[0]], 1)])
            yield ends[batch], lengths[batch]

    def _dropout_masks(self) -> Tensor | None:
        """Random numbers are slow, so each step takes a random stretch of these."""
        if not (dropout := self.model.dropout):
            return None
        size = 4 * max(BATCH_SIZE, self.model.window) * len(self.weights.gain)
        is_kept = self.rng.random(size, np.float32) > dropout
        return to_tensor(is_kept / (1 - dropout), self.device).to(self.dtype)

    def _dropout(self, is_real: Tensor, shape: torch.Size) -> Tensor:
        """Factors for the inputs, which also clear the padding."""
        if self.masks is None:
            return is_real[..., None].to(self.dtype)
        start = self.rng.integers(len(self.masks) - shape.numel())
        return self.masks[start : start + shape.numel()].view(shape) * is_real[..., None]


class _SumOfExponentials(torch.autograd.Function):
    """Σ keys exp(query · key), for keys that end in 1. Autograd would pass over every pair five
    more times."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor) -> Tensor:
        exponentials = (queries @ (keys / math.log(2)).T).exp2_()
        weighted_keys = exponentials @ keys
        ctx.save_for_backward(queries, exponentials, weighted_keys)
        return weighted_keys[:, -1].clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        queries, exponentials, weighted_keys = ctx.saved_tensors
        return grad[:, None] * weighted_keys, exponentials.T @ (grad[:, None] * queries)


def _norm(x: Tensor) -> Tensor:
    return layer_norm(x, x.shape[-1:])


def train(model: Sequence, histories: Histories, run: Run) -> SequenceNetwork:
    assert model.epochs
    trainer = Trainer(model, histories, run, None)
    trainer.decay = 2 * TOTAL_DECAY / (model.epochs * trainer.n_steps())
    job = checksum(histories.group_checksum(), str(model)) if run.checkpoint.folder else 0
    loop.train_for(
        trainer, run.of_part("sequence"), job, epochs=model.epochs, steps=trainer.n_steps()
    )
    return trainer.network()


def update(
    model: Sequence, old: SequenceNetwork, histories: Histories, run: Run
) -> SequenceNetwork:
    trainer = Trainer(model, histories, run, old)
    for lr_factors in np.linspace(UPDATE_RATE, 0, 2 * UPDATE_EPOCHS).reshape(UPDATE_EPOCHS, 2):
        loop.run_epoch(trainer, lr_factors)
    return trainer.network()
