"""The kernels as plain dense maths: the twins that the fast ones are tested against."""

import torch
from torch import Tensor

from starcast.kernels.cells import Cells
from starcast.kernels.moments import Moments, Step, follow


def scatter(cells: Cells, values: Tensor, weights: Tensor) -> Tensor:
    return torch.einsum("prc,cph->rh", _matrices(cells, values), weights)


def gather(cells: Cells, values: Tensor, hidden: Tensor) -> Tensor:
    return torch.einsum("prc,rh->cph", _matrices(cells, values), hidden)


def descend(cells: Cells, values: Tensor, hidden: Tensor, moments: Moments, step: Step) -> None:
    follow(gather(cells, values, hidden), moments, step)


def dots(cells: Cells, hidden: Tensor, weights: Tensor) -> Tensor:
    return torch.einsum("rh,cph->prc", hidden, weights)[:, *_positions(cells)]


def outer_sum(cells: Cells, of_rows: Tensor, of_columns: Tensor) -> Tensor:
    return (of_rows[:, :, None] + of_columns[:, None])[:, *_positions(cells)]


def margins(cells: Cells, values: Tensor) -> tuple[Tensor, Tensor]:
    return _matrices(cells, values).sum(2), _matrices(cells, values).sum(1)


def _matrices(cells: Cells, values: Tensor) -> Tensor:
    matrices = values.new_zeros(len(values), *cells.shape)
    matrices[:, *_positions(cells)] = values
    return matrices


def _positions(cells: Cells) -> tuple[Tensor, Tensor]:
    return torch.from_numpy(cells.rows), torch.from_numpy(cells.cell_columns())
