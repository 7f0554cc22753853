"""The three products as plain dense maths: the twins that the fast ones are tested against."""

import torch
from torch import Tensor

from starcast.kernels.cells import Cells


def scatter(cells: Cells, values: Tensor, weights: Tensor) -> Tensor:
    return _matrix(cells, values) @ weights


def gather(cells: Cells, values: Tensor, hidden: Tensor) -> Tensor:
    return _matrix(cells, values).T @ hidden


def dots(cells: Cells, hidden: Tensor, weights: Tensor) -> Tensor:
    return (hidden @ weights.T)[_positions(cells)]


def _matrix(cells: Cells, values: Tensor) -> Tensor:
    return values.new_zeros(cells.shape).index_put(_positions(cells), values)


def _positions(cells: Cells) -> tuple[Tensor, Tensor]:
    return torch.from_numpy(cells.rows), torch.from_numpy(cells.columns)
