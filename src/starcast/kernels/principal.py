"""The leading singular vectors of a sparse matrix."""

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from starcast.kernels import cpu
from starcast.kernels.cells import Cells

POWER_STEPS = 2
ROWS_AT_ONCE = 2**13


def principal(
    matrix: scipy.sparse.csr_array, size: int, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """The leading right singular vectors, and the rows in their terms (Halko et al., 2011)."""
    basis = torch.from_numpy(rng.standard_normal((matrix.shape[1], size + size // 8), np.float32))
    if not size:
        return basis, basis.new_zeros(matrix.shape[0], 0)
    transpose = matrix.T.tocsr()
    for _ in range(POWER_STEPS):
        basis = _times(transpose, _times(matrix, basis))
        powers, directions = _spectrum(basis)
        # Orthonormal, but for directions that the matrix lacks, which become 0.
        basis = (
            basis @ (directions * torch.where(powers > 1e-9 * powers[0], powers.rsqrt(), 0)).float()
        )
    images = _times(matrix, basis)
    leading = _spectrum(images)[1][:, :size].float()
    return basis @ leading, images @ leading


def gram(matrix: Tensor) -> Tensor:
    """matrix.T @ matrix in double precision, without a copy of it all."""
    total = matrix.new_zeros((matrix.shape[1],) * 2, dtype=torch.float64)
    for block in matrix.split(ROWS_AT_ONCE):
        total.addmm_((wide := block.double()).T, wide)
    return total


def _spectrum(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Its squared singular values, descending, and its right singular vectors."""
    powers, directions = torch.linalg.eigh(gram(matrix))
    return powers.flip(0), directions.flip(1)


def _times(matrix: scipy.sparse.csr_array, dense: Tensor) -> Tensor:
    """matrix @ dense, on all threads."""
    layout = (
        np.arange(matrix.shape[0]),
        matrix.indptr.astype(np.int64),
        matrix.indices.astype(np.int32),
    )
    return cpu.gather(
        Cells(matrix.shape[::-1], *layout), torch.from_numpy(matrix.data[None]), dense
    )[:, 0]
