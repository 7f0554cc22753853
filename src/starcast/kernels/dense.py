"""The kernels as plain dense maths: the twins that the fast ones are tested against."""

import torch
from torch import Tensor

from starcast.kernels.cells import Cells
from starcast.kernels.moments import Moments, Step, follow


def scatter(cells: Cells, values: Tensor, weights: Tensor) -> Tensor:
    return _matrix(cells, values) @ weights


def gather(cells: Cells, values: Tensor, hidden: Tensor) -> Tensor:
    return _matrix(cells, values).T @ hidden


def descend(cells: Cells, values: Tensor, hidden: Tensor, moments: Moments, step: Step) -> None:
    follow(gather(cells, values, hidden), moments, step)


def dots(cells: Cells, hidden: Tensor, weights: Tensor) -> Tensor:
    return (hidden @ weights.T)[_positions(cells)]


def outer_sum(cells: Cells, of_rows: Tensor, of_columns: Tensor) -> Tensor:
    return (of_rows[:, None] + of_columns)[_positions(cells)]


def margins(cells: Cells, values: Tensor) -> tuple[Tensor, Tensor]:
    return _matrix(cells, values).sum(1), _matrix(cells, values).sum(0)


def _matrix(cells: Cells, values: Tensor) -> Tensor:
    return values.new_zeros(cells.shape).index_put(_positions(cells), values)


def _positions(cells: Cells) -> tuple[Tensor, Tensor]:
    return torch.from_numpy(cells.rows), torch.from_numpy(cells.cell_columns())
