"""The randomised SVD of a sparse matrix (Halko et al., 2011), and dense Gram matrices."""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from starcast.data.arrays import Floats, slices
from starcast.data.workers import SINGLE_PROCESS, ProcessGroup
from starcast.kernels.sparse import cpu
from starcast.kernels.sparse.nonzeros import NonZeros

Product = Callable[[Tensor], Tensor]

POWER_ITERATIONS = 2
ROW_CHUNK = 2**13
COLUMN_BLOCK = 64  # of a dense factor: so narrow a part of it stays in cache


def randomised_svd(
    matrix: scipy.sparse.sparray,
    size: int,
    rng: np.random.Generator,
    rows: ProcessGroup = SINGLE_PROCESS,
    columns: ProcessGroup = SINGLE_PROCESS,
) -> tuple[Tensor, Tensor]:
    """The `size` leading right singular vectors V, as columns, and matrix @ V.

    Either the `rows` or the `columns` of the matrix may be sharded among workers.
    """
    shape = matrix.shape[1], size + size // 8
    basis = torch.from_numpy(columns.worker_rng(rng).standard_normal(shape, np.float32))
    if not size:
        return basis, basis.new_zeros(matrix.shape[0], 0)
    times, transpose_times = _products(matrix)

    def spectrum(squares: Tensor) -> tuple[Tensor, Tensor]:
        """The leader's, since another processor may give the eigenvectors other signs."""
        values, vectors = rows.broadcast(columns.broadcast(tuple(torch.linalg.eigh(squares))))
        return values.flip(0), vectors.flip(1)

    for _ in range(POWER_ITERATIONS):
        basis = rows.all_reduce(transpose_times(columns.all_reduce(times(basis))))
        # Orthonormalise. Directions past the matrix's rank become 0.
        squares, vectors = spectrum(columns.all_reduce(gram(basis)))
        scales = torch.where(squares > 1e-9 * squares[0], squares.rsqrt(), 0)
        basis = basis @ (vectors * scales).float()
    projected = columns.all_reduce(times(basis))
    _, vectors = spectrum(rows.all_reduce(gram(projected)))
    leading = vectors[:, :size].float()
    return basis @ leading, projected @ leading


def ridge_inverse(gram: Floats, l2: float) -> Floats:
    """(gram + l2 I)⁻¹, in the memory of `gram`."""
    np.fill_diagonal(gram, gram.diagonal() + l2)
    in_place = torch.from_numpy(gram).T  # in LAPACK's order
    torch.linalg.cholesky(in_place, out=in_place)
    return torch.cholesky_inverse(in_place, out=in_place).numpy().T


def gram(matrix: Tensor) -> Tensor:
    """matrix.T @ matrix in double precision, without a copy of it all."""
    total = matrix.new_zeros(matrix.shape[1], matrix.shape[1], dtype=torch.float64)
    for chunk in map(Tensor.double, matrix.split(ROW_CHUNK)):
        total.addmm_(chunk.T, chunk)
    return total


def _products(matrix: scipy.sparse.sparray) -> tuple[Product, Product]:
    """Functions for matrix @ dense and matrix.T @ dense, on all threads.

    Both stream the longer side, so that only the shorter is read at random, and stays cached.
    """
    is_tall = matrix.shape[0] >= matrix.shape[1]
    tall = (matrix if is_tall else matrix.T).tocsr()
    # The tall matrix in CSR is the wide one in CSC.
    indices = tall.indptr.astype(np.int64), tall.indices.astype(np.int32, copy=False)
    wide = NonZeros(tall.shape[::-1], np.arange(tall.shape[0]), *indices)
    values = torch.from_numpy(tall.data[None])

    def tall_times(dense: Tensor) -> Tensor:
        return cpu.spmm_transposed(wide, values, dense)[:, 0]

    def wide_times(dense: Tensor) -> Tensor:
        return cpu.spmm(wide, values, dense[:, None])

    of_tall = partial(_by_blocks, tall_times, tall.shape[0])
    of_wide = partial(_by_blocks, wide_times, tall.shape[1])
    return (of_tall, of_wide) if is_tall else (of_wide, of_tall)


def _by_blocks(times: Product, n_rows: int, dense: Tensor) -> Tensor:
    product = dense.new_empty(n_rows, dense.shape[1])
    for block in slices(dense.shape[1], COLUMN_BLOCK):
        product[:, block] = times(dense[:, block])
    return product
