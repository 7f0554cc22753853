import os
import shlex
import sys
import tempfile

import numpy as np
import polars as pl
import pytest
from hypothesis import settings
from postgres import INITDB, Cluster

import starcast
from starcast.cli import main
from starcast.io.datasets import sample

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def films():
    return sample.films()


@pytest.fixture(scope="session")
def titles(films):
    return films.drop("genre")


@pytest.fixture(scope="session")
def ratings():
    """About 20,000 generated ratings, with planted tastes in genres."""
    return sample.ratings().filter(pl.col("user") <= 500)


@pytest.fixture(scope="session")
def timed(ratings):
    """The same in four sittings for each user, months apart, each with a mood of its own."""
    rng, users = np.random.default_rng(0), ratings["user"].to_numpy()
    sittings = rng.integers(0, 4, len(ratings))
    starts = 1_500_000_000 + 600 * rng.integers(5000, 15_000, (501, 4)).cumsum(1)
    stars = ratings["rating"] + rng.choice([-1, 0, 1], (501, 4), p=[0.2, 0.6, 0.2])[users, sittings]
    times = starts[users, sittings] + rng.integers(0, 600, len(ratings))
    return ratings.with_columns(rating=stars.clip(1, 5), timestamp=times)


@pytest.fixture(scope="session")
def halves(ratings):
    return starcast.split(ratings)


@pytest.fixture(scope="session")
def error():
    def rmse(recommender, test, **options):
        predicted = recommender.predict(test, **options)["prediction"]
        return float(np.sqrt(((predicted - test["rating"]) ** 2).mean()))

    return rmse


@pytest.fixture(scope="session")
def cluster():
    if not INITDB and not os.environ.get("STARCAST_TEST_EVERYTHING"):
        pytest.skip("PostgreSQL is not installed")
    with tempfile.TemporaryDirectory() as folder:
        cluster = Cluster(folder)
        cluster.start()
        yield cluster
        cluster.crash()


@pytest.fixture(params=["sqlite", "postgres"])
def db(request, tmp_path):
    """An empty database of each kind."""
    if request.param == "sqlite":
        return str(tmp_path / "db")
    return request.getfixturevalue("cluster").new_database()


@pytest.fixture
def write(tmp_path):
    def write(content, name="ratings.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, ratings, titles):
    """Runs a command line in a folder that holds r.csv, films.csv and a `bias` model, m."""
    monkeypatch.chdir(tmp_path)
    ratings.write_csv("r.csv")
    titles.write_csv("films.csv")
    starcast.train("r.csv", "bias", items="films.csv").save("m")

    def run(line, status=0):
        monkeypatch.setattr(sys, "argv", ["starcast", *shlex.split(line)])
        with pytest.raises(SystemExit) as left:
            main()
        printed = capsys.readouterr()
        assert left.value.code == status, printed.err
        return printed

    return run
