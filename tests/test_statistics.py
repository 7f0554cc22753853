"""Lists served, responses, the control group and the lift."""

import numpy as np
import polars as pl
import pytest
from serving import AS_PUBLIC, get, in_process

import starcast
from starcast.io.store import ListKey
from starcast.server import statistics, tracking


@pytest.fixture
def model(tmp_path, ratings):
    starcast.train(ratings, "bias", ranker="item-knn").save(tmp_path / "m")
    return tmp_path / "m"


def ask(api, user, **options):
    return api.get("/api/recommend", params={"user": user} | options).raise_for_status().json()


def respond(api, list_id, **more):
    event = {"user": 1, "item": 5, "list_id": list_id} | more
    return api.post("/api/events", json={"events": [event]}).raise_for_status().json()


def totals(api):
    stats = api.get("/api/stats").json()
    return stats["lists"], stats["responses"], stats["rate"]


def test_lists_and_responses_are_counted_across_servers_and_restarts(model, db):
    with in_process(model, db) as one, in_process(model, db) as other:
        assert totals(one) == (0, 0, None)
        first, second, third = (ask(one, user)["list_id"] for user in (1, 1, 2))
        other.post("/api/recommend", json={"history": []}, headers=AS_PUBLIC)
        assert respond(other, first) == respond(one, first) == {"stored": 1}
        rating = {"user": 1, "item": 5, "rating": 4, "list_id": second}
        other.post("/api/ratings", json={"ratings": [rating]})
        respond(one, third, type="dismiss")
        assert respond(one, ask(one, 1, track=False)["list_id"]) == {"stored": 1}
    with in_process(model, db) as api:
        stats, version = api.get("/api/stats").json(), api.get("/api/model").json()["version"]
        (day,), (by_model,) = stats["days"], stats["models"]
        assert totals(api) == (4, 2, 0.5) and stats["control"] is None
        assert (day["lists"], by_model["responses"], by_model["model"]) == (4, 2, version)
        labels = f'{{day="{day["day"]}",group="model",model="{version}"}}'
        lines = set(api.get("/metrics").text.splitlines())
        assert {f"starcast_lists{labels} 4.0", f"starcast_responses{labels} 2.0"} <= lines


def test_a_wrong_or_old_list_id_costs_only_the_response(model, monkeypatch):
    with in_process(model) as api:
        real = ask(api, 1)["list_id"]
        for wrong in (
            "x",
            "é",
            "00",
            real[:-2],
            real.upper(),
            f"{real[:9]}{int(real[9] == '0')}{real[10:]}",
        ):
            assert "no response" in respond(api, wrong)["notes"][0]
        later = tracking.today() + tracking.RESPONSE_DAYS
        monkeypatch.setattr(tracking, "today", lambda: later)
        assert "no response" in respond(api, real)["notes"][0]
        assert totals(api) == (1, 0, 0) and len(get(api, "events", user=1)) == 7


def test_a_planted_lift_is_found_through_the_api(model, ratings):
    popular = starcast.train(ratings, "bias", ranker="popular")
    rng, groups = np.random.default_rng(0), {}
    with in_process(model, control=0.3) as api:
        for user in [*range(1, 301)] * 2:
            reply = ask(api, user)
            assert groups.setdefault(user, reply["control"]) == reply["control"]
            if user < 20:
                expected = popular.recommend(user)["item"].to_list()
                assert ([row["item"] for row in reply["items"]] == expected) == reply["control"]
            if rng.random() < (0.3 if reply["control"] else 0.6):
                respond(api, reply["list_id"], user=9999)
        control = api.get("/api/stats").json()["control"]
    assert 0.24 < np.mean(list(groups.values())) < 0.36
    assert control["popular"]["lists"] == 2 * sum(groups.values())
    assert 0 < control["low"] < 1 < control["high"] and control["significant"]


@pytest.mark.parametrize("lift", [0, 0.25])
def test_the_interval_holds_its_level_though_users_differ_widely(lift):
    tracker, rng, results = tracking.Tracker(None, 0.05), np.random.default_rng(0), []
    users = pl.DataFrame(
        [tracker.key(1, str(user)) for user in range(10_000)], ListKey._fields, orient="row"
    )
    factors = np.where(users["is_control"], 1, 1 + lift)
    for _ in range(200):
        lists = np.ceil(rng.lognormal(1, 1, len(users))).astype(int)
        responses = rng.binomial(lists, 0.8 * rng.beta(0.5, 3, len(users)) * factors)
        counts = users.with_columns(lists=lists, responses=responses)
        results.append(statistics.report(counts, tracker.share)["control"])
    assert 0.91 < np.mean([each["low"] < lift < each["high"] for each in results]) < 0.99
    assert (np.mean([each["significant"] for each in results]) > 0.4) == bool(lift)


def test_few_responses_give_no_lift(model):
    with in_process(model, control=0.5) as api:
        for user in range(1, 9):
            respond(api, ask(api, user)["list_id"])
        control = api.get("/api/stats").json()["control"]
    assert control["lift"] is None and not control["significant"]


@pytest.mark.parametrize("share", [5, 1, -0.1, 1e-6, float("nan")])
def test_control_must_be_a_share(model, share):
    with pytest.raises(starcast.StarcastError, match="share of users"):
        starcast.serve(model, control=share)
