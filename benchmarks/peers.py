"""The peers' strongest practical models, in the form that `starcast.evaluate` takes."""

import cmfrec
import lenskit.als
import lenskit.data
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


class LensKit:
    name = "LensKit biased ALS"

    def __init__(self, penalty: float = 0.07) -> None:
        self.scorer = lenskit.als.BiasedMFScorer(epochs=15, regularization=penalty)

    def fit(self, ratings: starcast.Ratings) -> None:
        self.scorer.train(lenskit.data.from_interactions_df(table(ratings)))

    def score(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        scores = np.empty(len(users))
        for user, places in pd.Series(users).groupby(users).indices.items():
            scores[places] = self.scorer(int(user), lenskit.data.ItemList(items[places])).scores()
        return scores


class Cmfrec:
    name = "cmfrec"

    def __init__(self, penalty: float = 20) -> None:
        self.model = cmfrec.CMF(k=50, lambda_=penalty, add_implicit_features=True, verbose=False)

    def fit(self, ratings: starcast.Ratings) -> None:
        self.model.fit(table(ratings).set_axis(["UserId", "ItemId", "Rating"], axis=1))

    def score(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self.model.predict(users, items)


def table(ratings: starcast.Ratings) -> pd.DataFrame:
    return pd.DataFrame({"user": ratings.users, "item": ratings.items, "rating": ratings.values})


def trainset(ratings: starcast.Ratings) -> surprise.Trainset:
    reader = surprise.Reader(rating_scale=(ratings.scale.low, ratings.scale.high))
    return surprise.Interactions.load_from_df(table(ratings), reader).build_full_trainset()


class Tuned:
    """The best of some candidates on a validation part of the training ratings, then refitted."""

    def __init__(self, candidates: list) -> None:
        self.name, self.candidates = candidates[0].name, candidates

    def fit(self, ratings: starcast.Ratings) -> None:
        errors = starcast.evaluate(table(ratings), self.candidates, lists=False)["rmse"]
        self.best = self.candidates[errors.argmin()]
        self.best.fit(ratings)

    def score(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self.best.score(users, items)


def svd(penalty: float = 0.06) -> Surprise:
    """By default, at its best on MovieLens 1M."""
    algorithm = surprise.SVD(n_epochs=60, lr_all=0.007, reg_all=penalty, random_state=0)
    return Surprise("Surprise SVD", algorithm)


def tuned_svd() -> Tuned:
    return Tuned([svd(penalty) for penalty in (0.04, 0.06, 0.1, 0.2, 0.4)])


def svd_plus_plus() -> Surprise:
    """With the cache that makes it faster."""
    return Surprise("Surprise SVD++", surprise.SVDpp(cache_ratings=True, random_state=0))


def knn() -> Surprise:
    similarity = {"name": "pearson_baseline", "user_based": False}
    return Surprise(
        "Surprise KNNBaseline", surprise.KNNBaseline(sim_options=similarity, verbose=False)
    )
