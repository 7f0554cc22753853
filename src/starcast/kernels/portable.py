"""The kernels in PyTorch's sparse operations, for any device. CUDA runs these."""

import warnings

import torch
from torch import Tensor

from starcast.data.arrays import Indices
from starcast.kernels.cells import Cells
from starcast.kernels.moments import Moments, Step, follow


def scatter(cells: Cells, values: Tensor, weights: Tensor) -> Tensor:
    channels = zip(_by_column(cells, values), weights.unbind(1), strict=True)
    return torch.stack([matrix.t().to_sparse_csr() @ part for matrix, part in channels]).sum(0)


def gather(cells: Cells, values: Tensor, hidden: Tensor) -> Tensor:
    return torch.stack([matrix @ hidden for matrix in _by_column(cells, values)], dim=1)


def descend(cells: Cells, values: Tensor, hidden: Tensor, moments: Moments, step: Step) -> None:
    follow(gather(cells, values, hidden), moments, step)


def dots(cells: Cells, hidden: Tensor, weights: Tensor) -> Tensor:
    (pattern,) = _by_column(cells, hidden.new_zeros(1, len(cells)))
    products = (torch.sparse.sampled_addmm(pattern, part, hidden.T) for part in weights.unbind(1))
    return torch.stack([product.values() for product in products])


def outer_sum(cells: Cells, of_rows: Tensor, of_columns: Tensor) -> Tensor:
    rows, columns = _beside(of_rows, cells.rows), _beside(of_rows, cells.cell_columns())
    return of_rows[:, rows] + of_columns[:, columns]


def margins(cells: Cells, values: Tensor) -> tuple[Tensor, Tensor]:
    of_rows, of_columns = (values.new_zeros(len(values), size) for size in cells.shape)
    return (
        of_rows.index_add(1, _beside(values, cells.rows), values),
        of_columns.index_add(1, _beside(values, cells.cell_columns()), values),
    )


def _by_column(cells: Cells, values: Tensor) -> list[Tensor]:
    """Each channel's transpose, for which column order is the compressed-row layout."""
    indices = _beside(values, cells.all_starts()), _beside(values, cells.rows)
    checked = torch.sparse.check_sparse_tensor_invariants.is_enabled()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        return [
            torch.sparse_csr_tensor(*indices, channel, cells.shape[::-1], check_invariants=checked)
            for channel in values.contiguous()
        ]


def _beside(tensor: Tensor, indices: Indices) -> Tensor:
    return torch.as_tensor(indices, dtype=torch.int32, device=tensor.device)
