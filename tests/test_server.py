import io
import itertools
import os
import re
import resource
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial

import httpx
import polars as pl
import psutil
import pytest
from polars.testing import assert_frame_equal
from serving import AS_PUBLIC, PUBLIC, TOKEN, delete, get, in_process, rate, served, wait_until

import starcast
from starcast.data.ids import Ids
from starcast.io.store import open_store, read_store
from starcast.recommender.trained import Trained
from starcast.server.listing import Lister

KILLS = 4


@pytest.fixture(scope="module")
def recommender(timed, films):
    return starcast.train(timed, items=films, effort="quick")


@pytest.fixture(scope="module")
def model(recommender, tmp_path_factory):
    recommender.save(path := tmp_path_factory.mktemp("served") / "m.starcast")
    return path


@pytest.fixture(scope="module")
def api(model):
    with served(model) as client:
        yield client


@pytest.fixture
def small(ratings, tmp_path):
    starcast.train(ratings.filter(pl.col("user") < 40), "bias").save(tmp_path / "small")
    return tmp_path / "small"


def same(rows, table):
    assert rows == [pytest.approx(row, abs=1e-4) for row in table.to_dicts()]


def test_the_api_the_command_and_python_agree(api, recommender, model, run):
    asked = {"n": 5, "where": "genre=Space", "variety": 0.5, "at": "last"}
    expected = recommender.recommend(7, **asked)
    same(get(api, "recommend", user=7, **asked), expected)
    printed = run(
        f"recommend {model} --user 7 -n 5 --where genre=Space --variety 0.5 --at last"
    ).out
    same(pl.read_csv(io.StringIO(printed)).to_dicts(), expected)

    history = [{"item": 1, "rating": 5}, {"item": "90", "rating": 1}, {"item": 3}]
    listed = api.post("/api/recommend", json={"history": history, "exclude": [2]}).json()["items"]
    same(listed, recommender.recommend(history={1: 5, 90: 1, 3: None}, exclude=[2]))
    pairs = [(7, 1), (7, 9999), (9999, 2)]
    predicted = api.post("/api/predict", json={"pairs": [{"user": u, "item": i} for u, i in pairs]})
    same(predicted.json()["predictions"], recommender.predict(pairs, probabilities=True))
    same(get(api, "similar", item="starship veldra"), recommender.similar(1))
    same(get(api, "explain", user=7, item=2), recommender.explain(7, 2))
    assert get(api, "items", q="veld stars")[0] == {
        "item": 1,
        "title": "Starship Veldra",
        "guess": False,
        "tags": ["space"],
    }


def test_a_reason_is_liked_weighty_and_like_its_item(api, recommender):
    def reasons(rating, **asked):
        asked |= {"history": [{"item": 1, "rating": rating}], "details": True, "n": 50}
        rows = api.post("/api/recommend", json=asked).json()["items"]
        return {row["item"]: row["because"][0] for row in rows if row["because"]}

    liked = reasons(5)
    catalogue = recommender.trained.catalogue
    by_content = catalogue.ids.labels()[recommender.ranker.content.neighbours_of(catalogue.one(1))]
    by_users = [row["item"] for row in get(api, "similar", item=1, n=25)]
    assert 0 < len(liked) < 50 and set(liked) <= {*by_users, *by_content}
    assert all(reason["item"] == 1 and reason["effect"] >= 0.15 for reason in liked.values())
    assert not reasons(1) and not reasons(5, by="rating")


def test_a_list_says_whether_it_is_personal(api):
    replies = [api.get("/api/recommend", params={"user": user}).json() for user in (7, "nobody")]
    assert [reply["personal"] for reply in replies] == [True, False]


@pytest.mark.parametrize("user", [8, "newcomer"])
def test_a_rating_counts_in_the_very_next_answer(api, recommender, user):
    first = get(api, "recommend", user=user)[0]["item"]
    assert rate(api, (user, first, 1, 1.7e9), (user, 9999, 4)).json()["stored"] == 2
    expected = recommender.recommend(user, history=[(user, first, 1, 1.7e9)], at=1.7e9)
    same(get(api, "recommend", user=user, at=1.7e9), expected)
    newest = [(row["item"], row["rating"]) for row in get(api, "ratings", user=user)[:2]]
    assert newest == [(9999, 4), (first, 1)]


def test_an_event_leaves_the_list(api):
    first = get(api, "recommend", user=9)[0]["item"]
    api.post("/api/events", json={"events": [{"user": 9, "item": first}]}).raise_for_status()
    assert first not in [row["item"] for row in get(api, "recommend", user=9, n=500)]


def test_a_stored_event_counts_once_after_an_update_has_learnt_it(ratings, tmp_path):
    views = [(1, 7, 3.0, 1.6e9), (1, 8, 9.0, 1.6e9), (2, 9, 1.0, 1.6e9)]
    with closing(open_store(tmp_path / "m.db", to_serve=True)) as store:
        store.add_events([("0", "7", None, 1.7e9), ("0", "8", 1.0, 1.7e9)])
        model = starcast.train(ratings, "bayes effort=quick", events=views, db=tmp_path / "m.db")
        known = model.trained.interactions.of_users(Ids(pl.Series(["0"])))
        assert len(known.merged(store.interactions(["0"]), "add").events) == 2


def test_a_deleted_user_who_rates_again_is_a_new_user(api):
    api.delete("/api/ratings", params={"user": 77}).raise_for_status()
    rate(api, *((user, item, 1 + item % 5, 1.7e9) for user in (77, -7) for item in range(1, 30)))
    lists = [pl.DataFrame(get(api, "recommend", user=user, by="rating")) for user in (77, -7)]
    assert lists[0].drop("user").equals(lists[1].drop("user"))


def test_a_deletion_holds_against_the_model(api, timed):
    own = timed.filter(user=10)["item"]
    api.delete("/api/ratings", params={"user": 10, "item": own[0]}).raise_for_status()
    assert sorted(row["item"] for row in get(api, "ratings", user=10)) == own[1:].to_list()
    assert rate(api, (10, own[1], 1, 1000)).json()["stored"] == 0
    assert 1000 not in [row["timestamp"] for row in get(api, "ratings", user=10)]
    api.delete("/api/ratings", params={"user": 10, "item": own[1]})
    assert rate(api, (10, own[1], 1, "1970-01-02")).json()["stored"] == 1
    assert 86_400 in [row["timestamp"] for row in get(api, "ratings", user=10)]
    assert own[0] in [row["item"] for row in get(api, "recommend", user=10, n=500)]
    api.delete("/api/ratings", params={"user": 10}).raise_for_status()
    assert get(api, "ratings", user=10) == []
    erased, stranger = (pl.DataFrame(get(api, "recommend", user=u)).drop("user") for u in (10, -1))
    assert erased.equals(stranger)
    rate(api, (10, own[0], 2, 1000))
    assert [row["rating"] for row in get(api, "ratings", user=10)] == [2]


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ('{"user": "x", "item": 1, "rating": 9}', 400, "ratings.1: '9.0' is outside the scale"),
        ('{"user": "x", "item": 1, "rating": NaN}', 422, "ratings.1.rating: .*finite"),
        ('{"user": "x", "item": 1, "stars": 3}', 422, "rating: Field required"),
        ('{"user": "", "item": 1, "rating": 3}', 422, "ratings.1.user"),
        ('{"user": "\\ud800", "item": 1, "rating": 3}', 422, "ratings.1.user"),
        ('{"user": "x", "item": 1, "rating": 3, "timestamp": "soon"}', 422, "ratings.1.timestamp"),
        ("{", 422, "JSON"),
        (" " * 2**21, 413, "limit of 2 MiB"),
    ],
    ids=lambda value: str(value)[:45],
)
def test_a_bad_batch_stores_nothing(api, body, status, cause):
    content = b'{"ratings": [{"user": "x", "item": 2, "rating": 3}, %b]}' % body.encode()
    for sent in (content, iter([content])):  # with its length, and in chunks
        reply = api.post("/api/ratings", content=sent, headers={"Content-Type": "application/json"})
        assert reply.status_code == status and re.search(cause, reply.json()["detail"])
    assert get(api, "ratings", user="x") == []


def test_every_route_is_closed_without_the_token(api):
    paths = api.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path] if path != "/health"]
    assert len(routes) == 16
    allowed = set()
    for (method, path), token in itertools.product(routes, ("", "Bearer wrong", TOKEN)):
        reply = api.request(
            method, path, headers={"Authorization": token, "Origin": "http://a.test"}
        )
        assert reply.status_code == 401 and "access-control-allow-origin" not in reply.headers
        if (
            api.request(method, path, headers={"Authorization": f"Bearer {PUBLIC}"}).status_code
            != 403
        ):
            allowed.add(f"{method} {path}")
    assert allowed == {
        "get /api/items",
        "get /api/similar",
        "get /api/model",
        "post /api/recommend",
    }


def test_schemathesis_finds_no_server_error(small, tmp_path):
    with served(small) as api:
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{api.base_url}openapi.json"]
        command += ["-H", f"Authorization: Bearer {TOKEN}", "-c", "not_a_server_error", "-n", "15"]
        command += ["--seed", "0", "--phases", "examples,fuzzing"]
        ran = subprocess.run(
            command,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            env=os.environ | {"no_proxy": "*"},
        )
    assert ran.returncode == 0 and "Tested: 17" in ran.stdout, ran.stdout


def test_a_killed_server_loses_no_acknowledged_rating(small):
    acknowledged, numbers = set(), itertools.count()

    def write(api):
        with suppress(httpx.TransportError):
            for number in numbers:
                rate(api, (f"u{number}", 1, 5), (f"u{number}", 2, 5)).raise_for_status()
                acknowledged.add(f"u{number}")

    for _ in range(KILLS):
        with served(small) as api, ThreadPoolExecutor(4) as pool:
            writers, enough = [pool.submit(write, api) for _ in range(4)], len(acknowledged) + 30
            while len(acknowledged) < enough and not writers[0].done():
                time.sleep(0.003)
            api.process.kill()
            [writer.result() for writer in writers]
    counts = read_store(small.with_name("small.db")).interactions.table()["user"].value_counts()
    assert acknowledged <= set(counts["user"]) and set(counts["count"]) == {2}


def test_a_new_model_goes_live_under_load_and_a_damaged_one_does_not(small, ratings):
    statuses, stop = set(), threading.Event()

    def wait_for(loads):
        wait_until(lambda: loads in api.get("/metrics").text)

    def ask():
        while not stop.is_set():
            statuses.add(api.get("/api/recommend?user=1").status_code)

    with served(small) as api, ThreadPoolExecutor(2) as pool:
        askers = [pool.submit(ask) for _ in range(2)]
        try:
            api.delete("/api/ratings?user=2")
            small.write_bytes(small.read_bytes()[:-9])
            wait_for('result="refused"} 1')
            assert not get(api, "ratings", user=50)
            starcast.train(ratings, "bias").save(small)
            wait_for('result="live"} 2')
            assert get(api, "ratings", user=50) and not get(api, "ratings", user=2)
        finally:
            stop.set()
        [asker.result() for asker in askers]
    assert statuses == {200}


def test_a_locked_database_or_a_full_disk_is_an_error(small):
    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**18, 2**18))

    with served(small, preexec_fn=little_room) as api:
        with closing(sqlite3.connect(f"{small}.db")) as other:
            other.execute("BEGIN IMMEDIATE")
            assert rate(api, ("a", 1, 5)).status_code == 503
            assert get(api, "recommend", user=1)
        assert rate(api, *(("x" * 400 + str(k), 1, 5) for k in range(2000))).status_code == 503
        assert get(api, "ratings", user="x" * 400 + "0") == []
        os.rename(f"{small}.db", f"{small}.old")  # noqa: PTH104
        assert rate(api, ("a", 1, 5)).status_code == 503


def test_workers_share_a_generated_token_and_the_database(small):
    with served(small, "--workers", "2", tokens=("", "")) as api:
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/#token=\S{32}", api.link)
        api.headers["Connection"] = "close"
        for item in range(1, 21):
            rate(api, ("a", item, 5))
            assert item not in [row["item"] for row in get(api, "recommend", user="a", n=500)]
        assert 'count{route="rate",status="200"} 20.0' in api.get("/metrics").text
    assert small.with_name("small.db").stat().st_mode & 0o777 == 0o600


def test_workers_map_one_copy_and_outlast_the_overwriting_of_its_file(small):
    with served(small, "--workers", "2") as api:
        api.headers["Connection"] = "close"
        children = psutil.Process(api.process.pid).children(recursive=True)

        def copies():
            return [x.path for each in children for x in each.memory_maps() if ".copy" in x.path]

        wait_until(lambda: len(copies()) == 2)
        assert len(set(copies())) == 1
        before = get(api, "recommend", user=1, at="last")
        small.write_bytes(small.read_bytes()[:5000])
        wait_until(lambda: 'refused"} 2.0' in api.get("/metrics").text)
        assert all(get(api, "recommend", user=1, at="last") == before for _ in range(8))


def test_lists_that_wait_together_are_those_that_each_would_get_alone(small, monkeypatch):
    sizes, replies = [], Lister.replies

    def slowly(lister, users):
        sizes.append(len(users))
        time.sleep(0.05)
        return replies(lister, users)

    with in_process(small) as api, ThreadPoolExecutor(12) as pool:
        rate(api, (2, 7, 5), (2, 9, 1), ("new", 3, 5), (4, 30, 2))
        delete(api, user=3)
        users = [1, 2, 3, 4, 5, "new", "nobody", 2, "2.0", 6, 7, 1]
        ask = partial(get, api, "recommend", at="2030-01-01")
        alone = [ask(user=user) for user in users]
        monkeypatch.setattr(Lister, "replies", slowly)
        together = list(pool.map(lambda user: ask(user=user), users))
    assert max(sizes) > 2
    for rows, expected in zip(together, alone, strict=True):
        assert_frame_equal(pl.DataFrame(rows), pl.DataFrame(expected), rel_tol=1e-3)


def test_no_copy_of_the_model_goes_to_a_folder_of_the_users(small, tmp_path, monkeypatch):
    (folder := tmp_path / "metrics").mkdir()
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", str(folder))
    with in_process(small):
        assert not list(folder.glob("*copy*"))


def test_workers_stop_when_their_parent_is_killed(small):
    with served(small, "--workers", "2") as api:
        workers = psutil.Process(api.process.pid).children(recursive=True)
        api.process.kill()
        try:
            wait_until(lambda: not is_listening(api.base_url.port))
        finally:
            for worker in workers:
                with suppress(psutil.NoSuchProcess):
                    worker.kill()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_costly_requests_hold_up_no_cheap_one_and_few_may_wait(small, monkeypatch):
    release, query = threading.Event(), Trained.query

    def held(trained, ids, live, now):
        if live is not None and len(live.ratings) > 100:
            release.wait(20)
        return query(trained, ids, live, now)

    monkeypatch.setattr(Trained, "query", held)
    history = [{"item": item % 240 + 1, "rating": 5} for item in range(3000)]
    with in_process(small) as api, ThreadPoolExecutor(12) as pool:
        ask = partial(api.post, "/api/recommend", headers=AS_PUBLIC)
        costly = [pool.submit(ask, json={"history": history}) for _ in range(12)]
        try:
            wait_until(lambda: sum(each.done() for each in costly) == 4)
            assert get(api, "recommend", user=1)
            assert ask(json={"history": history[:3]}).json()["items"]
            assert sum(each.done() for each in costly) == 4
        finally:
            release.set()
        assert sorted(each.result().status_code for each in costly) == [200] * 8 + [429] * 4
