"""The peers' strongest practical models, in the form that `starcast.evaluate` takes."""

import functools
from collections.abc import Callable
from typing import Any

import cmfrec
import lenskit.als
import lenskit.data
import numpy as np
import pandas as pd
import surprise

import starcast

MIN_GAIN = 0.0002  # of the validation RMSE: less ends a walk


class Surprise:
    def __init__(self, name: str, algorithm: surprise.AlgoBase) -> None:
        self.name, self.algorithm = name, algorithm

    def fit(self, ratings: starcast.Ratings) -> None:
        self.algorithm.fit(trainset(ratings))

    def score(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        pairs = zip(users.tolist(), items.tolist(), strict=True)
        return np.array([self.algorithm.predict(user, item).est for user, item in pairs])


class LensKit:
    name = "LensKit biased ALS"

    def __init__(self, penalty: float = 0.07, bias_penalty: float = 5, rank: int = 50) -> None:
        self.scorer = lenskit.als.BiasedMFScorer(
            embedding_size=rank, epochs=15, regularization=penalty, damping=bias_penalty
        )

    def fit(self, ratings: starcast.Ratings) -> None:
        self.scorer.train(lenskit.data.from_interactions_df(table(ratings)))

    def score(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        scores = np.empty(len(users))
        for user, places in pd.Series(users).groupby(users).indices.items():
            scores[places] = self.scorer(int(user), lenskit.data.ItemList(items[places])).scores()
        return scores


class Cmfrec:
    name = "cmfrec"

    def __init__(self, penalty: float = 20, bias_penalty: float = 20, rank: int = 50) -> None:
        penalties = np.array([bias_penalty] * 2 + [penalty] * 4, float)
        self.model = cmfrec.CMF(rank, lambda_=penalties, add_implicit_features=True, verbose=False)

    def fit(self, ratings: starcast.Ratings) -> None:
        self.model.fit(table(ratings).set_axis(["UserId", "ItemId", "Rating"], axis=1))

    def score(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self.model.predict(users, items)


def table(ratings: starcast.Ratings) -> pd.DataFrame:
    return pd.DataFrame({"user": ratings.users, "item": ratings.items, "rating": ratings.values})


def trainset(ratings: starcast.Ratings) -> surprise.Trainset:
    reader = surprise.Reader(rating_scale=(ratings.scale.low, ratings.scale.high))
    return surprise.Dataset.load_from_df(table(ratings), reader).build_full_trainset()


class Tuned:
    """A peer whose settings are chosen on a validation part of the training ratings.

    Each setting in turn walks from its start by factors of 2, while the error falls.
    """

    def __init__(self, peer: Callable[..., Any], **start: float) -> None:
        self.peer, self.start, self.name = peer, start, peer().name

    def fit(self, ratings: starcast.Ratings) -> None:
        @functools.cache
        def error(**settings: float) -> float:
            peer = self.peer(**settings)
            return starcast.evaluate(table(ratings), [peer], lists=False)["rmse"][0]

        best = self.start
        for key in best:
            for step in (2, 0.5):
                while True:
                    moved = best | {key: type(best[key])(best[key] * step)}
                    if not moved[key] or error(**moved) > error(**best) - MIN_GAIN:
                        break
                    best = moved
        self.settings, self.best = best, self.peer(**best)
        self.best.fit(ratings)

    def score(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self.best.score(users, items)


def svd(penalty: float = 0.06, bias_penalty: float = 0.06, epochs: int = 60) -> Surprise:
    """By default, at its best on MovieLens 1M."""
    biases = {"reg_bu": bias_penalty, "reg_bi": bias_penalty}
    algorithm = surprise.SVD(
        n_epochs=epochs, lr_all=0.007, reg_all=penalty, **biases, random_state=0
    )
    return Surprise("Surprise SVD", algorithm)


def svd_plus_plus() -> Surprise:
    """With the cache that makes it faster."""
    return Surprise("Surprise SVD++", surprise.SVDpp(cache_ratings=True, random_state=0))


def knn() -> Surprise:
    similarity = {"name": "pearson_baseline", "user_based": False}
    return Surprise(
        "Surprise KNNBaseline", surprise.KNNBaseline(sim_options=similarity, verbose=False)
    )
