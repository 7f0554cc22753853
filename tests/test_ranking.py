"""The ranker, on generated histories whose right answers are planted."""

import operator
from dataclasses import replace
from functools import reduce
from operator import matmul

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import starcast
from starcast.data.arrays import to_arrays
from starcast.data.histories import Histories
from starcast.data.levels import Levels
from starcast.data.query import Query
from starcast.data.ratings import Ratings, Scale
from starcast.data.vectors import quantised
from starcast.kernels.cooccurrence import Sequences, cooccurrences
from starcast.ranking import train
from starcast.ranking.base import FittedScorer
from starcast.ranking.scorers import cooccurrence
from starcast.ranking.scorers.transitions import recency
from starcast.training.run import Run

pytestmark = pytest.mark.usefixtures("two_threads")

DAY, START, SHELF, SHELVES, HIT = 86_400, 1_600_000_000, 25, 12, 9999


def random_histories(rng, n_users=12, n_items=15):
    users, items = np.nonzero(rng.random((n_users, n_items)) < 0.4)
    values, times = rng.integers(1, 6, len(users)), rng.integers(0, 6, len(users)) * 1e4
    columns = users.astype(np.int32), items.astype(np.int32), values.astype(np.float32)
    ratings = Ratings(*columns, n_users, n_items, Scale(1, 5), times)
    return Histories.of(ratings, None, Levels.of(ratings))


@given(st.integers(0, 1000), st.integers(0, 8), st.integers(0, 15))
def test_cooccurrence_agrees_with_plain_loops(seed, reach, k):
    histories = random_histories(rng := np.random.default_rng(seed))
    of_users, of_steps, scales = (0.1 + rng.random(n) for n in (12, 2 * reach + 1, 15))
    sums, head = np.zeros((15, 15)), np.array([2, 3, 11])
    for a, b in np.argwhere(histories.users[:, None] == histories.users):
        if abs(b - a) <= reach:
            sums[histories.items[a], histories.items[b]] += (
                of_users[histories.users[a]] * of_steps[reach + b - a]
            )
    others, strengths, within = cooccurrences(
        Sequences.of(histories), of_users, of_steps, scales, k, head
    )
    np.testing.assert_allclose(within, sums[np.ix_(head, head)], rtol=1e-5)
    products = (sums - np.diag(sums.diagonal())) * scales
    np.testing.assert_allclose(np.sort(strengths), np.sort(products)[:, 15 - k :], rtol=1e-5)
    named = np.take_along_axis(products, others, 1) * (strengths > 0)
    np.testing.assert_allclose(named, strengths, rtol=1e-5)


@given(st.integers(0, 1000))
def test_a_linear_scorers_parts_and_factors_add_up_to_its_scores(seed):
    histories = random_histories(rng := np.random.default_rng(seed))
    settings = starcast.Hybrid(members="ease(max_items=11),item-knn,svd,graph,transitions")
    *scorers, transitions = (scorer.fit(histories, rng) for scorer in settings.members)
    query, item = Query.of_histories(histories, np.full(12, 1e5)), seed % 15
    for scorer in (*scorers, transitions.transitions):
        scores = scorer.score(query)
        parts = np.bincount(histories.users, scorer.contributions(query, item), 12)
        np.testing.assert_allclose(scores[:, item], parts, atol=1e-5)
        product = reduce(operator.matmul, scorer.factors(), histories.matrix().toarray())
        np.testing.assert_allclose(scores, product, atol=1e-5)
        one = Query.of_histories(histories.of_users(np.array([3])), np.array([1e5]))
        left_out = FittedScorer.contributions(scorer, one, item)
        np.testing.assert_allclose(left_out, scorer.contributions(one, item), atol=1e-5)


@given(st.integers(0, 1000))
def test_sharing_the_cooccurrence_pass_changes_no_scorer(seed):
    histories = random_histories(rng := np.random.default_rng(seed))
    settings = starcast.Hybrid(members="ease(l2=2),item-knn(neighbours=4)")
    shared = train._fit_scorers(settings, [0, 1], histories, False, rng, Run()).scorers
    alone = [quantised(scorer.fit(histories, rng)) for scorer in settings.members]
    np.testing.assert_equal(to_arrays(shared), to_arrays(alone))


def test_the_closed_form_is_each_items_ridge_regression_on_the_others():
    x = (np.random.default_rng(0).random((40, 6)) < 0.5).astype(np.float32)
    users, items = x.nonzero()
    histories = Histories(users, items, x[users, items], 40, 6)
    weights, others = starcast.EASE(l2=3).solve(histories, x.T @ x), x[:, 1:]
    expected = np.linalg.solve(others.T @ others + 3 * np.eye(5), others.T @ x[:, 0])
    np.testing.assert_allclose(weights.weights_to(0, np.arange(6)), [0, *expected], atol=0.003)


@given(st.integers(0, 1000))
def test_with_few_users_the_smaller_form_of_ease_is_the_same_model(seed):
    histories, ease = random_histories(np.random.default_rng(seed), 5, 40), starcast.EASE(l2=3)
    small = ease.fit(histories, None)
    dense = ease.solve(histories, cooccurrence(histories, head=ease.head(histories))[2])
    assert small.weights.shape[1] == 5 < dense.weights.shape[1]
    query, items = Query.of_histories(histories, np.zeros(5)), np.arange(40)
    for answer in (
        lambda fitted: fitted.score(query),
        lambda fitted: fitted.weights_to(fitted.head[0], items),
        lambda fitted: fitted.factors()[1],
    ):
        np.testing.assert_allclose(answer(small), answer(dense), atol=0.01)


@given(st.integers(0, 1000))
def test_the_order_of_a_users_ties_is_the_same_beside_any_other_users(seed):
    histories = random_histories(np.random.default_rng(seed))
    columns = histories.users, histories.items, np.ones(len(histories), np.float32)
    ratings = Ratings(*columns, 12, 15, Scale(1, 5), histories.times)
    for user in np.arange(12)[:, None]:
        alone = Histories.of(ratings.of_users(user), None, Levels.of(ratings))
        assert np.array_equal(alone.items, histories.of_users(user).items)


@given(st.integers(0, 1000))
def test_the_graph_filter_of_a_high_degree_is_a_ridge_regression(seed):
    histories = random_histories(np.random.default_rng(seed))
    fitted = starcast.GraphFilter(alpha=0, degree=7, l2=0.5).fit(histories, None)
    x = histories.matrix(np.ones(len(histories))).toarray()
    r = x / np.sqrt(np.outer(x.sum(1), x.sum(0))).clip(min=1)
    weights = np.linalg.solve(r.T @ r + 0.5 * np.eye(15), r.T @ r)
    query = Query.of_histories(histories, np.zeros(12))
    np.testing.assert_allclose(fitted.score(query), histories.matrix() @ weights, atol=2e-3)
    np.testing.assert_allclose(fitted.weights_to(3, np.arange(15)), weights[:, 3], atol=1e-3)
    np.testing.assert_allclose(reduce(matmul, fitted.factors(), np.eye(15)), weights, atol=1e-3)


def test_recency_is_shared_by_ties_and_blind_to_the_future():
    ones, times = np.ones(4, np.float32), np.array([0.0, 5, 5, 9])
    histories = Histories(np.zeros(4, np.int32), np.arange(4), ones, 1, 4, times)
    weights = recency(Query.of_histories(histories, np.array([5.0])), True, depth=1, session=np.inf)
    share = (1 - np.exp(-1)) * np.exp(-np.arange(3))
    np.testing.assert_allclose(weights, [share[2], *[share[:2].mean()] * 2, 0], rtol=1e-6)


@pytest.fixture(scope="module")
def visits():
    """Each visit browses one shelf. Shelf 0 is the usual one, and one item has just caught on."""
    rng, rows = np.random.default_rng(0), []
    chances = np.append(0.34, np.full(SHELVES - 1, 0.06))
    for user in range(700):
        shelves = rng.choice(SHELVES, 4, replace=False, p=chances)
        for shelf, day in zip(shelves, np.sort(rng.choice(1000, 4, replace=False)), strict=True):
            items = SHELF * shelf + rng.permutation(SHELF)[: rng.integers(3, 12)]
            # Every 200 days another item is all the rage.
            rage = [HIT - (999 - day) // 200] * (rng.random() < 0.6)
            for place, item in enumerate([*rage, *items]):
                rows.append((user, item, rng.integers(3, 6), START + day * DAY + 30 * place))
    return pl.DataFrame(rows, ["user", "item", "rating", "timestamp"], orient="row")


@pytest.fixture(scope="module")
def browsing(visits):
    return starcast.train(visits, "bias")


def test_a_session_goes_on_and_a_return_starts_afresh(browsing):
    end = START + 1000 * DAY
    history = [("a", 3 * SHELF + k, 5, START + k) for k in range(8)]
    history += [("a", 7 * SHELF + k, 5, end + k) for k in range(5)]

    def listed(at):
        return browsing.recommend(history=history, at=at)["item"].to_numpy()

    for at in ("last", end + 60):
        assert (listed(at) // SHELF == 7).sum() >= 8
    for at in ("now", end + 300 * DAY):
        assert (listed(at) // SHELF == 7).sum() <= 2
        assert HIT in listed(at)[:3]


def test_popularity_is_that_of_the_moment(browsing):
    assert browsing.recommend("new", 1)["item"][0] == HIT
    assert browsing.recommend("new", 1, at=START + 590 * DAY)["item"][0] == HIT - 2


def test_a_rating_without_a_time_has_just_been_given(browsing, visits):
    basket = browsing.recommend(3, history=[5 * SHELF + k for k in range(6)])["item"]
    assert (basket // SHELF == 5).sum() >= 8
    export = visits.filter(user=3).unique("item", keep="last").drop("timestamp")
    again, before = (browsing.recommend(3, history=h, at=2e9) for h in (export, None))
    assert again["item"].equals(before["item"])


@pytest.mark.parametrize("model", ["bias", "bayes effort=quick"])
@pytest.mark.filterwarnings("ignore:bias cannot use")
def test_events_alone_give_a_personal_list(visits, model):
    views = [("viewer", 4 * SHELF + k) for k in range(8)]
    trained_in = starcast.train(visits.drop("timestamp"), model, events=views)
    for asked in ({"user": "viewer"}, {"events": [("b", item) for _, item in views]}):
        listed = trained_in.recommend(**asked)["item"]
        assert (listed // SHELF == 4).sum() >= 8
        assert not set(listed) & {item for _, item in views}
    assert "viewer" in trained_in.recommend(all=True, n=1)["user"]
    assert set(trained_in.recommend("viewer", 40, seen=True)["item"]) & {i for _, i in views}


@pytest.mark.filterwarnings("ignore:bias cannot use")
@pytest.mark.parametrize("n_events", [1, 6])
@pytest.mark.parametrize("timed", ["ratings", "events"])
def test_times_may_come_with_only_some_inputs(visits, timed, n_events):
    events = [
        ("viewer", 4 * SHELF + k, *[START + k] * (timed == "events")) for k in range(n_events)
    ]
    ratings = visits if timed == "ratings" else visits.drop("timestamp")
    recommender = starcast.train(ratings, "bias", events=events).update([(1, 2, 4)])
    for at in ("now", "last"):
        listed = recommender.recommend([1, "viewer"], at=at)
        assert len(listed) == 20 and listed["score"].is_between(1e-6, 1).all()


def test_the_large_form_is_nearly_as_good(ratings):
    training, test = starcast.split(ratings)
    exact = starcast.train(training, "bias")
    large = starcast.train(training, "bias", ranker="hybrid members=ease(max_items=0),item-knn,svd")
    assert len(exact.ranker.scorers[0].head) > 200 and not large.ranker.scorers[0].head.size
    hits = [
        len(each.recommend(all=True).join(test.filter(pl.col("rating") >= 4), ["user", "item"]))
        for each in (exact, large)
    ]
    assert hits[1] > 0.9 * hits[0]


def test_a_cold_start_user_needs_no_reranker(ratings):
    recommender = starcast.train(ratings, "bias")
    reranker = recommender.ranker.reranker
    reranker = replace(reranker, weights=reranker.weights | {"bias": np.nan})
    broken = replace(recommender.ranker, reranker=reranker)
    listed = starcast.Recommender(recommender.trained, broken).recommend("new")
    likes = ratings.filter(pl.col("rating") >= 4)["item"].value_counts(sort=True)["item"]
    assert len(set(listed["item"]) & set(likes[:10])) >= 8
