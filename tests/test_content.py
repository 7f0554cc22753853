"""Items are understood from their text, so that one with no interactions can be listed."""

import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import nnls

import starcast
from starcast import StarcastError
from starcast.data.content import ItemContent
from starcast.ranking import train
from starcast.ranking.scorers import nonnegative_regression

TOPICS, SIZE = 12, 30  # item = topic × SIZE + place, and the last two of each topic are new
ITEMS = np.arange(TOPICS * SIZE)
NEW = ITEMS[ITEMS % SIZE >= SIZE - 2].tolist()
RNG = np.random.default_rng(0)
EVENTS = pl.DataFrame(
    [
        (user, user % TOPICS * SIZE + int(place))
        for user in range(600)
        for place in RNG.choice(SIZE - 2, 8, replace=False)
    ],
    ["user", "item"],
    orient="row",
)
NOISE = [f"word{a} word{b}" for a, b in RNG.integers(0, 60, (len(ITEMS), 2))]
HAN = [chr(0x4E00 + n) for n in range(200)]
VECTORS = RNG.normal(size=(TOPICS, 16))[ITEMS // SIZE] + RNG.normal(5, 0.3, (len(ITEMS), 16))
TELLING = {
    "author": [f"Author {chr(65 + item // SIZE)}" for item in ITEMS],
    "tags": [f"t{item // SIZE}-{item % 3}|t{item // SIZE}-{item % 7}x|all" for item in ITEMS],
    "description": [f"<p>A tale of topic{x // SIZE} &amp; {NOISE[-x]}</p>" for x in ITEMS],
    "chinese": ["".join([*RNG.choice(HAN[50:], 3), *HAN[x // SIZE * 2 :][:2]]) for x in ITEMS],
    "embedding": VECTORS.round(4).tolist(),
    "json": [json.dumps(row) for row in VECTORS.tolist()],
}


def catalogue(*columns):
    return pl.DataFrame({"item": ITEMS, "title": NOISE} | {name: TELLING[name] for name in columns})


@pytest.fixture(scope="module")
def recommender():
    return starcast.train(events=EVENTS, items=catalogue("author"))


@pytest.mark.parametrize("column", TELLING)
def test_new_items_go_to_the_users_of_like_ones_whatever_column_tells(column):
    recommender = starcast.train(events=EVENTS, items=catalogue(column))
    lists = recommender.recommend(range(60), 2, only=NEW)
    assert (lists["item"] // SIZE == lists["user"] % TOPICS).mean() > 0.95


def test_a_new_item_has_similar_items_a_vector_and_a_reason(recommender, tmp_path):
    recommender.save(tmp_path / "m")
    loaded, new = starcast.load(tmp_path / "m"), NEW[2]
    assert set(loaded.similar(new)["item"] // SIZE) == {1}
    assert new in loaded.similar(SIZE, n=SIZE)["item"]
    assert set(loaded.explain(1, new)["item"] // SIZE) == {1}
    own, like, unlike = loaded.item_vectors([new, SIZE, 0])["vector"].to_numpy()
    assert own @ like > 5 * abs(own @ unlike)
    assert loaded.recommend(1, 30, variety=0.5).equals(recommender.recommend(1, 30, variety=0.5))


def test_a_history_of_new_items_is_personal(recommender):
    assert set(recommender.recommend(history=NEW[2:4])["item"] // SIZE) == {1}
    assert set(recommender.explain(item=SIZE, history=NEW[2:4])["item"]) <= set(NEW[2:4])


def test_new_items_get_a_fair_share_and_unwanted_stock_no_more(recommender):
    assert 0.02 < recommender.recommend(all=True, n=20)["item"].is_in(NEW).mean() < 0.15
    stock = pl.concat(catalogue("author").with_columns(pl.col("item") + 1000 * n) for n in range(4))
    lists = starcast.train(events=EVENTS, items=stock).recommend(all=True)
    assert (lists["item"].is_in(NEW) | (lists["item"] >= 1000)).mean() < 0.02


def test_an_item_gives_way_smoothly_to_its_own_events(recommender):
    scores, model = [], recommender
    for user in range(0, 6 * TOPICS, TOPICS):
        scores.append(model.recommend(588, only=NEW[:1])["score"].item())
        assert (model.similar(NEW[0])["item"] < SIZE).mean() > 0.5
        model = model.update(events=[(user or 1, NEW[0])])  # the first is of another taste
    assert abs(np.diff(np.log(scores))).max() < np.log(3)


def test_new_items_beside_ratings_are_predicted_and_folded_in(ratings, films):
    is_new = pl.col("item") % 10 == 0
    model = starcast.train(ratings.filter(~is_new), "bias", items=films.drop("genre"))
    for by in ("relevance", "rating"):
        lists = model.recommend(1, history={10: 5, 11: 1}, only=[10, 20, 30], by=by)
        assert set(lists["item"]) == {20, 30} and set(lists["basis"]) == {"unknown-item"}


@pytest.mark.parametrize("ranker", ["ease", "popular", "hybrid members=svd"])
def test_without_content_new_items_come_last(ranker):
    model = starcast.train(events=EVENTS, items=catalogue(), ranker=ranker)
    assert not model.recommend(1, 100)["item"].is_in(NEW).any()
    assert model.explain(1, NEW[0]).is_empty() and len(model.recommend(history=NEW[:1])) == 10
    with pytest.raises(StarcastError, match="nothing is like it yet"):
        model.similar(NEW[0])


def test_the_scorer_alone_needs_items():
    with pytest.raises(StarcastError, match="titles or attributes"):
        starcast.train(events=EVENTS, ranker="content")


def test_contributions_add_up_to_each_score(recommender):
    query = recommender.trained.query(pl.Series([1]), None, 0)
    for scorer in recommender.ranker.content.features():
        for item in (SIZE, len(ITEMS) - 1, *np.argsort(-scorer.score(query)[0])[:3]):
            whole = scorer.score(query)[0, item]
            assert scorer.contributions(query, item).sum() == pytest.approx(whole, rel=1e-4)


@pytest.mark.parametrize("no", ["false", "0", "No", "out of stock", "0.0"])
def test_an_unavailable_item_is_in_no_list(recommender, no):
    first, like = recommender.recommend(1)["item"][0], recommender.similar(0)["item"][0]
    stock = pl.DataFrame({"item": [first, like, 5], "Available": [no, no, "3"]})
    model = recommender.update(items=stock)
    assert not {first, like} & {*model.recommend(1, 400)["item"], *model.similar(0, 400)["item"]}
    assert model.recommend(1, only=[first]).is_empty() and len(model.similar(first)) == 10
    assert 5 in model.recommend(1, 400)["item"]


def test_a_new_title_item_or_stock_flag_trains_nothing(recommender, ratings, films, monkeypatch):
    with_ratings = starcast.train(ratings, "bayes effort=quick", items=films[1:])
    monkeypatch.setattr(train, "fit", None)
    changes = pl.DataFrame({"item": [1, 2], "title": [None, "Renamed"], "available": [False, True]})
    updated = with_ratings.update(items=changes)
    assert updated.trained.predictor is with_ratings.trained.predictor
    assert updated.recommend("x", only=[1, 2])["title"].to_list() == ["Renamed"]
    added = recommender.update(items=pl.DataFrame({"item": [-1], "author": ["Author C"]}))
    assert set(added.similar(-1)["item"] // SIZE) == {2}
    assert added.recommend(1, 5).equals(recommender.recommend(1, 5))


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ({"available": ["yes", "maybe"]}, "'maybe' is neither true nor false"),
        ({"vector": [[-0.5] * 8, [0.5] * 9]}, "not as long as the first"),
    ],
)
def test_unclear_cells_are_refused(column, message):
    with pytest.raises(StarcastError, match=message):
        starcast.train(events=EVENTS, items=pl.DataFrame({"item": [0, 1]} | column))


@given(st.integers(0, 1000), st.integers(1, 8))
def test_the_nonnegative_regression_is_scipys(seed, width):
    rng = np.random.default_rng(seed)
    x, y = rng.random((60, width)), rng.normal(0.5, 1, 60)
    found = nonnegative_regression(x.T @ x, x.T @ y, ridge=0)
    np.testing.assert_allclose(found, nnls(x, y)[0], atol=1e-4)


@given(st.lists(st.tuples(*[st.none() | st.text(max_size=30)] * 2), min_size=1, max_size=4))
def test_an_items_terms_do_not_depend_on_the_others(rows):
    table = pl.DataFrame(rows, {":title": pl.String, "text": pl.String}, orient="row")
    together, alone = ItemContent.of(table), ItemContent.of(table[:1])
    assert together.terms[together.items == 0].tolist() == alone.terms.tolist()
