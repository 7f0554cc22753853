import os
import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import safetensors.numpy

import starcast
from starcast import StarcastError
from starcast.data.arrays import Stream
from starcast.io import tensors

STORED = Path(__file__).parent / "stored"


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "m.starcast"
    starcast.train([(1, 1, 4), (1, 2, 5), (2, 1, 3)], "bias").save(path)
    return path


@pytest.mark.parametrize("path", sorted(STORED.glob("*.starcast")), ids=lambda path: path.stem)
def test_files_of_every_released_format_answer_as_they_did(path):
    expected = pl.read_csv(path.with_suffix(".csv"))
    history = [(999, 1, 5), (999, 50, 1)]
    lists = starcast.load(path).recommend([1, 999], n=3, history=history, at="last")
    assert lists.select("user", "item", "title").equals(expected.select("user", "item", "title"))
    np.testing.assert_allclose(lists["score"], expected["score"], rtol=1e-2)
    np.testing.assert_allclose(lists["prediction"], expected["prediction"], atol=1e-3)


def test_the_present_format_has_a_stored_file():
    assert list(STORED.glob(f"format-{tensors.FORMAT_VERSION}-*.starcast"))


def test_no_damage_goes_unnoticed(saved):
    whole = saved.read_bytes()
    for place in range(len(whole)):
        flipped = whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :]
        for content in (flipped,) if place % 7 else (flipped, whole[:place]):
            saved.write_bytes(content)
            with pytest.raises(StarcastError, match=r"damaged|not a Starcast model|newer"):
                starcast.load(saved, mmap=place % 2 == 1)


@pytest.mark.parametrize(
    "content",
    [b"", b"user,item,rating\n", pickle.dumps({}), safetensors.numpy.save({"a": np.ones(3)})],
    ids=["empty", "csv", "pickle", "other safetensors"],
)
def test_a_foreign_file_is_named(write, content):
    with pytest.raises(StarcastError, match="not a Starcast model"):
        starcast.load(write(content))


def test_a_file_that_lacks_an_array_is_damaged(saved):
    header, arrays = tensors.load(saved)
    del arrays["model.items"]
    tensors.save(saved, header, arrays)
    with pytest.raises(StarcastError, match="damaged"):
        starcast.load(saved)


def test_a_newer_file_asks_for_an_upgrade(saved, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(tensors, "FORMAT_VERSION", tensors.FORMAT_VERSION + 1)
        tensors.save(saved, {}, {})
    with pytest.raises(StarcastError, match="Upgrade Starcast"):
        starcast.load(saved)


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_and_nothing_else(saved, monkeypatch, failure):
    def fail(_):
        raise failure

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises((StarcastError, KeyboardInterrupt)):
        starcast.train([(5, 5, 5)], "bias").save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_a_stored_file_of_format_2_keeps_its_deletions():
    with pytest.warns(starcast.StarcastWarning, match="Left out 1 rating, deleted"):
        starcast.load(STORED / "format-2-bias.starcast").update([(2, 1, 5)])


def other_model():
    return starcast.train([(1, 1, 1), (1, 2, 2), (2, 1, 2)], "bias")


def test_a_mapped_file_answers_the_same_even_once_it_is_replaced(saved):
    expected, mapped = starcast.load(saved).recommend(2), starcast.load(saved, mmap=True)
    other_model().save(saved)
    assert mapped.recommend(2).equals(expected)
    assert not starcast.load(saved, mmap=True).recommend(2).equals(expected)


def test_a_mapped_file_that_is_overwritten_gives_no_answer(saved, tmp_path):
    in_memory, mapped = starcast.load(saved), starcast.load(saved, mmap=True)
    expected = in_memory.predict([(2, 2)])
    with saved.open("r+b") as file:
        file.write(saved.read_bytes())
    os.utime(saved, ns=(0, 0))  # the clock may not have ticked
    for ask in (
        lambda: mapped.predict([(2, 2)]),
        lambda: mapped.recommend(2, output=tmp_path / "lists.csv"),
        lambda: mapped.save(tmp_path / "copy"),
    ):
        with pytest.raises(StarcastError, match="overwritten while it was in use"):
            ask()
    assert in_memory.predict([(2, 2)]).equals(expected)


def test_the_library_reads_what_was_written_in_streams(tmp_path):
    table = np.arange(12.0).reshape(4, 3)
    whole = {"a": np.arange(3, dtype=np.int8), "b": table, "c": np.array(True), "d": table[:0]}
    stream = Stream(table.dtype, table.shape, iter([table[:1], table[1:1], table[1:]]))
    tensors.save(tmp_path / "whole", {}, whole)
    tensors.save(tmp_path / "streamed", {}, whole | {"b": stream})
    assert (tmp_path / "streamed").read_bytes() == (tmp_path / "whole").read_bytes()
    np.testing.assert_equal(safetensors.numpy.load_file(tmp_path / "streamed"), whole)
    assert all(array.flags.aligned for array in tensors.load(tmp_path / "streamed")[1].values())


def test_a_stream_that_ends_early_replaces_nothing(saved):
    before = saved.read_bytes()
    with pytest.raises(AssertionError, match="do not fit"):
        tensors.save(saved, {}, {"a": Stream(np.dtype(float), (4,), [np.ones(3)])})
    assert saved.read_bytes() == before
