"""Each user's own `only` and `exclude`, and conditions that no item happens to meet."""

import io
from pathlib import Path

import polars as pl
import pytest
from serving import get, in_process

import starcast
from starcast import StarcastError, StarcastWarning


@pytest.fixture(scope="module")
def recommender(ratings, films):
    stocked = films.with_columns(
        in_stock=pl.lit("yes"),
        price=pl.lit(None, pl.String),
        added=pl.date(2024, 1, 1) + pl.duration(days=pl.col("item")),
    )
    with pytest.warns(StarcastWarning, match="cannot use"):
        return starcast.train(ratings, "bias", items=stocked)


@pytest.fixture(scope="module")
def tops(recommender):
    return recommender.recommend([1, 2, 3], 6).select("user", "item")


def pairs(table):
    return table.select("user", "item").rows()


@pytest.mark.parametrize("by", ["relevance", "rating"])
def test_each_user_gets_their_own_candidates_ranked(recommender, by):
    whole = recommender.recommend([1, 2, 3], 240, by=by)
    chosen = whole.filter(pl.col("rank") % 7 == pl.col("user"))
    candidates = chosen.select("user", "item").sample(fraction=1, shuffle=True, seed=0)
    for only in (candidates, candidates.rows(), candidates.to_pandas()):
        assert pairs(recommender.recommend(n=240, only=only, by=by)) == pairs(chosen)


def test_each_user_loses_only_their_own_exclusions(recommender, tops):
    barred = tops.filter(pl.col("user") < 3, pl.int_range(pl.len()).over("user") < 3)
    listed = recommender.recommend([1, 2, 3], 3, exclude=barred)
    rest = tops.join(barred, ["user", "item"], "anti", maintain_order="left")
    assert pairs(listed) == pairs(rest.filter(pl.int_range(pl.len()).over("user") < 3))


def test_the_command_takes_such_a_file_with_titles(run, ratings, titles):
    unrated = titles.filter(
        ~pl.col("item").is_in(ratings.filter(pl.col("user") < 3)["item"].to_list())
    )
    (first, one), (second, other) = unrated[:2].rows()
    Path("own.csv").write_text(f"userId,title\n1,{one}\n2,{other}\n")
    said = run("recommend m --user 1 2 3 --only own.csv")
    assert pairs(pl.read_csv(io.StringIO(said.out))) == [(1, first), (2, second)]
    assert "no rows for 1 user" in said.err
    Path("own.csv").write_text("1,7\n2,8\n")
    assert "header, such as user,item" in run("recommend m --all --only own.csv", 1).err


def test_a_list_for_nobody_takes_one_users_table_and_no_more(recommender, tops):
    own = tops.filter(user=1)
    assert set(recommender.recommend(history=[240], only=own)["item"]) == set(own["item"]) - {240}
    with pytest.raises(StarcastError, match="rows of 3 users"):
        recommender.similar(1, only=tops)


@pytest.mark.parametrize(
    ("where", "n"),
    [
        ("in_stock!=no", 240),
        ("in_stock=no", 0),
        ("in_stock=no|yes", 240),
        ("price<10", 0),
        ("added<2024-01-11", 9),
    ],
)
def test_a_condition_on_a_known_column_is_never_an_error(recommender, tmp_path, where, n):
    assert len(recommender.recommend("new", 500, where=where)) == n
    recommender.save(tmp_path / "m")
    with in_process(tmp_path / "m") as api:
        assert len(get(api, "recommend", user="new", n=500, where=where)) == n


@pytest.mark.parametrize(
    ("where", "note"), [("genre=Spase", "Did you mean 'space'"), ("genre>3", "numbers with text")]
)
def test_a_likely_slip_in_one_is_noted(recommender, where, note):
    with pytest.warns(StarcastWarning, match=note):
        assert recommender.recommend(1, where=where).is_empty()


def test_the_server_passes_that_note_on(recommender, tmp_path):
    recommender.save(tmp_path / "m")
    with in_process(tmp_path / "m") as api:
        for asked in ("recommend?user=1", "similar?item=1"):
            reply = api.get(f"/api/{asked}&where=genre=Spase").json()
            assert "Did you mean 'space'" in reply["notes"][0]
