"""Training on shards gives the model that one process gives. Many jobs share one `torchrun`."""

import pickle
import shutil
import subprocess
import sys
from contextlib import chdir, closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from worker_jobs import stepped_columns

import starcast
from starcast.data.events import Events
from starcast.data.workers import SINGLE_PROCESS, ProcessGroup
from starcast.io.store import open_store
from starcast.recommender import model_file

NETWORKS = ",".join(f"{name}(side=user epochs=6)" for name in ("autorec", "cf-nsvade", "rbm"))
BLEND = {
    "ratings": "r.csv",
    "model": f"blend members=bayes(sweeps=12 rank=6 components=16),{NETWORKS}",
}
EVENTS = {
    "events": "e.csv",
    "ranker": "hybrid members=item-knn,transitions,repeats,sequence(epochs=2 width=16 blocks=1)",
}
MIXED = {
    "ratings": "r.csv",
    "events": "views.csv",
    "users": "users.csv",
    "items": "films.csv",
    "model": "blend members=bayes(sweeps=9 rank=6 components=8),"
    "cf-nade(side=user plain=true hidden=8 epochs=2)",
    "ranker": "hybrid members=svd,graph,content",
}
EXACT = {
    name: {"ratings": "parts", "model": "bias", "ranker": ranker}
    for name, ranker in {"ease": "ease", "knn": "item-knn neighbours=240", "pop": "popular"}.items()
}
STORED = {"ratings": "r.csv", "db": "db", "model": "bias", "ranker": "none"}
# In each, what one worker reads would by itself lead to another guess.
GUESSED = {
    "no-header": "".join(f"{user},{user % 3},{1_600_000_000 + user}\n" for user in range(100, 110)),
    "two-forms": "user,item\n1,5.0\n1,6.0\n499,5\n499,7\n",
    "counter": "user,item,timestamp\n1,5,0\n1,6,1\n499,5,2\n499,7,3\n",
    "dates": "user,item,timestamp\n1,5,25/03/2024\n499,5,01/04/2024\n",
    "guests": "user,item\n1,5\n10,6\nguest,5\nguest,7\n",
    "weights": "user,item,weight\n1,5,0.5\n1,6,3\n10,5,\n499,5,8\n499,7,2.5\n",
}
ONE_SIDED = {"events": "sessions.csv", "ranker": "sequence epochs=1 width=8"}
WALKS = {"events": "walks.csv", "ranker": "sequence epochs=2 width=32 window=8 dropout=0"}
REFUSED = {
    "cannot be a pipe": {"ratings": "-"},
    "nmf cannot be sharded": {"ratings": "r.csv", "model": "nmf"},
    "side=item cannot be sharded": {"ratings": "r.csv", "model": "blend members=rbm(side=item)"},
    "cannot share so few users": {"ratings": [(1, 1, 4), (1, 2, 5)]},
}


def with_events(name):
    return {"ratings": "r.csv", "events": f"{name}.csv", "model": "bias", "ranker": "popular"}


def on_workers(n, folder, jobs):
    (folder / "jobs").write_bytes(pickle.dumps(jobs))
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    line = [*torchrun, f"--nproc-per-node={n}", Path(__file__).with_name("worker_jobs.py"), "jobs"]
    done = subprocess.run(line, cwd=folder, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def parts(timed):
    return starcast.split(timed)


@pytest.fixture(scope="module")
def folder(parts, films, tmp_path_factory):
    folder, ratings = tmp_path_factory.mktemp("shards"), parts[0]
    ratings.write_csv(folder / "r.csv")
    films.write_csv(folder / "films.csv")
    (folder / "parts").mkdir()
    for n in range(3):
        ratings[n::3].write_parquet(folder / "parts" / f"part-{n}.parquet")
    events = ratings.select(
        "user", "item", "timestamp", type=pl.format("t{}", pl.col("rating") // 5)
    )
    again = events.gather_every(8).with_columns(pl.col("timestamp") + 86_400)
    purchases = again.filter(pl.col("user") == 1).with_columns(type=pl.lit("buy"))
    pl.concat([events, again, purchases]).write_csv(folder / "e.csv")
    # These three leave one worker with no rows, and bring users and items that have no ratings.
    pl.DataFrame({"user": [1, 10, 1000], "item": [5, 999, 7]}).write_csv(folder / "views.csv")
    ages = pl.DataFrame({"user": [*range(100, 200), 1001]}).with_columns(age=pl.col("user") % 40)
    ages.write_csv(folder / "users.csv")
    with closing(open_store(folder / "db", to_serve=True)) as store:
        store.add_ratings([("9999", "1", 5, 1.6e9), ("99", "9998", 1, 1.6e9)])
        store.add_events([("1002", "3", None, 1.6e9)])
        store.delete("11", None)

    def stopped(job, name, at):
        return job | {"checkpoint": f"{name}.checkpoint", "checkpoint_every": 0, "stop_at": at}

    jobs = EXACT | REFUSED | {"blend": BLEND, "mixed": MIXED, "stored": STORED}
    jobs["events"] = EVENTS | {"lists": True}
    for name, text in GUESSED.items():
        (folder / f"{name}.csv").write_text(text)
        jobs[name] = with_events(name)
    sessions = pl.DataFrame({"user": [f"s{n}" for n in range(999)], "item": 1, "timestamp": 1.6e9})
    visits = ratings.head(900).select(sessions.columns).cast(sessions.schema)
    pl.concat([visits, sessions]).write_csv(folder / "sessions.csv")
    jobs["one-sided"] = ONE_SIDED
    steps = pl.int_range(8000, eager=True)
    walks = {"user": steps // 8, "item": steps % 97, "timestamp": 1_600_000_000 + 60 * steps}
    pl.DataFrame(walks).write_csv(folder / "walks.csv")
    jobs["walks"] = WALKS
    jobs["in-walks"] = stopped(WALKS, "in-walks", ("sequence", 2))
    jobs["walks-resumed"] = WALKS | {"checkpoint": "in-walks.checkpoint", "resume": True}
    jobs["in-mixed"] = stopped(MIXED, "in-mixed", ("bayes", 2))
    jobs["gathered"] = MIXED | {"gathers": True}
    jobs["in-bayes"] = stopped(BLEND, "in-bayes", ("bayes", 20))
    jobs["in-network"] = stopped(BLEND, "in-network", ("cf-nsvade side=user", 3))
    jobs["in-sequence"] = stopped(EVENTS, "in-sequence", ("sequence", 1))
    on_workers(2, folder, jobs)
    with chdir(folder):
        yield folder


@pytest.fixture(scope="module")
def lone_blend(folder):
    return starcast.train(**BLEND)


def ndcg(recommender, test):
    lists = recommender.recommend(all=True, at="last", seen=False)
    hits = lists.cast({"user": pl.Int64, "item": pl.Int64}).join(
        test.cast({"user": pl.Int64, "item": pl.Int64}), ["user", "item"]
    )
    return (1 / np.log2(hits["rank"].to_numpy() + 1)).sum()


@pytest.mark.parametrize("name", EXACT)
def test_sums_over_shards_give_the_same_model(folder, parts, name):
    two, one = starcast.load(name), starcast.train(**EXACT[name])
    assert_frame_equal(two.trained.interactions.table(), one.trained.interactions.table())
    assert_frame_equal(two.predict(parts[1]), one.predict(parts[1]), abs_tol=2e-3)
    scores = [each.recommend(all=True)["score"].to_numpy() for each in (two, one)]
    assert scores[0] == pytest.approx(scores[1], rel=0.02)


def test_a_blend_does_as_well_as_on_one_worker(lone_blend, parts, error):
    two = starcast.load("blend")
    for _, test in parts[1].group_by(pl.col("user").cast(pl.String) < "3"):  # each worker's, about
        assert error(two, test) == pytest.approx(error(lone_blend, test), abs=0.015)
    shared, alone = (each.trained.predictor.ablation[:, 0] for each in (two, lone_blend))
    assert shared == pytest.approx(alone, abs=0.015)
    assert ndcg(two, parts[1]) == pytest.approx(ndcg(lone_blend, parts[1]), rel=0.1)


def test_events_do_as_well_as_on_one_worker(folder, parts):
    two, one = starcast.load("events"), starcast.train(**EVENTS)
    tables = (each.trained.interactions.table() for each in (two, one))
    assert_frame_equal(*tables, check_row_order=False)
    assert two.ranker.lists_repeats
    assert two.ranker.type_weights == pytest.approx(one.ranker.type_weights, abs=0.1)
    assert (two.ranker.scorers[-1].user_counts == one.ranker.scorers[-1].user_counts).all()
    assert ndcg(two, parts[1]) == pytest.approx(ndcg(one, parts[1]), rel=0.1)


@pytest.mark.parametrize("name", ["events", "weights"])
def test_a_worker_lists_from_its_own_events_alone(folder, name):
    """The second model has users with no ratings, and weights whose median is everyone's."""
    whole, parts, n_events = starcast.load(name), [], 0
    for rank in range(3):
        group = ProcessGroup(rank, 3)
        own = starcast.Recommender(*model_file.read(Path(name), None, group))
        users = own.trained.interactions.all_users.labels()
        parts.append(own.recommend(users[group.share(len(users))], at=1.7e9))
        n_events += len(own.trained.interactions.events)
    log = whole.trained.interactions
    log = replace(log, events=Events(log.events.table))  # which finds its statistics afresh
    whole = starcast.Recommender(whole.trained.with_interactions(log), whole.ranker)
    assert n_events == len(log.events)
    assert_frame_equal(pl.concat(parts), whole.recommend(all=True, at=1.7e9), rel_tol=1e-3)


def test_a_workers_own_recommender_lists_as_the_file_does(folder):
    """The last worker has no event of the first type."""
    own = pl.read_parquet("events.parquet")
    expected = starcast.load("events").recommend(own["user"].unique(maintain_order=True), at=1.7e9)
    assert_frame_equal(own, expected, rel_tol=1e-3)


def test_side_information_that_only_some_workers_have(folder, parts, error):
    two, one = starcast.load("mixed"), starcast.train(**MIXED)
    assert error(two, parts[1]) == pytest.approx(error(one, parts[1]), abs=0.015)
    assert set(two.trained.users.text) == set(one.trained.users.text) >= {"1000", "1001"}
    assert two.trained.items.text.equals(one.trained.items.text)
    assert two.trained.encoders == one.trained.encoders
    updated = two.update([(7, 999, 5, 1.6e9), (5000, 3, 4, 1.6e9)])
    assert error(updated, parts[1]) == pytest.approx(error(two, parts[1]), abs=0.015)


@pytest.mark.filterwarnings("ignore:.*Skipped 2 rows with no user", "ignore:bias cannot use")
@pytest.mark.parametrize("name", GUESSED)
def test_workers_guess_at_a_file_together(folder, name):
    two, one = starcast.load(name).trained, starcast.train(**with_events(name)).trained
    assert_frame_equal(two.interactions.events.table, one.interactions.events.table)
    assert two.interactions.clocks == one.interactions.clocks
    assert two.users.text.equals(one.users.text)


def test_workers_learn_a_sequence_and_resume_to_the_same_network(folder):
    lists = (
        starcast.load("walks").recommend(all=True, n=1, at="last").cast({"user": int, "item": int})
    )
    assert (lists["item"] == 8 * (lists["user"] + 1) % 97).mean() > 0.95
    assert Path("walks-resumed.epochs").read_text().startswith("sequence 2")
    assert Path("walks-resumed").read_bytes() == Path("walks").read_bytes()


def test_a_worker_with_no_sequences_leaves_the_network_to_the_others(folder):
    two, one = (
        each.ranker.scorers[0] for each in (starcast.load("one-sided"), starcast.train(**ONE_SIDED))
    )
    assert (two.user_counts == one.user_counts).all()
    assert two.squares.any()


def test_users_with_no_ratings_do_not_stop_a_lone_process_resuming(folder):
    reports = []
    job = MIXED | {"ranker": "none", "checkpoint": "in-mixed.checkpoint", "resume": True}
    starcast.train(**job, progress=reports.append)
    assert reports[0].epoch == 3


def test_quantiles_are_exact(folder):
    values = np.random.default_rng(0).lognormal(size=1000).round(1)
    assert pickle.loads(Path("quantiles").read_bytes()) == list(
        np.quantile(values, [0, 0.05, 0.5, 1])
    )


def test_workers_step_the_items_weights_as_one_does(folder):
    weights = pickle.loads(Path("column_steps").read_bytes())
    np.testing.assert_allclose(weights, stepped_columns(SINGLE_PROCESS), rtol=1e-5)


def test_a_subclass_with_its_own_fit_does_not_inherit_sharding():
    class Own(starcast.ItemKNN):
        def fit(self, histories, rng): ...

    assert starcast.ItemKNN.can_shard and not Own.can_shard


def test_python_gets_the_whole_model_on_every_worker(folder, parts):
    gathered, written = starcast.load("gathered"), starcast.load("mixed")
    assert_frame_equal(gathered.predict(parts[1]), written.predict(parts[1]))
    assert_frame_equal(*(each.recommend(all=True, at="last") for each in (gathered, written)))


@pytest.mark.filterwarnings("ignore:bias cannot use")
def test_a_databases_rows_go_to_their_workers(folder):
    with pytest.warns(starcast.StarcastWarning, match="Left out 55 ratings"):
        two, one = starcast.load("stored").trained, starcast.train(**STORED).trained
    assert "Worker 0: Left out 55 ratings" in Path("stored.warnings").read_text()
    assert "9999" in two.users and "9998" in two.items
    assert_frame_equal(two.interactions.table(), one.interactions.table())
    assert two.dataset.position == one.dataset.position


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_sharded_says_so(folder, message):
    assert message in Path(f"{message}.error").read_text()


def test_any_number_of_workers_resume(folder, parts, error):
    def resumed(job, name):
        return job | {"checkpoint": f"{name}.checkpoint", "resume": True}

    blend = BLEND | {"ranker": "none"}
    shutil.copytree("in-bayes.checkpoint", "alone.checkpoint")
    reports = []
    starcast.train(**resumed(blend, "alone"), output="alone", progress=reports.append)
    assert reports[0].epoch == 21
    jobs = {name: resumed(blend, name) for name in ("in-bayes", "in-network")}
    sequence = resumed(EVENTS, "in-sequence") | {"stop_at": ("sequence", 2)}
    on_workers(3, folder, jobs | {"in-sequence": sequence})

    unbroken = starcast.load("blend")
    history = parts[0].filter(pl.col("user") <= 100).with_columns(pl.col("user") + 5000)
    new_users = parts[1].filter(pl.col("user") <= 100).with_columns(pl.col("user") + 5000)
    for name in ("alone", *jobs):
        model = starcast.load(name)
        assert error(model, parts[1]) == pytest.approx(error(unbroken, parts[1]), abs=0.01)
        errors = [error(each, new_users, history=history) for each in (model, unbroken)]
        assert errors[0] == pytest.approx(errors[1], abs=0.01)
    first_epochs = {
        name: Path(f"{name}.epochs").read_text().split("\n") for name in (*jobs, "in-sequence")
    }
    assert first_epochs["in-bayes"][0] == "bayes 21"
    assert "cf-nsvade side=user 1" not in first_epochs["in-network"]
    assert first_epochs["in-sequence"][0] == "sequence 1"
