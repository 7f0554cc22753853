"""The public token's answers rest on several people."""

import polars as pl
import pytest
from serving import AS_PUBLIC, get, in_process

import starcast

RARE = {"0-secret": 1, "obscure": 1, "niche": 4, "known": 5}  # items, with their numbers of raters
TITLED = ["obscure", "niche", "known", "unrated"]


@pytest.fixture(scope="module")
def model(ratings, films, tmp_path_factory):
    rows = [(user + 1, item, 5) for item, n in RARE.items() for user in range(n)]
    as_text = pl.col("item").cast(pl.String)
    ratings = ratings.filter(pl.col("user") <= 150).with_columns(as_text)
    more = pl.DataFrame({"item": TITLED, "title": TITLED, "genre": "Space"})
    starcast.train(
        pl.concat([ratings, pl.DataFrame(rows, ratings.schema, orient="row")]),
        "bayes effort=quick",
        items=pl.concat([films.with_columns(as_text), more]),
        events=[(user, "niche") for user in range(10, 30)],
    ).save(path := tmp_path_factory.mktemp("public") / "m")
    return path


@pytest.fixture(scope="module")
def api(model):
    with in_process(model) as client:
        client.headers.update(AS_PUBLIC)
        yield client


def listed(api, **asked):
    return api.post("/api/recommend", json={"history": [], "track": False} | asked).json()


def test_nothing_is_like_an_item_that_few_have_rated(api, model):
    assert get(api, "similar", item="obscure") == get(api, "similar", item="niche") == []
    assert get(api, "similar", item="known")
    with in_process(model) as owner:
        assert get(owner, "similar", item="obscure")


@pytest.mark.parametrize("by", ["relevance", "rating"])
def test_no_such_item_is_listed_or_predicted(api, by):
    rows = listed(api, only=[*RARE, "unrated"], by=by, details=True)["items"]
    assert {row["item"] for row in rows} == {"known", "unrated"}
    like = {row["item"] for row in get(api, "similar", item="known", n=1000)}
    assert like and not like & set(RARE)


@pytest.mark.parametrize("entry", [{"item": "obscure", "rating": 5}, {"item": "niche"}])
def test_such_an_item_in_a_history_changes_nothing(api, entry):
    reply = listed(api, history=[entry], details=True)
    assert reply["items"] == listed(api, details=True)["items"]
    assert "under 5 users" in reply["notes"][0]


def test_an_id_that_only_they_have_used_cannot_be_found_or_confirmed(api):
    def replies(item):
        return [
            reply.replace(item, "?")
            for reply in (
                api.get("/api/items", params={"q": item}).text,
                api.get("/api/similar", params={"item": item}).text,
                str(listed(api, history=[{"item": item}])),
                str(listed(api, history=[{"item": item}, {"item": "1"}])),
                str(listed(api, only=[item, *"abcdef"])),
            )
        ]

    assert replies("0-secret") == replies("0-secreT")
    assert "secret" not in api.get("/api/model").text + api.get("/api/items?n=1000").text
    assert get(api, "items", q="obscure")[0]["item"] == "obscure"


def test_no_stored_user_can_be_asked_about(tmp_path):
    rows = [(user, item, 5) for user in ["you", *"abcd"] for item in (1, 2, 3)]
    starcast.train(rows, "bias").save(tmp_path / "m")
    with in_process(tmp_path / "m") as api:
        api.headers.update(AS_PUBLIC)
        assert api.post("/api/recommend", json={"user": "you"}).status_code == 403
        rows = listed(api, details=True)["items"]
    assert len(rows) == 3 and not any(row["because"] for row in rows)


def test_the_moment_of_a_list_shows_nothing_of_one_persons_sitting(ratings, tmp_path):
    """Each user rates on a day of their own, so a stretch of time holds one or two."""
    rows = ratings.filter(pl.col("user") <= 60).with_columns(
        timestamp=1.5e9 + 86_400 * pl.col("user")
    )
    starcast.train(rows, "bias").save(tmp_path / "m")
    with in_process(tmp_path / "m") as api:
        api.headers.update(AS_PUBLIC)
        before, after = (
            {
                row["item"]: row["score"]
                for row in listed(api, n=240, at=1.5e9 + 86_400 * day)["items"]
            }
            for day in (20, 31)
        )
    assert len(before) > 50 and after == pytest.approx(before, rel=1e-3)
