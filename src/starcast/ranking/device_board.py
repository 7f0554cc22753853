"""The board in PyTorch, for lists in bulk on any device. CUDA runs this."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from starcast.data.arrays import Floats, Indices
from starcast.data.ratings import Ratings
from starcast.ranking.board import HOST, Board
from starcast.ranking.links import Dense, Factored, Links, Sparse
from starcast.training.device import within_the_gpu

CELLS_AT_ONCE = 2**25


def board_for(device: torch.device) -> Board:
    return HOST if device.type == "cpu" else DeviceBoard(device)


class DeviceBoard(Board):
    """Each kind of link moves to the device when it is first used, and stays there."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._pulls: dict[int, Callable[[Ratings, Floats], Tensor]] = {}

    def users_at_once(self, n_items: int) -> int:
        return max(CELLS_AT_ONCE // n_items, 1)

    def working(self) -> AbstractContextManager[None]:
        return within_the_gpu()

    def put(self, array: Floats | Indices) -> Tensor:
        return torch.as_tensor(array, device=self.device)

    def get(self, array: Tensor) -> Floats:
        return array.cpu().numpy()

    def squares(self, rows: Tensor) -> Floats:
        return self.get(torch.linalg.vector_norm(rows, dim=1)) ** 2

    def highest(self, scores: Tensor, n: int) -> Indices:
        places = scores.topk(min(n, scores.shape[1]), sorted=False).indices
        return np.sort(places.cpu().numpy(), axis=1)

    def pull(self, links: Links, met: Ratings, weights: Floats) -> Tensor:
        if id(links) not in self._pulls:
            self._pulls[id(links)] = self._placed(links)
        return self._pulls[id(links)](met, weights)

    def _placed(self, links: Links) -> Callable[[Ratings, Floats], Tensor]:
        if isinstance(links, Dense):
            return partial(self._dense, links, self.put(links.steps).float(), self.put(links.head))
        if isinstance(links, Sparse):
            return partial(self._sparse, self.put(links.targets).long(), self.put(links.strengths))
        assert isinstance(links, Factored)
        return partial(self._factored, links, self.put(links.vectors))

    def _dense(
        self, links: Dense, steps: Tensor, head: Tensor, met: Ratings, weights: Floats
    ) -> Tensor:
        pulls, places = steps.new_zeros(met.n_users, met.n_items), links.places[met.items]
        if (inside := places >= 0).any():
            scaled = weights[inside] * links.scales[places[inside]]
            pulls[:, head] = self._sums(met[inside], places[inside], scaled, steps)
        return pulls

    def _sparse(self, targets: Tensor, strengths: Tensor, met: Ratings, weights: Floats) -> Tensor:
        met, weights = met[weights > 0], weights[weights > 0]
        sources, pulls = self.put(met.items), strengths.new_zeros(met.n_users * met.n_items)
        cells = targets.index_select(0, sources).add_(
            self.put(met.users[:, None]), alpha=met.n_items
        )
        amounts = strengths.index_select(0, sources).mul_(self.put(weights[:, None]))
        return pulls.scatter_add_(0, cells.ravel(), amounts.ravel()).view(met.n_users, met.n_items)

    def _factored(self, links: Factored, vectors: Tensor, met: Ratings, weights: Floats) -> Tensor:
        return self._sums(met, met.items, weights * links.rarity[met.items], vectors) @ vectors.T

    def _sums(self, met: Ratings, rows: Indices, weights: Floats, table: Tensor) -> Tensor:
        """For each user, the weighted sum of their entries' rows of the table."""
        starts = self.put(met.user_counts.cumsum() - met.user_counts)
        shares = self.put(weights.astype(np.float32))
        return embedding_bag(
            self.put(rows).long(), table, starts, mode="sum", per_sample_weights=shares
        )
