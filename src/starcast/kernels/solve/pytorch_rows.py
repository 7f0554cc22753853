"""`rows.draw` and `rows.statistics` in PyTorch, for any device. CUDA runs these."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.linalg import cholesky_ex, solve_triangular

from starcast.data.arrays import Floats, Indices
from starcast.kernels.solve.rows import NO_STATISTICS, Rows

MAX_BATCH_FLOATS = 2**27
BUCKET_GROWTH = 1.4  # from one padded length to the next


def draw(
    device: torch.device,
    rows: Rows,
    fixed: Floats,
    shifts: Floats,
    weights: tuple[Floats, Floats],
    precision: Floats,
    information: Floats,
    noise: Floats,
    summed: Floats = NO_STATISTICS,
) -> tuple[Floats, Floats]:
    """Rows of about one length are padded to it and solved as one batch."""
    row_weights, column_weights = weights
    of_rows = row_weights, precision, information, noise, summed
    solved = _solved(
        _grams(device, rows, fixed, shifts, column_weights),
        *(torch.as_tensor(each, device=device) for each in of_rows),
    )
    means, draws = solved.cpu().numpy()
    return means, draws


def statistics(
    device: torch.device, rows: Rows, fixed: Floats, shifts: Floats, column_weights: Floats
) -> Floats:
    upper = _upper_triangle(fixed.shape[1], device)
    packed = torch.empty(len(rows.starts) - 1, upper.shape[1], dtype=torch.float32, device=device)
    for batch, grams in _grams(device, rows, fixed, shifts, column_weights):
        packed[batch] = grams[:, *upper]
    return packed.cpu().numpy()


def _upper_triangle(size: int, device: torch.device) -> Tensor:
    return torch.triu_indices(size, size + 1, device=device)


def _batches(lengths: Indices, size: int) -> Iterator[tuple[Indices, int]]:
    """Each batch's rows, and the length to pad them to."""
    buckets = (np.log1p(lengths) / np.log(BUCKET_GROWTH)).astype(int)
    for bucket in np.unique(buckets):
        rows = np.flatnonzero(buckets == bucket)
        longest = int(lengths[rows].max())
        batch_size = max(MAX_BATCH_FLOATS // ((longest + size) * size), 1)
        for start in range(0, len(rows), batch_size):
            yield rows[start : start + batch_size], longest


def _grams(device: torch.device, rows: Rows, *arrays: Floats) -> Iterator[tuple[Tensor, Tensor]]:
    """Each batch's rows, and their Gram matrices with the right-hand side as a last column."""
    starts, columns, targets, fixed, shifts, weights = (
        torch.as_tensor(each, device=device) for each in (*rows, *arrays)
    )
    for numbers, longest in _batches(np.diff(rows.starts), fixed.shape[1]):
        batch = torch.as_tensor(numbers, device=device)
        entries = starts[batch, None] + torch.arange(longest, device=device)
        is_rating = entries < starts[batch + 1, None]
        entries *= is_rating  # padding reads entry 0, with a weight of 0
        rated = columns[entries]
        scales = (weights[rated] * is_rating).sqrt()[..., None]
        x = fixed[rated].mul_(scales)
        y = (targets[entries] - shifts[rated])[..., None] * scales
        yield batch, torch.cat([x.mT @ x, x.mT @ y], dim=2)


def _solved(batches: Iterator[tuple[Tensor, Tensor]], *tensors: Tensor) -> Tensor:
    """The means and the draws, stacked."""
    row_weights, precision, information, noise, summed = tensors
    solved = noise.new_empty(2, *noise.shape)
    upper = _upper_triangle(len(precision), noise.device)
    for rows, grams in batches:
        if len(summed):
            grams[:, *upper] += summed[rows]
        grams *= row_weights[rows, None, None]
        # It reads the lower triangle alone, and does not wait for the device.
        lower, failed = cholesky_ex(precision + grams[..., :-1].mT)
        lower.masked_fill_(failed[:, None, None] > 0, torch.nan)
        forward = solve_triangular(lower, information[rows, :, None] + grams[..., -1:], upper=False)
        both = torch.cat([forward, forward + noise[rows, :, None]], dim=2)
        solved[:, rows] = solve_triangular(lower.mT, both, upper=True).movedim(2, 0)
    return solved
