"""The leading singular vectors of a sparse matrix."""

from collections.abc import Callable

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from starcast.kernels import cpu
from starcast.kernels.cells import Cells

Product = Callable[[Tensor], Tensor]

POWER_STEPS = 2
ROWS_AT_ONCE = 2**13


def principal(
    matrix: scipy.sparse.sparray, size: int, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """The leading right singular vectors, and the rows in their terms (Halko et al., 2011)."""
    basis = torch.from_numpy(rng.standard_normal((matrix.shape[1], size + size // 8), np.float32))
    if not size:
        return basis, basis.new_zeros(matrix.shape[0], 0)
    times, transpose_times = _products(matrix)
    for _ in range(POWER_STEPS):
        basis = transpose_times(times(basis))
        powers, directions = _spectrum(basis)
        # Orthonormal, but for directions that the matrix lacks, which become 0.
        basis = (
            basis @ (directions * torch.where(powers > 1e-9 * powers[0], powers.rsqrt(), 0)).float()
        )
    images = times(basis)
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


def _products(matrix: scipy.sparse.sparray) -> tuple[Product, Product]:
    """With the matrix and with its transpose, on all threads.

    Both walk along the longer side, so that only the shorter is met at random, and stays cached.
    """
    is_tall = matrix.shape[0] >= matrix.shape[1]
    tall = (matrix if is_tall else matrix.T).tocsr()
    layout = tall.indptr.astype(np.int64), tall.indices.astype(np.int32, copy=False)
    cells = Cells(tall.shape[::-1], np.arange(tall.shape[0]), *layout)
    values = torch.from_numpy(tall.data[None])

    def lengthen(dense: Tensor) -> Tensor:
        return cpu.gather(cells, values, dense)[:, 0]

    def shorten(dense: Tensor) -> Tensor:
        return cpu.scatter(cells, values, dense[:, None])

    return (lengthen, shorten) if is_tall else (shorten, lengthen)
