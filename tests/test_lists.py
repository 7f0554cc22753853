"""Lists, filters, titles, similar items and explanations, as a caller sees them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import starcast
from starcast import StarcastError
from starcast.data.titles import Titles

TITLES = [
    "Matrix, The (1999)",
    "Hamlet (1948)",
    "Hamlet (1996)",
    "Amélie (Fabuleux destin d'Amélie Poulain, Le) (2001)",
    "Bug's Life, A (1998)",
    "2001: A Space Odyssey (1968)",
    "Godfather: Part II, The (1974)",
    "Blade Runner 2049 (2017)",
    None,
]


@pytest.fixture(scope="module")
def catalogue(films):
    titles = films["title"].scatter([0, 1, 2], ["Hamlet (1948)", "Hamlet (1996)", "Matrix, The"])
    return films.with_columns(
        title=titles,
        genre=pl.col("genre")
        + pl.when(pl.col("item") % 3 == 0).then(pl.lit("|Cult")).fill_null(""),
        year=1800 + pl.col("item"),
    )


@pytest.fixture(scope="module")
def recommender(ratings, catalogue):
    return starcast.train(ratings, "bayes effort=quick", items=catalogue)


@pytest.fixture(scope="module")
def genre(films):
    return lambda items: [dict(films.select("item", "genre").rows())[int(item)] for item in items]


def test_a_score_is_the_chance_of_a_pick_times_that_of_liking(recommender):
    picks = []
    for liked, levels in ((None, "^p_[45]$"), (3, "^p_[345]$"), (1, "^p_.$")):
        listed = recommender.recommend(7, 500, liked=liked)
        assert listed["score"].is_sorted(descending=True)
        listed = listed.sort("item")
        predicted = recommender.predict(listed.select("user", "item"), probabilities=True)
        np.testing.assert_allclose(listed["prediction"], predicted["prediction"], atol=1e-4)
        picks.append(listed["score"] / predicted.select(levels).sum_horizontal())
    np.testing.assert_allclose(picks[1:], [picks[0]] * 2, rtol=1e-3)
    assert 0.5 < picks[0].sum() < 2


def test_dislikes_lead_away(recommender, genre):
    listed = recommender.recommend(history=dict.fromkeys(range(41, 47), 1) | {90: 5})
    assert "Horror" not in genre(listed["item"])


@pytest.mark.parametrize("by", ["relevance", "rating"])
@pytest.mark.parametrize(
    ("filters", "passes"),
    [
        ({"where": "genre=western"}, lambda i: 160 < i <= 200),
        ({"where": ["Genre = Space|Crime", "genre=Cult"]}, lambda i: not (40 < i <= 200 or i % 3)),
        ({"where": {"genre": ["Space", "Horror"]}}, lambda i: i <= 80),
        ({"where": ["genre!=Cult", "year>=2000"]}, lambda i: i % 3 and i >= 200),
        (
            {"only": range(100, 130), "exclude": [110, 111]},
            lambda i: i // 2 != 55 and 100 <= i < 130,
        ),
        ({"only": [5, "6", 77777]}, lambda i: i in (5, 6)),
        ({"only": []}, lambda i: False),
    ],
)
def test_filters_come_before_the_cut(recommender, by, filters, passes):
    everything = recommender.recommend(9, 500, by=by)
    expected = everything.filter(pl.col("item").map_elements(lambda i: bool(passes(i)), pl.Boolean))
    listed = recommender.recommend(9, by=by, **filters)
    assert_frame_equal(listed.drop("rank"), expected.drop("rank")[:10], abs_tol=1e-4)
    like = recommender.similar(150, **filters)["item"]
    assert len(like) == min(sum(map(bool, map(passes, range(1, 241)))), 10)
    assert all(map(passes, like))


@pytest.mark.parametrize(
    "text",
    [
        "3\n2\n",
        "item\n3\n2",
        "id,stock\n3,9\n2,1\n",
        "The Matrix\nhamlet 1996\n",
        "3,2",
        "3 2\n",
        "Matrix, The\n2\n77777",
    ],
)
def test_a_filter_may_be_a_file(recommender, write, text):
    assert sorted(recommender.recommend("new", only=write(text))["item"]) == [2, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "genres=Space"}, "Did you mean 'genre'"),
        ({"where": "Space"}, "no condition"),
        ({"exclude": range(900, 910)}, "none of the items in exclude"),
        ({"history": {"Hamlet": 5}}, r"could be Hamlet \(1948\) \[id 1\]; Hamlet \(1996\)"),
        ({"history": {"Matirx": 5}}, "nearest: Matrix, The"),
        ({"history": [(7, 3), (8, 90)]}, "item,rating or user,item"),
    ],
)
def test_a_bad_filter_or_title_is_named(recommender, options, message):
    with pytest.raises(StarcastError, match=message):
        recommender.recommend(1, **options)


@pytest.mark.parametrize(
    ("typed", "items"),
    [
        ("the matrix", [0]),
        ("Matrix (1999)", [0]),
        ("Matrix (2003)", []),
        ("HAMLET", [1, 2]),
        ("Hamlet 1996", [2]),
        ("Amelie", [3]),
        ("Le Fabuleux Destin d'Amelie Poulain", [3]),
        ("A Bug\u2019s Life", [4]),
        ("2001 a space odyssey", [5]),
        ("The Godfather Part II", [6]),
        ("Blade Runner 2049", [7]),
        ("", []),
    ],
)
def test_titles_match_as_people_type_them(typed, items):
    assert Titles(TITLES).matches(typed) == items


@pytest.mark.parametrize(
    "text",
    [
        "title,stars\nThe Matrix,5\nHamlet (1996),2\n",
        "the matrix;5\nHamlet 1996;2\n",
        '"Matrix, The",5\nHamlet (1996),2',
        "movie\trating\nMatrix\t5\nhamlet (1996)\t2\n",
        "3,5\n2,2\n",
        "user,item,rating\nyou,3,5\nyou,2,2\n",
    ],
)
def test_one_person_by_titles(recommender, write, text):
    expected = recommender.recommend(history={3: 5, 2: 2})
    assert_frame_equal(recommender.recommend(history=write(text)), expected)


@pytest.mark.parametrize(
    "text",
    [
        "3\n2\n",
        "title\nThe Matrix\nHamlet 1996",
        "item,rating\n3,\n2,",
        "Hamlet (1996)\nMatrix, The\n",
    ],
)
def test_a_basket_has_no_stars(recommender, write, text):
    expected = recommender.recommend(events=[("you", 3), ("you", 2)])
    assert_frame_equal(recommender.recommend(history=write(text)), expected)
    assert_frame_equal(recommender.recommend(history=[3, 2]), expected)


def test_a_name_that_is_an_id_and_a_title_is_never_guessed():
    titles = [
        (1, "Alien"),
        (300, "Quiz Show"),
        (5, "300 (2007)"),
        (6, "Twin"),
        (7, "Twin"),
        (8, "Unrated"),
    ]
    recommender = starcast.train([(1, item, 4) for item in (1, 300, 5, 6, 7)], "bias", items=titles)
    with pytest.raises(StarcastError, match=r"Quiz Show \[id 300\]; 300 \(2007\)"):
        recommender.recommend(history=[300, "Alien"])
    assert recommender.recommend("new", only=[300])["item"].to_list() == [300]
    assert set(recommender.recommend("new", exclude=["Twin", "Unrated"])["item"]) == {1, 300, 5}


def test_a_pandas_series_is_stars_by_item_or_a_basket(recommender):
    table = pd.DataFrame({"item": [30, 20], "rating": [5, 2]}, index=[7, 9])
    for series, plain in (
        (table.set_index("item")["rating"], {30: 5, 20: 2}),
        (table["item"], [30, 20]),
    ):
        assert_frame_equal(
            recommender.recommend(history=series), recommender.recommend(history=plain)
        )


def test_a_list_does_not_depend_on_who_else_is_asked_about(recommender):
    mine, theirs = [("a", 1, 1), ("a", 90, 9)], [("b", item, 900) for item in range(1, 9)]
    lists = (recommender.recommend("a", events=events) for events in (mine, mine + theirs))
    assert_frame_equal(*lists)


def test_one_dislike_does_not_bring_the_items_most_like_it(recommender):
    popular = set(recommender.recommend("nobody", 20)["item"])
    assert set(recommender.recommend(history={41: 1}, n=5)["item"]) <= popular
    assert not set(recommender.recommend(history={41: 5}, n=5)["item"]) <= popular


def test_variety_spreads_a_list(ratings, genre):
    recommender = starcast.train(ratings, "bias")
    plain, varied = (recommender.recommend(history=[41, 42, 43, 44], variety=v) for v in (0, 1))
    assert plain["item"][0] == varied["item"][0] and varied["item"].n_unique() == 10
    assert len(set(genre(varied["item"]))) > len(set(genre(plain["item"])))
    assert len(recommender.recommend(1, only=[5, 6, 7], variety=1)) <= 3


@pytest.mark.parametrize(
    ("name", "read"),
    [("a.csv", pl.read_csv), ("a.parquet", pl.read_parquet), ("a.jsonl", pl.read_ndjson)],
)
def test_lists_stream_to_a_file(recommender, tmp_path, monkeypatch, name, read):
    expected, done = recommender.recommend(all=True, n=2), []
    monkeypatch.setattr("starcast.recommender.recommend.USER_CHUNK", 200)
    recommender.recommend(all=True, n=2, output=tmp_path / name, progress=lambda *a: done.append(a))
    assert_frame_equal(read(tmp_path / name), expected, abs_tol=1e-4)
    assert done == [(200, 500), (400, 500), (500, 500)]
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_similar_items_share_a_genre(recommender, genre):
    table = recommender.similar(all=True, n=5)
    assert table.columns == ["source", "rank", "item", "score", "title"]
    assert len(table) == 5 * 240 and not (table["source"] == table["item"]).any()
    assert np.mean(np.array(genre(table["source"])) == genre(table["item"])) > 0.35  # luck: 1 / 6
    assert_frame_equal(recommender.similar("the matrix", 5), table.filter(source=3), abs_tol=1e-4)


def test_vectors_go_by_the_callers_ids(recommender, ratings):
    items, users = recommender.item_vectors(), recommender.user_vectors([8, 7])
    assert users["user"].to_list() == [8, 7] and len(recommender.user_vectors()) == 500
    assert_frame_equal(recommender.item_vectors("The Matrix"), items.filter(item=3))
    affinity = items["vector"].to_numpy() @ users["vector"][1].to_numpy()
    theirs = ratings.filter(user=7)
    assert items["item"][int(affinity.argmax())] in theirs["item"]
    as_new = recommender.user_vectors(history=theirs.drop("user"))
    np.testing.assert_allclose(as_new["vector"][0], users["vector"][1], atol=1e-5)


def test_the_ratings_named_matter_more_than_others(recommender, ratings):
    rng, faithful = np.random.default_rng(0), []
    for user in range(1, 31):
        own = ratings.filter(user=user).drop("user")
        item = recommender.recommend(history=own)["item"][user % 10]
        named = recommender.explain(history=own, item=item)
        assert named["effect"].is_sorted(descending=True)
        assert len(named.join(own.cast({"rating": float}), ["item", "rating"])) == len(named) == 3
        others = rng.choice(np.setdiff1d(own["item"], named["item"]), 3, replace=False)
        scores = [
            recommender.recommend(history=own.filter(~pl.col("item").is_in(gone)), only=item)
            for gone in (named["item"].to_list(), others.tolist())
        ]
        faithful.append(scores[0]["score"][0] < scores[1]["score"][0])
    assert np.mean(faithful) >= 0.9


def test_nobody_and_nothing_cannot_be_explained(recommender):
    with pytest.raises(StarcastError, match="no ratings or events"):
        recommender.explain("nobody", 3)
    with pytest.raises(StarcastError, match="No item has the id or title '999'"):
        recommender.explain(1, 999)
