"""Items that are put to a running server; pages, sessions, events and audiences."""

import shutil

import numpy as np
import polars as pl
import pytest
from serving import AS_PUBLIC, delete, get, in_process, put, rate

import starcast

WESTERN = {"item": 9001, "title": "Dust on the Mesa", "attributes": {"Genre": ["Western"]}}


@pytest.fixture(scope="module")
def trained(tmp_path_factory, ratings, films):
    path = tmp_path_factory.mktemp("live") / "m"
    starcast.train(ratings, "bayes effort=quick", items=films).save(path)
    return path


@pytest.fixture
def model(trained, tmp_path):
    return shutil.copy(trained, tmp_path)


@pytest.fixture
def api(model):
    with in_process(model) as client:
        yield client


def ids(api, route, **query):
    return [row["item"] for row in get(api, route, **query)]


def listed(api, headers=None, **asked):
    return api.post("/api/recommend", json=asked, headers=headers).raise_for_status().json()


def fan_of(films, genre):
    return [{"item": item, "rating": 5} for item in films.filter(genre=genre)["item"][:12]]


def test_a_new_item_counts_in_the_next_answer_of_another_server(model, db, films):
    with in_process(model, db) as one, in_process(model, db) as other:
        assert ids(other, "recommend", user=1, only=[9001]) == []
        assert put(one, WESTERN).json() == {"stored": 1, "added": 1, "notes": []}
        for genre, token in [("Western", None), ("Western", AS_PUBLIC), ("Romance", None)]:
            rows = listed(other, token, history=fan_of(films, genre), n=20, details=True)["items"]
            assert (9001 in [row["item"] for row in rows]) == (genre == "Western")
        assert 9001 in ids(other, "recommend", user=1, where="genre=western", n=100)
        assert get(other, "items", q="dust on the mesa")[0]["tags"] == ["western"]
        westerns = set(films.filter(genre="Western")["item"])
        assert set(ids(other, "similar", item="Dust on the Mesa", n=5)) <= westerns
        assert rate(other, (9999, "Dust on the Mesa", 5)).json() == {"stored": 1}
        assert set(ids(one, "recommend", user=9999, n=3)) & westerns


def test_a_withdrawn_item_is_in_no_answer_until_it_is_back(api, model):
    (row,) = get(api, "recommend", user=1, n=1)
    item, neighbour = row["item"], ids(api, "similar", item=row["item"])[0]

    def answers(api):
        history = [{"item": neighbour, "rating": 5}]
        public = listed(api, AS_PUBLIC, history=history, n=1000)["items"]
        return [
            item in ids(api, "recommend", user=1, n=1000),
            item in ids(api, "recommend", user=1, by="rating", only=[item]),
            item in ids(api, "similar", item=neighbour, n=1000),
            item in ids(api, "items", q=row["title"]),
            item in [each["item"] for each in public],
        ]

    assert all(answers(api))
    put(api, {"item": item, "available": False}).raise_for_status()
    with in_process(model) as restarted:
        assert not any(answers(api)) and not any(answers(restarted))
    put(api, {"item": item, "available": True})
    assert all(answers(api))


def test_an_edit_changes_only_what_it_names(api):
    put(api, WESTERN)
    put(api, {"item": 9001, "title": "Sand"}, {"item": 1, "attributes": {"genre": None}})
    assert get(api, "items", q="sand")[0] | {"guess": 0} == {
        "item": 9001,
        "title": "Sand",
        "guess": 0,
        "tags": ["western"],
    }
    assert 9001 not in ids(api, "items", q="dust on the mesa")
    assert get(api, "recommend", user="x", only=[1], details=True)[0]["tags"] == []


@pytest.mark.parametrize("job", ["update", "train"])
def test_training_keeps_what_was_put(model, db, ratings, films, job):
    with in_process(model, db) as api:
        put(api, WESTERN, {"item": 1, "available": False})
        if job == "update":
            new = starcast.load(model).update(db=db)
        else:
            new = starcast.train(ratings, "bayes effort=quick", items=films, db=db)
    lists = new.recommend("x", only=[1, 9001])
    assert lists.select("item", "title").rows() == [(9001, "Dust on the Mesa")]
    assert new.update(db=db) is new.update(items=films, db=db) is new


def test_a_model_without_items_takes_them_and_says_what_it_lacks(model, ratings):
    starcast.train(ratings, "bias").save(model)
    with in_process(model) as api:
        assert "lists new items last" in put(api, WESTERN).json()["notes"][0]
        assert ids(api, "recommend", user=1, n=1000)[-1] == 9001 == ids(api, "items", q="dust")[0]


@pytest.mark.parametrize(
    ("item", "status", "message"),
    [
        ({"title": "No id"}, 422, "item"),
        ({"item": 5, "available": "no"}, 422, "available"),
        ({"item": 5, "attributes": {"a": {"b": 1}}}, 422, "attributes"),
        ({"item": 5, "attributes": {"Title": "x"}}, 400, "cannot be the name"),
        ({"item": 5, "attributes": {f"a{n}": n for n in range(300)}}, 400, "200 attributes"),
        ({"item": 5, "title": "\0"}, 422, "title"),
    ],
)
def test_one_bad_item_stores_none(api, item, status, message):
    reply = put(api, WESTERN, item)
    assert reply.status_code == status and message in reply.json()["detail"]
    assert ids(api, "recommend", user=1, only=[9001]) == []


def test_an_edit_reaches_a_user_whose_query_is_cached(api):
    rate(api, (1, 200, 5))
    (row,) = get(api, "recommend", user=1, n=1)
    assert put(api, {"item": row["title"], "title": "Renamed"}).json()["added"] == 0
    assert get(api, "recommend", user=1, only=[row["item"]])[0]["title"] == "Renamed"


def test_a_withdrawn_title_or_tag_is_not_suggested(api):
    put(
        api,
        {
            "item": 9002,
            "title": "Secret Launch",
            "available": False,
            "attributes": {"genre": "secret"},
        },
    )
    assert "Launch" not in api.get("/api/similar?item=Secret Lunch").text
    assert "secret" not in api.get("/api/model").text


def test_a_stock_file_is_overruled_aloud_until_the_item_is_left_to_it(api, model):
    stock, db = pl.DataFrame({"item": [1], "available": [0]}), f"{model}.db"
    put(api, {"item": 1, "available": True})
    with pytest.warns(starcast.StarcastWarning, match="overrules whether 1 item"):
        updated = starcast.load(model).update(items=stock, db=db)
    assert len(updated.recommend("x", only=[1])) == 1
    put(api, {"item": 1, "available": None})
    assert updated.update(items=stock, db=db).recommend("x", only=[1]).is_empty()


def test_vectors_years_and_sizes_are_read_as_the_items_file_was(model, ratings, films):
    vectors = np.random.default_rng(0).normal(size=(6, 8)).repeat(40, axis=0)
    items = films.select("item", pl.col("title") + " (1990)", embedding=pl.Series(vectors.tolist()))
    sizes = [[36, 36.5, 37, 38, 39, 40, 41, 42, 43][: 8 + row % 2] for row in range(len(films))]
    items = items.with_columns(sizes=pl.Series(sizes, dtype=pl.List(pl.Float64), strict=False))
    starcast.train(ratings, "bayes effort=quick", items=items).save(model)
    with in_process(model) as api:
        put(api, {"item": 1, "attributes": {"embedding": None}}).raise_for_status()
        attributes = {"embedding": vectors[50].tolist(), "year": 2024, "sizes": [44.5] * 8}
        assert put(api, {"item": 9001, "attributes": attributes}).json()["notes"] == []
        assert {(item - 1) // 40 for item in ids(api, "similar", item=9001)} == {1}
        assert ids(api, "recommend", user=1, where=["year>2000", "sizes=44.5"]) == [9001]
        assert "8 numbers" in put(api, {"item": 1, "attributes": {"embedding": [0.5]}}).text


def test_pages_repeat_and_skip_nothing_though_the_user_changes(api):
    pages = [listed(api, user=1, n=50)]
    rate(api, (1, pages[0]["items"][0]["item"], 1))
    put(api, WESTERN)
    while pages[-1]["next"]:
        pages.append(listed(api, user=1, n=50, page=pages[-1]["next"]))
    rows = [row for page in pages for row in page["items"]]
    everything = [rows[0]["item"], *ids(api, "recommend", user=1, n=1000, track=False)]
    assert sorted(row["item"] for row in rows) == sorted(everything)
    assert [row["rank"] for row in rows] == list(range(1, len(rows) + 1))
    assert len({page["list_id"] for page in pages}) == api.get("/api/stats").json()["lists"] == 1
    for page in ("2", "a.b", pages[0]["next"][:-1], "é.AAAAAA"):
        assert api.post("/api/recommend", json={"user": 1, "page": page}).status_code == 400


def test_a_session_counts_as_if_it_were_stored_and_is_not(api, films):
    session = fan_of(films, "Western")
    rate(api, (1, 200, 5))
    before, with_session = listed(api, user=1), listed(api, user=1, history=session)
    assert listed(api, user=1)["items"] == before["items"] != with_session["items"]
    rate(api, *((1, row["item"], 5) for row in session))
    assert ids(api, "recommend", user=1) == [row["item"] for row in with_session["items"]]


def test_events_are_read_back_with_those_of_the_model(model, titles):
    log = pl.DataFrame({"user": [1, 1, 2], "item": [1, 2, 3], "timestamp": [1.6e9, 1.7e9, 1.7e9]})
    starcast.train(events=log, items=titles).save(model)
    with in_process(model) as api:
        api.post("/api/events", json={"events": [{"user": 1, "item": 7, "type": "Cart"}]})
        rows = get(api, "events", user=1)
        assert [(row["item"], row["type"]) for row in rows] == [(7, "cart"), (2, None), (1, None)]
        assert rows[0]["title"] == titles["title"][6] and len(get(api, "events", user=1, n=1)) == 1
        delete(api, user=1)
        assert get(api, "events", user=1) == []


def test_an_audience_follows_the_database(api, model, films):
    item = films.filter(genre="Western")["item"][-1]
    first, second, third = (row["user"] for row in get(api, "audience", item=item, n=3))
    assert first == starcast.load(model).audience(item)["user"][0]
    rate(api, (first, item, 5), *((9999, row["item"], 5) for row in fan_of(films, "Western")))
    delete(api, user=second)
    users = [row["user"] for row in get(api, "audience", item=item, n=1000)]
    assert {first, second, third, 9999} & set(users) == {third, 9999}
