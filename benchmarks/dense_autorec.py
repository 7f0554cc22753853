"""A fair dense AutoRec in plain PyTorch, to time Starcast's sparse epoch against.

It has the same layers, input dropout, batch size and threads, in float32, with a masked loss and
PyTorch's fused Adam. Like Starcast, it lays its batches out once, before any timing. Each is then
filled into buffers that are allocated once. It is for timing: its settings are not tuned.
"""

import math

import numpy as np
import scipy.sparse
import torch
from torch import nn

import starcast


class DenseAutoRec:
    def __init__(self, model: starcast.AutoRec, ratings: starcast.Ratings) -> None:
        assert model.hidden and model.batch_size and model.learning_rate and model.l2
        self.model = model
        self.rng = np.random.default_rng(0)
        matrix = scipy.sparse.csr_array(
            (ratings.values, model.orient(ratings.users, ratings.items)),
            model.orient(ratings.n_users, ratings.n_items),
        )
        n_rows, n_columns = matrix.shape
        self.steps = math.ceil(n_rows / model.batch_size)
        self.batches = []
        for rows in np.array_split(self.rng.permutation(n_rows), self.steps):
            batch = matrix[rows].tocoo()
            cells = torch.from_numpy(batch.row).long(), torch.from_numpy(batch.col).long()
            self.batches.append((len(rows), cells, torch.from_numpy(batch.data)))
        (hidden,) = model.hidden
        self.network = nn.Sequential(
            nn.Linear(n_columns, hidden), nn.Sigmoid(), nn.Linear(hidden, n_columns)
        )
        self.adam = torch.optim.Adam(
            self.network.parameters(), model.learning_rate, weight_decay=model.l2, fused=True
        )
        self.inputs, self.targets, self.mask = torch.zeros(3, model.batch_size, n_columns)

    def epoch(self) -> None:
        for number in self.rng.permutation(self.steps):
            size, cells, values = self.batches[number]
            inputs, targets, mask = self.inputs[:size], self.targets[:size], self.mask[:size]
            inputs[cells] = nn.functional.dropout(values, self.model.dropout)
            targets[cells], mask[cells] = values, 1.0

            predicted = self.network(inputs)
            # The masked squared error's gradient, in place: autograd would take several copies.
            gradient = predicted.detach().sub_(targets).mul_(mask).mul_(2 * self.steps)
            self.adam.zero_grad()
            predicted.backward(gradient)
            self.adam.step()
            inputs[cells] = targets[cells] = mask[cells] = 0.0
