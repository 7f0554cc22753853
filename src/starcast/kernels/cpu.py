"""The three products in Numba: threaded over columns, vectorised over the width."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from starcast.data.ratings import Floats, Indices
from starcast.kernels.cells import Cells
from starcast.kernels.jit import thread_count, threaded


def scatter(cells: Cells, values: Tensor, weights: Tensor) -> Tensor:
    shares = _shares(cells)
    partial = np.empty((len(shares) - 1, cells.shape[0], weights.shape[1]), np.float32)
    _scatter(shares, cells.starts, cells.rows, _array(values), _array(weights), partial)
    return torch.from_numpy(partial).sum(0)


def gather(cells: Cells, values: Tensor, hidden: Tensor) -> Tensor:
    # NumPy asks for huge pages, which make a fresh array of this size far cheaper to fill.
    out = np.empty((cells.shape[1], hidden.shape[1]), np.float32)
    _gather(_shares(cells), cells.starts, cells.rows, _array(values), _array(hidden), out)
    return torch.from_numpy(out)


def dots(cells: Cells, hidden: Tensor, weights: Tensor) -> Tensor:
    out = np.empty(len(cells), np.float32)
    _dots(_shares(cells), cells.starts, cells.rows, _array(hidden), _array(weights), out)
    return torch.from_numpy(out)


def _array(tensor: Tensor) -> Floats:
    return tensor.detach().contiguous().numpy()


def _shares(cells: Cells) -> Indices:
    """Column bounds that give each thread equal work. A column's own traffic is about 4 cells'."""
    work = cells.starts + 4 * np.arange(len(cells.starts))
    return np.searchsorted(work, np.linspace(0, work[-1], thread_count() + 1))


@threaded
def _scatter(
    shares: Indices, starts: Indices, rows: Indices, values: Floats, weights: Floats, out: Floats
) -> None:
    for share in prange(len(shares) - 1):
        hidden = out[share]  # a sum per thread, so that no two write to one row
        hidden[:] = 0
        for column in range(shares[share], shares[share + 1]):
            weight = weights[column]
            for cell in range(starts[column], starts[column + 1]):
                total, value = hidden[rows[cell]], values[cell]
                for k in range(len(weight)):
                    total[k] += value * weight[k]


@threaded
def _gather(
    shares: Indices, starts: Indices, rows: Indices, values: Floats, hidden: Floats, out: Floats
) -> None:
    for share in prange(len(shares) - 1):
        for column in range(shares[share], shares[share + 1]):
            total = out[column]
            total[:] = 0
            start, end = starts[column], starts[column + 1]
            rest = end - (end - start) % 4
            for cell in range(start, rest, 4):  # four rows for each load and store of the total
                h0, h1 = hidden[rows[cell]], hidden[rows[cell + 1]]
                h2, h3 = hidden[rows[cell + 2]], hidden[rows[cell + 3]]
                v0, v1, v2, v3 = values[cell], values[cell + 1], values[cell + 2], values[cell + 3]
                for k in range(len(total)):
                    total[k] += v0 * h0[k] + v1 * h1[k] + v2 * h2[k] + v3 * h3[k]
            for cell in range(rest, end):
                h0, v0 = hidden[rows[cell]], values[cell]
                for k in range(len(total)):
                    total[k] += v0 * h0[k]


@threaded
def _dots(
    shares: Indices, starts: Indices, rows: Indices, hidden: Floats, weights: Floats, out: Floats
) -> None:
    for share in prange(len(shares) - 1):
        for column in range(shares[share], shares[share + 1]):
            weight = weights[column]
            last = starts[column + 1] - 1
            for c0 in range(starts[column], last + 1, 4):  # four cells for each load of the weights
                c1, c2, c3 = min(c0 + 1, last), min(c0 + 2, last), min(c0 + 3, last)
                h0, h1 = hidden[rows[c0]], hidden[rows[c1]]
                h2, h3 = hidden[rows[c2]], hidden[rows[c3]]
                s0 = s1 = s2 = s3 = np.float32(0)
                for k in range(len(weight)):
                    s0 += weight[k] * h0[k]
                    s1 += weight[k] * h1[k]
                    s2 += weight[k] * h2[k]
                    s3 += weight[k] * h3[k]
                out[c0], out[c1], out[c2], out[c3] = s0, s1, s2, s3
