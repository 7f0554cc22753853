"""The worth and the speed of lists, beside EASE, implicit's ALS and Surprise."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import implicit
import numpy as np
import peers
import polars as pl
import scipy.linalg
import scipy.sparse
from threadpoolctl import threadpool_limits

import starcast
from starcast.io.readers import read_ratings
from starcast.metrics import list_metrics
from starcast.recommender.fitting import fit_ranker
from starcast.training.run import Run

LIKED = 4
FOR_LARGE_CATALOGUES = starcast.Hybrid(members="ease(max_items=0),item-knn,svd,transitions")
Predictor = Callable[[starcast.Ratings], np.ndarray]  # gives users × items


def lists(files: list[Path]) -> list[dict[str, str]]:
    small = next(file for file in files if "latest-small" in str(file))
    cases = {
        "ml-1m, `latest`": (files[0], "latest"),
        "ml-1m, `after`": (files[0], "after"),
        "ml-1m, random": (files[0], None),
        "ml-latest-small, random": (small, None),
    }
    rows: dict[str, dict[str, str]] = {}
    for case, (file, split) in cases.items():
        training, test = starcast.split(file, split=split)
        training = training if split else training.drop("timestamp")
        test = test.filter(pl.col("user").is_in(training["user"].implode()))
        ours = starcast.train(training)
        large = fit_ranker(FOR_LARGE_CATALOGUES, ours.trained, Run())
        asked = {"all": True, "at": "last" if split == "latest" else "now"}
        found = {
            "`--by relevance`": ours.recommend(**asked),
            "the same, in the form for large catalogues": starcast.Recommender(
                ours.trained, large
            ).recommend(**asked),
            "`--by rating`": ours.recommend(**asked, by="rating"),
            "EASE, tuned": _tuned(
                training,
                split,
                [partial(_ease, p, x) for p in (250, 1000, 3000) for x in (True, False)],
            ),
            "implicit ALS, tuned": _tuned(
                training, split, [partial(_als, p, a) for p in (10, 30, 100) for a in (1, 3)]
            ),
            "most liked": _top(training, _most_liked),
        }
        for name, table in found.items():
            rows.setdefault(name, {"": name})[case] = f"{ndcg(table, test):.4f}"
    return list(rows.values())


def viewers(files: list[Path]) -> list[dict[str, str]]:
    training, test = starcast.split(files[0])
    training = training.drop("timestamp")
    chosen = pl.col("user").is_in(
        training["user"].unique().sort().sample(fraction=0.1, seed=0).implode()
    )
    rest, events = training.filter(~chosen), training.filter(chosen).drop("rating")
    found = {
        "events in training": starcast.train(rest, events=events).recommend(
            events["user"].unique()
        ),
        "events with the query": starcast.train(rest).recommend(events=events),
        "most liked": _top(training, _most_liked),
    }
    return [{name: f"{ndcg(table, test.filter(chosen)):.4f}" for name, table in found.items()}]


def reasons(files: list[Path]) -> list[dict[str, str]]:
    """How often removing the three ratings named lowers a score more than three others do."""
    training, rng = starcast.split(files[0])[0], np.random.default_rng(0)
    recommender, row = starcast.train(training), {}
    for at in ("now", "last"):
        faithful = []
        for user in rng.choice(training["user"].unique().sort(), 300, replace=False):
            own = training.filter(user=user).drop("user")
            item = recommender.recommend(history=own, at=at)["item"][int(rng.integers(10))]
            named = recommender.explain(history=own, item=item, at=at)["item"].to_list()
            others = rng.choice(np.setdiff1d(own["item"], named), len(named), replace=False)
            without = (own.filter(~pl.col("item").is_in(gone)) for gone in (named, others.tolist()))
            first, second = (recommender.recommend(history=h, only=[item], at=at) for h in without)
            faithful.append(first["score"][0] < second["score"][0])
        row[f"`--at {at}`"] = f"{np.mean(faithful):.1%}"
    return [row]


def list_speed(files: list[Path]) -> list[dict[str, str]]:
    training = starcast.split(files[0])[0]
    recommender, ratings = starcast.train(training), read_ratings(training).ratings
    svd, trainset = peers.svd().algorithm, peers.trainset(ratings)
    history = dict.fromkeys(training["item"].unique().sort()[:5], 5)

    def surprise_lists() -> None:
        """Without its anti-test set, which is slower and takes several GB."""
        for user in trainset.all_users():
            unrated = set(trainset.all_items()) - {item for item, _ in trainset.ur[user]}
            raw = trainset.to_raw_uid(user)
            sorted(svd.predict(raw, trainset.to_raw_iid(item)).est for item in unrated)[-10:]

    def median(ask: Callable[[str], object]) -> str:
        users = training["user"].unique().sort().sample(300, seed=0)
        return f"{1000 * statistics.median(_seconds(partial(ask, user)) for user in users):.1f} ms"

    fit_hybrid = partial(fit_ranker, starcast.Hybrid(), recommender.trained, Run())
    times = {
        "Fitting the ranker": f"{_seconds(fit_hybrid):.1f} s",
        "Fitting Surprise's SVD": f"{_seconds(lambda: svd.fit(trainset)):.1f} s",
        "Every user's list": f"{_seconds(lambda: recommender.recommend(all=True)):.1f} s",
        "Every user's list, by Surprise's SVD": f"{_seconds(surprise_lists):.0f} s",
        "One user's list, the median": median(recommender.recommend),
        "One list from a history of five": median(lambda _: recommender.recommend(history=history)),
    }
    return [{"": name, "time": taken} for name, taken in times.items()]


def ndcg(listed: pl.DataFrame, test: pl.DataFrame) -> float:
    liked = test.filter(pl.col("rating") >= LIKED).with_columns(n=pl.col("user").rank("dense") - 1)
    hits = listed.join(liked, ["user", "item"])
    metrics = list_metrics(
        hits["n"].to_numpy(), hits["rank"].to_numpy(), np.bincount(liked["n"]), 10
    )
    return metrics["ndcg"].mean()


def _seconds(job: Callable[[], object]) -> float:
    started = time.perf_counter()
    job()
    return time.perf_counter() - started


def _tuned(training: pl.DataFrame, split: str | None, scorers: list[Predictor]) -> pl.DataFrame:
    """The best on the same kind of split of the training ratings, refitted."""
    inner, validation = starcast.split(training, split=split)
    return _top(training, max(scorers, key=lambda each: ndcg(_top(inner, each), validation)))


def _top(training: pl.DataFrame, scorer: Predictor) -> pl.DataFrame:
    dataset = read_ratings(training)
    scores = scorer(dataset.ratings)
    scores[dataset.ratings.users, dataset.ratings.items] = -np.inf
    items = (-scores).argsort(axis=1)[:, :10]
    users, places = np.indices(items.shape).reshape(2, -1)
    ids = {
        "user": dataset.users.text.gather(users),
        "item": dataset.items.text.gather(items.ravel()),
    }
    return pl.DataFrame(ids | {"rank": places + 1})


def _matrix(ratings: starcast.Ratings, only_liked: bool) -> scipy.sparse.csr_matrix:
    kept = ratings[ratings.values >= LIKED] if only_liked else ratings
    cells = np.ones_like(kept.values), (kept.users, kept.items)
    return scipy.sparse.csr_matrix(cells, (kept.n_users, kept.n_items))


def _most_liked(ratings: starcast.Ratings) -> np.ndarray:
    return _matrix(ratings, True).sum(0).A.repeat(ratings.n_users, axis=0)


def _ease(penalty: float, only_liked: bool, ratings: starcast.Ratings) -> np.ndarray:
    matrix = _matrix(ratings, only_liked).toarray()
    inverse = scipy.linalg.inv(
        matrix.T @ matrix + penalty * np.eye(ratings.n_items, dtype=np.float32)
    )
    return matrix - matrix @ (inverse / inverse.diagonal())


def _als(penalty: float, alpha: float, ratings: starcast.Ratings) -> np.ndarray:
    with threadpool_limits(1, "blas"):
        model = implicit.als.AlternatingLeastSquares(64, penalty, alpha, random_state=0)
        model.fit(_matrix(ratings, True), show_progress=False)
    return model.user_factors @ model.item_factors.T
