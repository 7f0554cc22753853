import subprocess
import sys

import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import starcast
from starcast import StarcastError


@pytest.fixture(scope="module")
def recommender(ratings, films):
    return starcast.train(ratings, items=films, effort="quick")


def test_columns(recommender):
    assert recommender.predict([(1, 2)]).columns == [
        "user",
        "item",
        "prediction",
        "basis",
        "median",
        "sd",
        "low",
        "high",
    ]
    columns = ["user", "rank", "item", "score", "prediction", "basis", "title"]
    assert recommender.recommend(1).columns == columns


def test_pandas_in_pandas_out_with_its_index(recommender):
    pairs = pd.DataFrame({"movieId": [5, 6, 5], "userId": [2, 1, 2]}, index=["c", "a", "c"])
    answers = recommender.predict(pairs)
    assert answers.index.equals(pairs.index)
    assert answers.to_dict("list") == recommender.predict([(2, 5), (1, 6), (2, 5)]).to_dict(
        as_series=False
    )


def test_ids_match_as_text_and_come_back_as_they_went_in(recommender, write):
    assert recommender.predict([("1", "2")]).row(0)[2:] == recommender.predict([(1, 2)]).row(0)[2:]
    assert recommender.predict([("1.0", 2.0)]).row(0)[:4:3] == ("1.0", "model")
    assert recommender.recommend(1).schema["item"] == pl.Int64

    long = "12345678901234567890123"
    from_file = starcast.train(write(f"007,{long},1\n7,Zoë,5\n42,Zoë,4\n"), "bias")
    assert from_file.recommend(["007", "7"]).select("user", "item").rows() == [
        ("007", "Zoë"),
        ("7", long),
    ]
    assert from_file.recommend(42).select("user", "item", "basis").rows() == [(42, long, "model")]


def test_lists_come_in_the_order_asked(recommender, monkeypatch):
    history = [(900, 1, 5), (3, 2, 1)]
    together = recommender.recommend([9, 900, -1, 3, 9], n=3, history=history)
    monkeypatch.setattr("starcast.recommender.recommend.USER_CHUNK", 1)
    assert together["user"].unique(maintain_order=True).to_list() == [9, 900, -1, 3]
    apart = recommender.recommend([9, 900, -1, 3], n=3, history=history)
    assert_frame_equal(together, apart, abs_tol=1e-4)


def test_all_means_the_models_users_and_the_historys(recommender, ratings):
    lists = recommender.recommend(all=True, n=1, history=[("new", 1, 5), ("3", 2, 1)])
    assert sorted(lists["user"]) == sorted([*ratings["user"].unique().cast(str), "new"])


def test_a_history_overrides_an_earlier_rating(ratings):
    user, item, _ = ratings.row(0)
    recommender = starcast.train(ratings, starcast.Bias(user_shrinkage=2))
    low, high = (recommender.predict([(user, 99)], history={item: r}).item(0, 2) for r in (1, 5))
    assert high - low == pytest.approx(4 / (len(ratings.filter(user=user)) + 2), abs=1e-4)


def test_unknown_items_in_a_history_are_passed_over(recommender):
    with pytest.warns(starcast.StarcastWarning, match="2 of the history's 3 ratings"):
        lists = recommender.recommend(history=[("a", 1, 5), ("a", -1, 1), ("b", -1, 1)])
    assert_frame_equal(lists.filter(user="a"), recommender.recommend("a", history={1: 5}))
    assert set(lists.filter(user="b")["basis"]) == {"unknown-user"}


@pytest.mark.parametrize("model", ["bias", "autorec"])
def test_an_item_with_two_perfect_ratings_tops_no_list(ratings, model):
    fans = pl.DataFrame({"user": [1, 2], "item": 999, "rating": 5}, ratings.schema)
    recommender = starcast.train(pl.concat([ratings, fans]), model)
    for by in ("relevance", "rating"):
        assert 999 not in recommender.recommend(all=True, by=by)["item"]


def test_no_pairs_give_no_rows(recommender, write):
    assert recommender.predict(write("user,item\n")).shape == (0, 8)
    assert recommender.predict([]).shape == (0, 8)


def test_an_empty_history_is_an_unknown_user(recommender):
    assert_frame_equal(recommender.recommend(history={}), recommender.recommend("you"))


def test_ids_saved_as_floats_match_whole_ones_and_stay_as_written():
    recommender = starcast.train([("1.0", "6", 1), ("1.0", "2.0", 5), ("3", "4.0", 3)], "bias")
    assert recommender.recommend(3, by="rating")["item"].to_list() == ["2.0", "6"]
    assert set(recommender.predict([("1", "4"), ("3.0", "2")])["basis"]) == {"model"}


def test_a_stated_scale_bounds_predictions_and_histories():
    rows = [(1, 1, 4), (1, 2, 5)]
    assert len(starcast.train(rows, "bias", scale=(1, 5)).recommend(history={1: 1})) == 1
    with pytest.raises(StarcastError, match="row 1: the rating '5' is outside the scale, 0 to 4"):
        starcast.train(rows, "bias", scale=(0, 4))
    with pytest.raises(StarcastError, match="lowest rating and then the highest"):
        starcast.train(rows, "bias", scale=(5, 1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "whose list"),
        ({"user": 1, "all": True}, "whose list"),
        ({"user": []}, "one or more ids"),
        ({"user": {1: 5}}, "one or more ids"),
        ({"user": pd.DataFrame({"user": [1]})}, "one or more ids"),
        ({"history": [(1, 2), (5,)]}, "must hold rows"),
        ({"user": 1, "by": "stars"}, "no order 'stars'"),
        ({"user": 1, "at": "soon"}, "no moment"),
        ({"user": 1, "at": 2024}, "no moment"),
        ({"user": 1, "liked": 7}, "from 1 to 5"),
        ({"user": 1, "variety": 2}, "from 0 to 1"),
        ({"user": 1, "n": 0}, "1 or more"),
        ({"history": {1: 9}}, "outside the scale, 1 to 5"),
        ({"history": {9999: 5}}, "none of the history's items"),
        ({"history": {1: 5}, "user": [1, 2]}, "one user's history"),
    ],
)
def test_bad_requests_are_named(recommender, options, message):
    with pytest.raises(StarcastError, match=message):
        recommender.recommend(**options)


def test_answering_loads_neither_pytorch_nor_numba(timed, films, tmp_path):
    starcast.train(timed, items=films).save(tmp_path / "m")
    program = """
import sys, starcast
recommender = starcast.load(sys.argv[1])
recommender.recommend(user=42, history={7: 5})
recommender.recommend(history={"Starship Veldra": 5, 90: 2}, by="rating")
recommender.predict([(42, 7), (0, 8)], history=[(0, 1, 5)])
recommender.similar(1), recommender.explain(42, 1)
print(*{"torch", "numba", "numpy"} & set(sys.modules))
"""
    imported = subprocess.check_output([sys.executable, "-c", program, tmp_path / "m"], text=True)
    assert imported.split() == ["numpy"]


def test_pandas_answers_merge_with_the_callers_own_tables(ratings, films, tmp_path):
    ratings.write_csv(tmp_path / "ratings.csv")
    films.write_csv(tmp_path / "films.csv")
    recommender = starcast.train(tmp_path / "ratings.csv", "bias").as_pandas()
    own = pd.read_csv(tmp_path / "films.csv")
    for answer in (recommender.recommend(1), recommender.similar(1), recommender.item_vectors()):
        assert len(answer.merge(own, on="item")) == len(answer) > 0
    assert isinstance(recommender.update([(1, 2, 1)]).predict([(1, 2)]), pd.DataFrame)


def test_a_notebook_shows_the_model_and_no_markup_of_the_users():
    shown = starcast.train([("<b>", 1, 5), ("c", 2, 3)], "bias")._repr_html_()
    assert "<th>Model</th><td>bias</td>" in shown
    assert "&lt;b&gt;" in shown


def test_errors_name_python_arguments():
    with pytest.raises(StarcastError, match=r"wider scale=") as raised:
        starcast.train([(1, 1, 9), (2, 1, 3)], scale=(1, 5))
    assert "--" not in str(raised.value)


@pytest.mark.parametrize("number", [100, 40_000, 20_000_000, 20_240_131])
@pytest.mark.parametrize("start", [0, 1.5e9])
def test_a_timestamp_means_the_same_beside_any_other(number, start):
    rows = [(k % 7, k % 11, 1 + k % 5, start + 1000 * k) for k in range(70)]
    recommender = starcast.train(rows, "bias", ranker="none")

    def stored(*others):
        table = recommender.update([("new", 1, 5, number), *others]).trained.interactions.table()
        return table.filter(user="new")["timestamp"].item()

    if (number, start) == (20_000_000, 1.5e9):  # it is in the range of dates, and is none
        for others in ([], [("other", 1, 5, 100)]):
            with pytest.raises(StarcastError, match="is not a time"):
                stored(*others)
        return
    dates = {40_000: 1_246_838_400, 20_240_131: 1_706_659_200} if start else {}
    assert stored() == stored(("other", 1, 5, 100)) == dates.get(number, number)
