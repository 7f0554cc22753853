"""SMURFF and myFM, in the form that `starcast.evaluate` takes."""

import pickle
import subprocess
from functools import cache
from pathlib import Path

import myfm
import numpy as np
import scipy.sparse
import torch
from processes import SMURFF_PYTHON

import starcast

DAY = 86_400


def who_rated_what(ratings: starcast.Ratings) -> list[scipy.sparse.csr_matrix]:
    """For the users and for the items, with rows of length 1."""
    shape = ratings.n_users, ratings.n_items
    rated = scipy.sparse.csr_matrix((np.ones(len(ratings)), (ratings.users, ratings.items)), shape)
    return [(scipy.sparse.diags(m.getnnz(1) ** -0.5) @ m).tocsr() for m in (rated, rated.T.tocsr())]


class Smurff:
    """It predicts as it samples, so `score` does the work. That spares it saving its samples."""

    def __init__(self, rank: int, burn_in: int, samples: int, features: bool = False) -> None:
        self.rank, self.burn_in, self.samples, self.features = rank, burn_in, samples, features

    def fit(self, ratings: starcast.Ratings) -> None:
        self.ratings = ratings

    def score(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        self.start(self.ratings, (users, items))
        return self.ratings.values.mean() + _call("predict", users, items)

    def start(self, ratings: starcast.Ratings, pairs: tuple | None = None) -> None:
        centred = ratings.values.astype(float) - ratings.values.mean()
        features = list(map(_features, who_rated_what(ratings))) if self.features else []
        settings, shape = (
            (self.rank, self.burn_in, self.samples),
            (ratings.n_users, ratings.n_items),
        )
        _call("start", *settings, shape, (ratings.users, ratings.items, centred), pairs, features)

    def sweep(self) -> None:
        _call("sweep")


@cache
def _worker() -> subprocess.Popen:
    script = Path(__file__).with_name("smurff_worker.py")
    return subprocess.Popen([SMURFF_PYTHON, script], stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def _call(*name_and_arguments: object) -> np.ndarray:
    pickle.dump(name_and_arguments, _worker().stdin)
    _worker().stdin.flush()
    return pickle.load(_worker().stdout)


def _features(rated: scipy.sparse.csr_matrix) -> np.ndarray:
    """The top 256 singular vectors, and the log count."""
    coo = rated.tocoo()
    matrix = torch.sparse_coo_tensor(
        np.array([coo.row, coo.col]), coo.data, coo.shape, dtype=torch.float32
    )
    left, sizes, _ = torch.svd_lowrank(matrix.coalesce(), min(256, *coo.shape))
    counts = np.log(rated.getnnz(1))
    features = np.column_stack([(left * sizes).double().numpy(), counts / counts.std() / 4])
    return features - features.mean(0)


class MyFM:
    """With who rated what on both sides, and the day. Ordered probit, but on very sparse data."""

    name = "myFM"

    def fit(self, ratings: starcast.Ratings) -> None:
        self.blocks = [
            scipy.sparse.hstack([scipy.sparse.eye(rated.shape[0]), rated], "csr")
            for rated in who_rated_what(ratings)
        ]
        self.days = np.zeros(1) if ratings.times is None else np.unique(ratings.times // DAY)
        self.levels, classes = np.unique(ratings.values, return_inverse=True)
        self.ordered = ratings.support > 20
        rank, sweeps = (
            (32, 300) if ratings.support > 100 else (10, 512 if ratings.support > 50 else 200)
        )
        self.model = (myfm.MyFMOrderedProbit if self.ordered else myfm.MyFMRegressor)(
            rank, random_seed=0
        )
        days, blocks = self._inputs(ratings.users, ratings.items, ratings.times)
        sizes = [ratings.n_users, ratings.n_items]
        self.model.fit(
            days,
            classes if self.ordered else ratings.values.astype(float),
            blocks,
            n_iter=sweeps,
            n_kept_samples=sweeps - 5,
            group_shapes=[len(self.days), *sizes, *sizes[::-1]],
        )

    def score(self, users: np.ndarray, items: np.ndarray, times: np.ndarray | None) -> np.ndarray:
        inputs = self._inputs(users, items, times)
        return (
            self.model.predict_proba(*inputs) @ self.levels
            if self.ordered
            else self.model.predict(*inputs)
        )

    def _inputs(self, users: np.ndarray, items: np.ndarray, times: np.ndarray | None) -> tuple:
        days = np.zeros(len(users)) if times is None else times // DAY
        cells = np.arange(len(days)), self.days.searchsorted(days).clip(max=len(self.days) - 1)
        one_hot = scipy.sparse.csr_matrix(
            (np.isin(days, self.days) * 1.0, cells), (len(days), len(self.days))
        )
        return one_hot, [
            myfm.RelationBlock(i, b) for i, b in zip((users, items), self.blocks, strict=True)
        ]
