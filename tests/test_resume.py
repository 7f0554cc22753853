"""Checkpoints: a run that is stopped anywhere ends as an unbroken one does."""

from itertools import count
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import starcast
from starcast import StarcastError
from starcast.data.arrays import to_arrays
from starcast.training import checkpoint


class Stop(KeyboardInterrupt):
    pass


def train(ratings, model, folder=None, stop_at=None, **options):
    """The recommender, or None if it was stopped at that report; and the reports."""
    reports = []

    def listen(report):
        reports.append(report)
        if len(reports) == stop_at:
            raise Stop

    saving = {"checkpoint": folder, "checkpoint_every": 0, "resume": True} if folder else {}
    try:
        return starcast.train(ratings, model, progress=listen, **saving | options), reports
    except Stop:
        return None, reports


def assert_same(actual, expected):
    assert actual.trained.origin == expected.trained.origin
    np.testing.assert_equal(*(r.trained.predictor.arrays() for r in (actual, expected)))
    np.testing.assert_equal(*(to_arrays(r.trained.calibrator) for r in (actual, expected)))


@pytest.fixture(scope="module")
def few(timed):
    return timed.filter(pl.col("user") <= 150)


@pytest.mark.parametrize(
    "model",
    [
        "bayes sweeps=6",
        "autorec epochs=15 hidden_dropout=0.1",
        "autorec epochs=30 side=user patience=1 l2=1",
        "cf-nade epochs=15 hidden=64,32",
        "cf-nsvade epochs=15 averaging=0.5",
        "rbm epochs=15",
        "nmf epochs=15",
        starcast.Blend(members=["bayes sweeps=1", "autorec epochs=3", "bias", "nmf epochs=2"]),
    ],
    ids=str,
)
def test_a_run_that_is_stopped_at_every_pass_ends_alike(model, few, tmp_path):
    expected, reports = train(few, model)
    last = None
    for turns in count():
        heard = []

        def listen(report, last=last, heard=heard):
            heard.append(report)
            if last is None or reports.index(report) > reports.index(last):
                raise Stop

        try:
            saving = {"checkpoint": tmp_path, "checkpoint_every": 0, "resume": True}
            resumed = starcast.train(few, model, progress=listen, **saving)
            break
        except Stop:
            last = heard[-1]
        assert len(heard) <= 6 and turns <= len(reports), "it began again"
    assert_same(resumed, expected)


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"seed": 1}, "seed"), ({"model": "nmf rank=3"}, "settings"), ({"rows": 1}, "data")],
)
def test_another_job_is_not_resumed(change, cause, few, tmp_path):
    train(few, "nmf", tmp_path, stop_at=3)
    saved = {file: file.read_bytes() for file in tmp_path.iterdir()}
    job = {"ratings": few[change.pop("rows", 0) :], "model": "nmf", "folder": tmp_path} | change
    with pytest.raises(StarcastError, match=f"differs from this one in its {cause}\\b"):
        train(**job)
    assert saved == {file: file.read_bytes() for file in tmp_path.iterdir()}
    assert_same(train(**job, resume=False)[0], train(**job | {"folder": None})[0])


@pytest.mark.parametrize("name", [checkpoint.JOB, f"model*{checkpoint.STATE}"])
def test_a_damaged_checkpoint_is_named(name, few, tmp_path):
    train(few, "nmf", tmp_path, stop_at=3)
    (file,) = tmp_path.glob(name)
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(StarcastError, match=r"is damaged\. Leave out resume=True"):
        train(few, "nmf", tmp_path)


def test_a_short_run_saves_nothing_and_other_files_stay(few, tmp_path):
    starcast.train(few, "nmf", checkpoint=tmp_path / "unused")
    (tmp_path / "notes.txt").touch()
    train(few, "nmf", tmp_path, stop_at=3)
    checkpoint.clear(tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]


def test_a_checkpoint_that_cannot_be_written_does_not_end_the_run(few, write):
    with pytest.warns(starcast.StarcastWarning, match="goes on without this checkpoint"):
        assert_same(train(few, "nmf", write("a file") / "folder")[0], train(few, "nmf")[0])


def test_the_command_resumes_and_tidies_up(run, monkeypatch):
    line, offer, offers = (
        "train r.csv --model nmf --checkpoint-every 0 -o",
        checkpoint.Checkpoint.offer,
        count(),
    )
    assert "starting afresh" in run(f"{line} whole --resume").err

    def interrupted(self, state):
        offer(self, state)
        if next(offers) == 6:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint.Checkpoint, "offer", interrupted)
    assert "with --resume goes on from broken.checkpoint" in run(f"{line} broken", 130).err
    said = run(f"{line} broken --resume").err
    assert "to resume from" in said and "epoch 7/" in said
    assert Path("broken").read_bytes() == Path("whole").read_bytes()
    assert not list(Path().glob("*.checkpoint"))
