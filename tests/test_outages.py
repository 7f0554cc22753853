"""A server whose PostgreSQL goes away."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import psycopg
import pytest
from serving import get, in_process, put, rate, stars, wait_until

import starcast
from starcast.io.store import postgres


@pytest.fixture
def model(tmp_path, ratings, titles):
    starcast.train(ratings, "bias", ranker="item-knn", items=titles).save(tmp_path / "m")
    return tmp_path / "m"


def ask(api):
    return api.get("/api/recommend", params={"user": 1, "n": 1000}).raise_for_status().json()


def listed(api, user):
    rows = get(api, "recommend", user=user)
    return [(row["item"], row["prediction"], round(row["score"], 3)) for row in rows]


def test_lists_go_on_and_say_so_and_then_all_recovers(model, cluster, ratings):
    with in_process(model, cluster.new_database()) as api:
        withdrawn, version = ask(api)["items"][0]["item"], api.get("/api/model").json()["version"]
        put(api, {"item": withdrawn, "available": False})
        api.delete("/api/ratings", params={"user": 2}).raise_for_status()
        before = listed(api, 1)
        cluster.crash()
        try:
            starcast.train(ratings, "bias", ranker="popular").save(model)
            assert listed(api, 1) == before and "database is away" in ask(api)["notes"][0]
            assert listed(api, 2) == listed(api, 9999) != before
            assert get(api, "similar", item=1) and api.get("/metrics").is_success
            for reply in (rate(api, (1, 1, 5)), put(api, {"item": 1}), api.get("/api/stats")):
                assert reply.status_code == 503
        finally:
            cluster.start()
        wait_until(lambda: not ask(api)["notes"] and rate(api, (1, 1, 5)).is_success)
        wait_until(lambda: api.get("/api/model").json()["version"] != version)
        assert withdrawn not in [row["item"] for row in ask(api)["items"]]
        assert api.get("/api/stats").json()["lists"] >= 6


def test_a_database_that_hangs_is_given_up_on(model, cluster, monkeypatch):
    monkeypatch.setattr(postgres, "ANSWER_TIMEOUT", 1.0)
    with in_process(model, url := cluster.new_database()) as api:
        with psycopg.connect(url) as db:
            others = "datname = current_database() AND pid != pg_backend_pid()"
            backends = db.execute(f"SELECT pid FROM pg_stat_activity WHERE {others}").fetchall()
        try:
            for (backend,) in backends:
                os.kill(backend, signal.SIGSTOP)
            assert ask(api)["items"]
            wait_until(lambda: rate(api, (1, 1, 5)).is_success and not ask(api)["notes"])
        finally:
            for (backend,) in backends:
                os.kill(backend, signal.SIGCONT)


def test_a_crash_under_load_loses_no_acknowledged_write(model, cluster):
    acknowledged, numbers, url = [], count(1000), cluster.new_database()

    def write(api):
        while not is_done:
            if rate(api, ("ann", item := next(numbers), 5)).is_success:
                acknowledged.append(item)

    with in_process(model, url) as one, in_process(model, url) as other:
        with ThreadPoolExecutor() as pool:
            is_done = False
            writers = [pool.submit(write, api) for api in (one, other)]
            try:
                wait_until(lambda: len(acknowledged) > 30)
                cluster.crash()
                cluster.start()
                n_before = len(acknowledged)
                wait_until(lambda: len(acknowledged) > n_before + 30)
            finally:
                is_done = True
        assert [writer.result() for writer in writers] == [None, None]
        wait_until(lambda: not ask(one)["notes"])
        assert set(acknowledged) <= set(stars(one, "ann"))
