"""`rows.draw` in PyTorch, for any device. CUDA runs this."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.linalg import cholesky_ex, solve_triangular

from starcast.data.arrays import Floats, Indices
from starcast.kernels.solve.rows import Rows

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
) -> tuple[Floats, Floats]:
    """Rows of about one length are padded to it and solved as one batch."""
    arrays = *rows, fixed, shifts, *weights, precision, information, noise
    batches = _batches(np.diff(rows.starts), len(precision))
    solved = _solved(batches, *(torch.as_tensor(each, device=device) for each in arrays))
    means, draws = solved.cpu().numpy()
    return means, draws


def _batches(lengths: Indices, size: int) -> Iterator[tuple[Indices, int]]:
    """Each batch's rows, and the length to pad them to."""
    buckets = (np.log1p(lengths) / np.log(BUCKET_GROWTH)).astype(int)
    for bucket in np.unique(buckets):
        rows = np.flatnonzero(buckets == bucket)
        longest = int(lengths[rows].max())
        batch_size = max(MAX_BATCH_FLOATS // ((longest + size) * size), 1)
        for start in range(0, len(rows), batch_size):
            yield rows[start : start + batch_size], longest


def _solved(batches: Iterator[tuple[Indices, int]], *tensors: Tensor) -> Tensor:
    """The means and the draws, stacked."""
    starts, columns, targets, fixed, shifts = tensors[:5]
    row_weights, column_weights, precision, information, noise = tensors[5:]
    solved = noise.new_empty(2, *noise.shape)
    for batch, longest in batches:
        rows = torch.as_tensor(batch, device=noise.device)
        entries = starts[rows, None] + torch.arange(longest, device=noise.device)
        is_rating = entries < starts[rows + 1, None]
        entries *= is_rating  # padding reads entry 0, with a weight of 0
        rated = columns[entries]
        scales = (row_weights[rows, None] * column_weights[rated] * is_rating).sqrt()[..., None]
        x = fixed[rated].mul_(scales)
        y = (targets[entries] - shifts[rated])[..., None] * scales
        lower, failed = cholesky_ex(precision + x.mT @ x)  # which does not wait for the device
        lower.masked_fill_(failed[:, None, None] > 0, torch.nan)
        forward = solve_triangular(lower, information[rows, :, None] + x.mT @ y, upper=False)
        both = torch.cat([forward, forward + noise[rows, :, None]], dim=2)
        solved[:, rows] = solve_triangular(lower.mT, both, upper=True).movedim(2, 0)
    return solved
