"""A fair dense one-hot CF-NADE in plain PyTorch, to time Starcast's sparse epoch against.

It has the same layers, range of split points, batch size and threads, in float32, with PyTorch's
fused Adam, and is spared Starcast's offsets. Levels are shared through the inputs' coding, so no
weights are summed, and the cost is computed at the target cells only. Batches and buffers are laid
out once, before any timing. It is for timing: its settings are not tuned.
"""

import math

import numpy as np
import scipy.sparse
import torch
from torch import nn

import starcast


class DenseNade:
    def __init__(self, model: starcast.CFNade, ratings: starcast.Ratings) -> None:
        self.model, self.rng = model, np.random.default_rng(0)
        values, levels = np.unique(ratings.values, return_inverse=True)
        matrix = scipy.sparse.csr_array(
            (levels + 1, model.orient(ratings.users, ratings.items)),
            model.orient(ratings.n_users, ratings.n_items),
        )
        n_rows, n_columns = matrix.shape
        self.steps = math.ceil(n_rows / model.batch_size)
        self.batches = []
        for rows in np.array_split(self.rng.permutation(n_rows), self.steps):
            batch = matrix[rows].tocoo()
            arrays = batch.row, batch.col, batch.data - 1, np.bincount(batch.row, None, len(rows))
            self.batches.append([torch.from_numpy(array).long() for array in arrays])
        (hidden,), n_levels = model.hidden, len(values)
        self.at_least = torch.ones(n_levels, n_levels).tril()
        # The lowest level's output weights would cancel in the softmax, so neither side has them.
        self.network = nn.Sequential(
            nn.Flatten(),
            nn.Linear(n_columns * n_levels, hidden),
            nn.Tanh(),
            nn.Linear(hidden, n_columns * (n_levels - 1)),
            nn.Unflatten(1, (n_columns, -1)),
        )
        self.adam = torch.optim.Adam(
            self.network.parameters(), model.learning_rate, weight_decay=model.l2, fused=True
        )
        self.inputs = torch.zeros(model.batch_size, n_columns, n_levels)
        self.gradient = torch.zeros(model.batch_size, n_columns, n_levels - 1)

    def epoch(self) -> None:
        for number in self.rng.permutation(self.steps):
            rows, columns, levels, lengths = self.batches[number]
            shares = torch.empty(len(lengths)).uniform_(*self.model.split_range)
            shown = torch.rand(len(rows)) < shares[rows]
            given, asked = (rows[shown], columns[shown]), (rows[~shown], columns[~shown])
            inputs, gradient = self.inputs[: len(lengths)], self.gradient[: len(lengths)]
            inputs[given] = self.at_least[levels[shown]]

            outputs = self.network(inputs)
            at_targets = outputs.detach()[asked].requires_grad_()
            logits = at_targets @ self.at_least[:, 1:].T
            costs = nn.functional.cross_entropy(logits, levels[~shown], reduction="none")
            scaling = self.steps * lengths / asked[0].bincount(minlength=len(lengths))
            (gradient[asked],) = torch.autograd.grad(costs @ scaling[asked[0]], at_targets)
            self.adam.zero_grad()
            outputs.backward(gradient)
            self.adam.step()
            inputs[given] = gradient[asked] = 0.0
