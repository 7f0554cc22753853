"""A real PostgreSQL, and downloads from a server of the tests' own. Both are on loopback."""

import hashlib
import threading
import zipfile
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace

import psycopg
import pytest
from postgres import PASSWORD

import starcast
from starcast import StarcastError
from starcast.io import public_sets


@pytest.fixture(scope="module")
def postgres(cluster):
    with psycopg.connect(url := cluster.new_database()) as db:
        db.execute(
            "CREATE TABLE r AS SELECT lpad(k::text, 32, '0')::uuid AS user_id, "
            "'00' || k % 2 AS item_id, (k / 2.0)::numeric(2, 1) AS rating, "
            "to_timestamp(k * 86400) AS created_at FROM generate_series(1, 3) k"
        )
    return url


def test_postgres_types_are_kept_and_the_password_is_not(postgres, run):
    said = run(f"train {postgres} --query 'SELECT * FROM r' --model bias -o m")
    assert starcast.load("m").trained.interactions.table().rows() == [
        (f"00000000-0000-0000-0000-00000000000{k}", f"00{k % 2}", k / 2, k * 86_400)
        for k in (1, 2, 3)
    ]
    assert PASSWORD not in said.out + said.err and PASSWORD.encode() not in Path("m").read_bytes()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("inspect {}", "--query"),
        ("inspect {} --query 'SELECT * FROM nothing'", "does not exist"),
        ("inspect {} --query 'SELECT * INTO s FROM r'", "read-only"),
        ("inspect {} --query 'SELECT * FROM r WHERE false'", "holds no ratings"),
        ("inspect {wrong} --query 'SELECT 1'", "authentication failed"),
        ("inspect {stray} --query 'SELECT 1'", "stray @"),
        ("inspect {bare}?password=ab&{secret} --query 'SELECT 1'", "stray @"),
        ("inspect {bare}?password=ab&{secret}=x --query 'SELECT 1'", "stray @"),
        ("inspect {bare}?password=ab&sslmode={secret} --query 'SELECT 1'", "Cannot connect"),
        ("inspect a {}", "extra argument"),
        ("inspect a '{bare}?password=a: {secret}'", "extra argument"),
        ("recommend 'postgresql://ann:a/b {secret}@127.0.0.1/x' --all", "no such file"),
        ("inspect a {bare}?password=ab&{secret}", "extra argument"),
        ("recommend '{bare}?password=a b&{secret}' --all", "no such file"),
        ("recommend {} --all", "no such file"),
        ("serve m --port 0 --db {wrong}", "authentication failed"),
        ("serve m --port 0 --db {stray}", "stray @"),
        ("update m -o n --db {}", "No Starcast server has used"),
    ],
)
def test_no_fault_shows_the_password(postgres, run, command, message):
    wrong, stray = postgres.replace("ann", "bob"), postgres.replace("ann:", "ann:a@")
    bare = postgres.replace(f":{PASSWORD}", "")
    line = command.format(postgres, wrong=wrong, stray=stray, bare=bare, secret=PASSWORD)
    said = run(line, status=1 + ("extra" in message))
    assert message in said.err and not any(part in said.err for part in PASSWORD.split("-"))


def test_any_numeric_is_read_and_nan_is_empty(postgres):
    rows = "(1, 3.5), (2, 'NaN'), (1e40, 10 / 3.0), (4, 1e-30 / 3)"
    query = f"SELECT *, 7::numeric AS item_id FROM (VALUES {rows}) t(user_id, rating)"
    table = starcast.train(postgres, "bias", query=query).trained.interactions.table()
    assert table["user"].to_list() == ["1", "1" + "0" * 40, "4"] and set(table["item"]) == {7}
    assert table["rating"].to_list() == pytest.approx([3.5, 10 / 3, 0])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (r"'\xff00'::bytea AS user_id, 3 AS rating", "'user_id' holds bytes"),
        ("1 AS user_id, 'Infinity'::numeric AS rating", "not a finite number"),
        ("1 AS user_id, 3 AS rating, interval '1 day' AS timestamp", "is not a time"),
    ],
)
def test_a_value_of_an_odd_type_is_named(postgres, columns, message):
    with pytest.raises(StarcastError, match=message):
        starcast.inspect(postgres, query=f"SELECT 1 AS item_id, {columns}")


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder that is served as the publisher's of `ml-1m`, a set of three ratings."""
    (folder := tmp_path / "site").mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    tiny = public_sets.PublicSet(
        f"http://127.0.0.1:{server.server_port}", ("ml-1m.zip",), "Be kind.", 3, 2, 12
    )
    monkeypatch.setitem(public_sets.SETS, "ml-1m", tiny)
    monkeypatch.setenv("STARCAST_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda _: None))
    yield folder
    server.shutdown()
    server.server_close()


def publish(site, last_rating):
    with zipfile.ZipFile(site / "ml-1m.zip", "w") as archive:
        archive.writestr("ml-1m/ratings.dat", f"1::1::5::9\n1::2::3::9\n2::1::{last_rating}::9\n")
        archive.writestr("ml-1m/movies.dat", "1::One::Drama\n2::Two::Comedy\n")


def test_a_set_is_downloaded_on_request_and_once(site, run):
    publish(site, 4)
    assert "starcast fetch ml-1m" in run("inspect ml-1m", status=1).err
    assert "Be kind." in run("fetch ml-1m").err
    (site / "ml-1m.zip").unlink()
    assert starcast.fetch("ml-1m").is_file()
    assert starcast.train("ml-1m", "bias").recommend(2)["title"].to_list() == ["Two"]


def test_a_wrong_download_is_not_kept(site, tmp_path):
    for spoil, message in (
        (lambda: None, "Cannot download .*not found"),
        (lambda: (site / "ml-1m.zip").write_text("<html>Log in</html>"), "cannot be read"),
        (lambda: publish(site, 2), "not ml-1m as published"),
    ):
        spoil()
        with pytest.raises(StarcastError, match=message):
            starcast.fetch("ml-1m")
        assert not list((tmp_path / "cache").iterdir())


def test_a_publishers_hash_is_checked_and_a_failure_is_retried(site, monkeypatch):
    publish(site, 4)
    whole = (site / "ml-1m.zip").read_bytes()
    hashed = replace(public_sets.SETS["ml-1m"], md5=hashlib.md5(whole).hexdigest())
    monkeypatch.setitem(public_sets.SETS, "ml-1m", hashed)
    (site / "ml-1m.zip").write_bytes(whole + b"!")
    with pytest.raises(StarcastError, match="MD5 is not the publisher's"):
        starcast.fetch("ml-1m")
    monkeypatch.setattr("pooch.core.time.sleep", lambda _: (site / "ml-1m.zip").write_bytes(whole))
    assert starcast.fetch("ml-1m").read_bytes() == whole
