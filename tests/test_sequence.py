"""The sequence network: what it learns, and that its NumPy form is the one that was trained."""

import numpy as np
import polars as pl
import pytest
import torch

import starcast
from starcast.data.query import Query
from starcast.data.vectors import widened
from starcast.ranking.scorers.sequence import model as sequence
from starcast.ranking.scorers.sequence import train
from starcast.recommender.fitting import training_histories
from starcast.training.run import Run

START, DAY, N_ITEMS = 1_700_000_000, 86_400, 97
SMALL = "sequence epochs=6 width=32 window=8 dropout=0"


@pytest.fixture(scope="module")
def walks():
    """The next item is one further after a minute, and ten further after a day."""
    rng, rows = np.random.default_rng(0), []
    for user in range(2000):
        item, time = int(rng.integers(N_ITEMS)), START
        for is_late in rng.random(10) < 0.5:
            rows.append((user, item, time))
            item, time = (item + (10 if is_late else 1)) % N_ITEMS, time + (DAY if is_late else 60)
    return pl.DataFrame(rows, ["user", "item", "timestamp"], orient="row")


@pytest.fixture(scope="module")
def recommender(walks):
    return starcast.train(events=walks, ranker=SMALL)


def best(recommender, item, wait):
    history = pl.DataFrame({"item": [item], "timestamp": [START]})
    return recommender.recommend(history=history, n=1, at=START + wait)["item"][0]


def test_it_hears_the_gap_until_the_query(recommender):
    assert [best(recommender, 20, wait) for wait in (60, DAY, 900 * DAY)] == [21, 30, 30]


def test_numpy_and_pytorch_agree(recommender):
    trained, (network,) = recommender.trained, widened(recommender.ranker.scorers)
    histories = training_histories(trained.dataset, trained.levels)
    trainer = train.Trainer(
        starcast.Sequence(window=8).resolved(histories), histories, Run(), network
    )
    trainer.dtype, trainer.masks = torch.float32, None
    ends, lengths = np.array([9, 13]), np.array([8, 3])
    windows = sequence.Windows.of(histories, trainer.gaps, ends, lengths, trainer.gaps[ends])
    targets = np.column_stack([windows.items[:, 1:], histories.items[ends]])
    tensors = sequence.Windows(
        *(torch.as_tensor(x).long() for x in windows[:3]), *map(torch.as_tensor, windows[3:])
    )
    loss = trainer.loss(
        trainer.weights, tensors, torch.as_tensor(targets.ravel()), torch.arange(N_ITEMS)
    )

    expected = 0.0
    for end, length in zip(ends, lengths, strict=True):
        for last in range(end - length + 1, end + 1):
            user, first = histories.users[last], end - length
            own = histories[np.arange(histories.user_bounds()[user], last)].of_users(
                np.array([user])
            )
            query = Query.of_histories(own, histories.times[[last]])
            cut = sequence.SequenceNetwork(
                **vars(network) | {"weights": shortened(network.weights, last - first)}
            )
            expected += np.log1p(1 / cut.score(query)[0, histories.items[last]])
    assert loss.item() * train.BATCH_SIZE == pytest.approx(expected, rel=1e-3)


def shortened(weights, window):
    blocks = [
        sequence.Block(**vars(b) | {"mixing": np.append(b.mixing[:window], np.float32(0))})
        for b in weights.blocks
    ]
    return sequence.Weights(**vars(weights) | {"blocks": blocks})


def test_an_update_goes_on_from_its_weights(recommender):
    rows = [
        (user, item, START + 60 * k)
        for user in range(5000, 6500)
        for k, item in enumerate([50, 500, 51])
    ]
    updated = recommender.update(
        events=pl.DataFrame(rows, ["user", "item", "timestamp"], orient="row")
    )
    history = pl.DataFrame({"item": [50], "timestamp": [START]})
    assert 500 in updated.recommend(history=history, n=2, at=START + 60)["item"]
    assert best(updated, 20, DAY) == 30


def test_a_stopped_run_resumes_to_the_same_weights(walks, recommender, tmp_path):
    def stop(state):
        if state.part == "sequence" and state.epoch == 3:
            raise KeyboardInterrupt

    options = {
        "events": walks,
        "ranker": SMALL,
        "checkpoint": tmp_path / "c",
        "checkpoint_every": 0,
    }
    with pytest.raises(KeyboardInterrupt):
        starcast.train(**options, progress=stop)
    reports = []
    resumed = starcast.train(**options, resume=True, progress=reports.append)
    assert reports[0].epoch == 3
    np.testing.assert_array_equal(
        *(each.ranker.scorers[0].weights.items for each in (resumed, recommender))
    )


@pytest.mark.parametrize("is_planted", [True, False])
def test_the_hybrid_keeps_it_only_where_it_gains(walks, monkeypatch, is_planted):
    monkeypatch.setattr(sequence, "MIN_TRANSITIONS", 0)
    noise = np.random.default_rng(0).integers(0, 400, len(walks))
    log = walks if is_planted else walks.with_columns(item=noise)
    facts = starcast.inspect(starcast.train(events=log, effort="quick"))
    assert ("sequence" in facts["scorers"]) == is_planted
