"""The three products in PyTorch's sparse operations, for any device. CUDA runs these."""

import warnings

import torch
from torch import Tensor

from starcast.kernels.cells import Cells


def scatter(cells: Cells, values: Tensor, weights: Tensor) -> Tensor:
    return _by_column(cells, values).t().to_sparse_csr() @ weights


def gather(cells: Cells, values: Tensor, hidden: Tensor) -> Tensor:
    return _by_column(cells, values) @ hidden


def dots(cells: Cells, hidden: Tensor, weights: Tensor) -> Tensor:
    pattern = _by_column(cells, hidden.new_zeros(len(cells)))
    return torch.sparse.sampled_addmm(pattern, weights, hidden.T).values()


def _by_column(cells: Cells, values: Tensor) -> Tensor:
    """The batch's transpose, for which column order is the compressed-row layout."""
    starts, rows = (
        torch.as_tensor(indices, dtype=torch.int32, device=values.device)
        for indices in (cells.starts, cells.rows)
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        return torch.sparse_csr_tensor(
            starts, rows, values.contiguous(), cells.shape[::-1], check_invariants=False
        )
