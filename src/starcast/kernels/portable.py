"""The kernels in PyTorch's sparse operations, for any device. CUDA runs these."""

import warnings

import torch
from torch import Tensor

from starcast.data.ratings import Indices
from starcast.kernels.cells import Cells
from starcast.kernels.moments import Moments, Step, follow


def scatter(cells: Cells, values: Tensor, weights: Tensor) -> Tensor:
    return _by_column(cells, values).t().to_sparse_csr() @ weights


def gather(cells: Cells, values: Tensor, hidden: Tensor) -> Tensor:
    return _by_column(cells, values) @ hidden


def descend(cells: Cells, values: Tensor, hidden: Tensor, moments: Moments, step: Step) -> None:
    follow(gather(cells, values, hidden), moments, step)


def dots(cells: Cells, hidden: Tensor, weights: Tensor) -> Tensor:
    pattern = _by_column(cells, hidden.new_zeros(len(cells)))
    return torch.sparse.sampled_addmm(pattern, weights, hidden.T).values()


def outer_sum(cells: Cells, of_rows: Tensor, of_columns: Tensor) -> Tensor:
    return (
        of_rows[_beside(of_rows, cells.rows)] + of_columns[_beside(of_rows, cells.cell_columns())]
    )


def margins(cells: Cells, values: Tensor) -> tuple[Tensor, Tensor]:
    n_rows, n_columns = cells.shape
    return (
        values.new_zeros(n_rows).index_add(0, _beside(values, cells.rows), values),
        values.new_zeros(n_columns).index_add(0, _beside(values, cells.cell_columns()), values),
    )


def _by_column(cells: Cells, values: Tensor) -> Tensor:
    """The batch's transpose, for which column order is the compressed-row layout."""
    indices = _beside(values, cells.all_starts()), _beside(values, cells.rows)
    checked = torch.sparse.check_sparse_tensor_invariants.is_enabled()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        return torch.sparse_csr_tensor(
            *indices, values.contiguous(), cells.shape[::-1], check_invariants=checked
        )


def _beside(tensor: Tensor, indices: Indices) -> Tensor:
    return torch.as_tensor(indices, dtype=torch.int32, device=tensor.device)
