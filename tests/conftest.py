import os
import shlex
import shutil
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
from starcast.ranking.scorers.sequence.model import Sequence
from starcast.settings import Settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers fill the cores already
    os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(scope="module")
def two_threads():
    """For tests of how work is shared among threads."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(2)
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("OMP_NUM_THREADS", raising=False)
        yield
    torch.set_num_threads(before)


@pytest.fixture
def small_sample(monkeypatch, ratings):
    """For tests that only need the demo to run."""
    monkeypatch.setattr(sample, "ratings", lambda seed=0: ratings.filter(pl.col("user") <= 300))


@pytest.fixture
def one_epoch(monkeypatch):
    """Of the sequence network, for tests that only need it to run."""
    resolved = Sequence.resolved
    monkeypatch.setattr(
        Sequence, "resolved", lambda self, data: resolved(self.with_defaults(epochs=1), data)
    )


@pytest.fixture
def short_training(monkeypatch):
    """For tests that need no well-trained model. Five epochs leave one for the refit."""
    with_defaults = Settings.with_defaults

    def shortened(self, **defaults):
        passes = {name: min(defaults[name], 5) for name in defaults.keys() & {"epochs", "sweeps"}}
        return with_defaults(self, **defaults | passes)

    monkeypatch.setattr(Settings, "with_defaults", shortened)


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


@pytest.fixture(scope="session")
def run_files(tmp_path_factory, ratings, titles):
    folder = tmp_path_factory.mktemp("run")
    ratings.write_csv(folder / "r.csv")
    titles.write_csv(folder / "films.csv")
    starcast.train(folder / "r.csv", "bias", items=folder / "films.csv").save(folder / "m")
    return folder


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, run_files):
    """Runs a command line in a folder that holds r.csv, films.csv and a `bias` model, m."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(run_files, tmp_path, dirs_exist_ok=True)

    def run(line, status=0):
        monkeypatch.setattr(sys, "argv", ["starcast", *shlex.split(line)])
        with pytest.raises(SystemExit) as left:
            main()
        printed = capsys.readouterr()
        assert left.value.code == status, printed.err
        return printed

    return run
