"""Outputs: what they may replace, who can read them, and what two writers or a kill leave."""

import os
import resource
import signal
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import starcast
from starcast import StarcastError
from starcast.io.store import open_store

COMMAND = [sys.executable, "-m", "starcast"]
KILLED_WHILE_SAVING = """
import os, signal, starcast
os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
starcast.load("m").save("killed")
"""


def contents():
    return {path: path.read_bytes() for path in Path().iterdir() if not path.name.endswith("-shm")}


def started(line):
    return subprocess.Popen([*COMMAND, *line.split()], stderr=subprocess.PIPE, text=True)


@pytest.mark.parametrize("name", ["m.db", "m.db-wal", "notes.json", "old.zip", "x.sqlite", "plain"])
def test_a_model_replaces_only_a_model(run, name):
    with (
        closing(open_store(Path("m.db"), to_serve=True)),
        closing(sqlite3.connect("x.sqlite")) as other,
    ):
        other.execute("CREATE TABLE t (x)")
        for data_file in ("notes.json", "old.zip", "plain"):
            Path(data_file).write_text('[1,2,3,4{"starcast": 1}]')
        before = contents()
        for line in ("train r.csv --model bias", "update m r.csv"):
            assert "Choose another name" in run(f"{line} -o {name}", 1).err
        with pytest.raises(StarcastError, match="Choose another name"):
            starcast.load("m").save(name)
        assert contents() == before


@pytest.mark.parametrize("kind", ["model", "database"])
@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("recommend m --all -o out.csv", "out.csv"),
        ("predict m r.csv -o out.parquet", "out.parquet"),
        ("evaluate r.csv --model bias --report out.html", "out.html"),
        ("reproduce autorec r.csv --quick -o out.html", "out.html"),
    ],
)
def test_no_output_replaces_a_model_or_a_database(run, kind, line, name):
    if kind == "model":
        Path(name).write_bytes(Path("m").read_bytes())
    else:
        open_store(Path(name), to_serve=True).close()
    before = contents()
    assert f"is a {kind}" in run(line, 1).err
    assert contents() == before


def test_a_model_replaces_a_model_of_any_name_or_an_empty_file(run):
    Path("m.csv").write_bytes(Path("m").read_bytes())
    Path("empty").touch()
    for name in ("m.csv", "empty"):
        run(f"train r.csv --model bias -o {name}")


def test_updates_at_once_all_count(run):
    for user in ("a", "b"):
        Path(f"{user}.csv").write_text(f"user,item,rating\n{user},1,5\n")
    updates = [started(f"update m {user}.csv -o m") for user in ("a", "b")]
    assert [(each.communicate(), each.returncode)[1] for each in updates] == [0, 0]
    assert {"a", "b"} <= set(starcast.load("m").trained.users.text)


def test_beside_a_training_an_update_waits_and_another_training_is_refused(run, ratings):
    os.mkfifo("slow.csv")
    Path("new.csv").write_text("user,item,rating\nnew,1,5\n")
    with started("train slow.csv --model bias -o m") as training:
        with Path("slow.csv").open("w") as pipe:  # it opens once the training reads
            update = started("update m new.csv -o m")
            first_words = update.stderr.readline()
            refusal = subprocess.run(
                [*COMMAND, "train", "r.csv", "--model", "bias", "-o", "m"], capture_output=True
            )
            pipe.write(ratings[:100].write_csv())
        update.communicate()
        training.communicate()
    assert starcast.inspect("m")["ratings"] == 101 and "Waiting" in first_words
    assert refusal.returncode == 1 and b"Another command is writing" in refusal.stderr


def test_saving_undoes_no_other_programs_update(run):
    mine, theirs = starcast.load("m"), starcast.load("m")
    theirs.update([("a", 1, 5)]).save("m")
    with pytest.raises(StarcastError, match="changed since it was loaded"):
        mine.update([("b", 1, 5)]).save("m")
    theirs.save("m")  # its own it may undo
    (trained := starcast.train("r.csv", "bias")).save("m")
    starcast.load("m").update([("a", 1, 5)]).save("m")
    with pytest.raises(StarcastError, match="changed since"):
        trained.update([("b", 1, 5)]).save("m")


def test_the_next_writer_removes_what_a_killed_one_left(run):
    before = set(Path().iterdir())
    assert subprocess.run([sys.executable, "-c", KILLED_WHILE_SAVING]).returncode == -signal.SIGKILL
    assert set(Path().iterdir()) > before
    starcast.load("m").save("m")
    assert set(Path().iterdir()) == before


def test_a_live_writers_draft_is_left_alone(run):
    def lists(done, total):
        starcast.load("m").save("m")

    starcast.load("m").recommend(all=True, output="all.parquet", progress=lists)
    assert Path("all.parquet").exists()


def test_the_folder_is_synced_after_the_rename(run, monkeypatch):
    synced = []
    monkeypatch.setattr(
        os,
        "fsync",
        lambda file: synced.append((stat.S_ISDIR(os.fstat(file).st_mode), Path("n").exists())),
    )
    starcast.load("m").save("n")
    assert synced == [(False, False), (True, True)]


@pytest.mark.parametrize(("before", "after"), [(None, 0o600), (0o600, 0o600), (0o644, 0o640)])
def test_a_model_file_is_never_everyones_to_read(run, before, after):
    if before:
        Path("m").chmod(before)
    starcast.load("m").save("m")
    assert stat.S_IMODE(Path("m").stat().st_mode) == after


@pytest.mark.parametrize("name", ["all.parquet", "all.csv", "all.jsonl"])
def test_a_full_disk_gets_one_line(run, name):
    before = contents()
    ran = subprocess.run(
        [*COMMAND, "recommend", "m", "--all", "-o", name],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**12, 2**12)),
        capture_output=True,
        text=True,
    )
    assert ran.stderr.startswith(f"Error: Cannot write {name}: File too large")
    assert ran.returncode == 1 and len(ran.stderr.splitlines()) == 1 and contents() == before
