"""`rows.draw` in PyTorch, for any device. CUDA runs this.

Rows of about one length are padded to it and solved as one batch.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.linalg import cholesky_ex, solve_triangular

from starcast.data.arrays import Floats, Indices
from starcast.kernels.rows import Rows

FLOATS_AT_ONCE = 2**27
GROWTH = 1.4  # from one padded length to the next


def draw(
    device: torch.device,
    rows: Rows,
    fixed: Floats,
    shifts: Floats,
    weights: tuple[Floats, Floats],
    precision: Floats,
    pulls: Floats,
    noise: Floats,
) -> tuple[Floats, Floats]:
    arrays = *rows, fixed, shifts, *weights, precision, pulls, noise
    batches = _batches(np.diff(rows.starts), len(precision))
    solved = _solved(batches, *(torch.as_tensor(each, device=device) for each in arrays))
    means, draws = solved.cpu().numpy()
    return means, draws


def _batches(lengths: Indices, size: int) -> Iterator[tuple[Indices, int]]:
    """Some rows, and the length of the longest."""
    classes = (np.log1p(lengths) / np.log(GROWTH)).astype(int)
    for each in np.unique(classes):
        members = np.flatnonzero(classes == each)
        longest = int(lengths[members].max())
        step = max(FLOATS_AT_ONCE // ((longest + size) * size), 1)
        for start in range(0, len(members), step):
            yield members[start : start + step], longest


def _solved(batches: Iterator[tuple[Indices, int]], *tensors: Tensor) -> Tensor:
    """The means, and the draws."""
    starts, partners, targets, fixed, shifts, of_rows, of_partners, precision, pulls, noise = (
        tensors
    )
    solved = noise.new_empty(2, *noise.shape)
    for members, longest in batches:
        own = torch.as_tensor(members, device=noise.device)
        places = starts[own, None] + torch.arange(longest, device=noise.device)
        is_rating = places < starts[own + 1, None]
        met = partners[places := places * is_rating]
        scales = (of_rows[own, None] * of_partners[met] * is_rating).sqrt()[..., None]
        x, y = fixed[met].mul_(scales), (targets[places] - shifts[met])[..., None] * scales
        root, failed = cholesky_ex(precision + x.mT @ x)  # which does not wait for the device
        root.masked_fill_(failed[:, None, None] > 0, torch.nan)
        half = solve_triangular(root, pulls[own, :, None] + x.mT @ y, upper=False)
        both = torch.cat([half, half + noise[own, :, None]], dim=2)
        solved[:, own] = solve_triangular(root.mT, both, upper=True).movedim(2, 0)
    return solved
