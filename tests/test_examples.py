"""The examples that /docs fills in work on the served model, and show nothing that is secret."""

import polars as pl
import pytest
from serving import AS_PUBLIC, get, in_process

import starcast
from starcast.server.openapi import MADE_UP_ID

NAMED = [pl.format("person-{}", "user").alias("user"), pl.format("sku-{}", "item").alias("item")]


@pytest.fixture(scope="module")
def named(ratings):
    return ratings.filter(pl.col("user") <= 100).with_columns(*NAMED, rating=pl.col("rating") / 10)


def examples(api):
    """The method, the path and the options of each request, as Swagger UI would send it."""
    for path, operations in api.get("/openapi.json").json()["paths"].items():
        for method, operation in operations.items() if path.startswith("/api") else ():
            given = [each for each in operation.get("parameters", ()) if "example" in each]
            options = {"params": {each["name"]: each["example"] for each in given}}
            if body := operation.get("requestBody"):
                options["json"] = body["content"]["application/json"]["example"]
            yield method, path, options


@pytest.mark.parametrize("kind", ["ratings", "events", "no ranker"])
def test_every_example_works_and_changes_no_real_user(named, kind, tmp_path):
    if kind == "events":
        recommender = starcast.train(events=named.drop("rating"), ranker="ease")
    else:
        recommender = starcast.train(named, "bias", ranker="ease" if kind == "ratings" else "none")
    recommender.save(tmp_path / "m")
    with in_process(tmp_path / "m") as api:
        requests = list(examples(api))
        assert len(requests) >= 8
        for method, path, options in requests:
            reply = api.request(method, path, **options).raise_for_status().json()
            for name in reply.keys() & {"items", "predictions", "ratings", "stored", "personal"}:
                assert reply[name], (method, path, name)
            if method == "delete" or "stored" in reply:
                assert str(MADE_UP_ID) in str(options)
                assert "timestamp" not in str(options) and "weight" not in str(options)
        assert not get(api, "ratings", user=MADE_UP_ID)


def test_examples_name_only_what_the_token_may_see(named, tmp_path):
    starcast.train(named, "bias", ranker="popular").save(tmp_path / "m")
    with in_process(tmp_path / "m") as api:
        owner, public, anyone = (
            api.get("/openapi.json", headers=headers)
            for headers in ({}, AS_PUBLIC, {"Authorization": ""})
        )
    assert "person-" in owner.text and owner.headers["cache-control"] == "no-store"
    assert "sku-" in public.text and "person-" not in public.text
    assert "sku-" not in anyone.text and "person-" not in anyone.text
