"""Surprise's strongest practical models, in the form that `starcast.evaluate` takes."""

import numpy as np
import pandas as pd
import surprise

import starcast


class Surprise:
    def __init__(self, name: str, algorithm: surprise.AlgoBase) -> None:
        self.name, self.algorithm = name, algorithm

    def fit(self, ratings: starcast.Ratings) -> None:
        self.algorithm.fit(trainset(ratings))

    def score(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        pairs = zip(users.tolist(), items.tolist(), strict=True)
        return np.array([self.algorithm.predict(user, item).est for user, item in pairs])


def trainset(ratings: starcast.Ratings) -> surprise.Trainset:
    table = pd.DataFrame({"user": ratings.users, "item": ratings.items, "rating": ratings.values})
    reader = surprise.Reader(rating_scale=(ratings.scale.low, ratings.scale.high))
    return surprise.Dataset.load_from_df(table, reader).build_full_trainset()


def svd() -> Surprise:
    """The settings were tuned on MovieLens 1M, and serve every data set."""
    algorithm = surprise.SVD(n_epochs=60, lr_all=0.007, reg_all=0.06, random_state=0)
    return Surprise("Surprise SVD", algorithm)


def knn() -> Surprise:
    similarity = {"name": "pearson_baseline", "user_based": False}
    return Surprise(
        "Surprise KNNBaseline", surprise.KNNBaseline(sim_options=similarity, verbose=False)
    )
