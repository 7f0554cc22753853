"""The commands under torchrun. `test_sharding.py` checks the models that workers train."""

import os
import socket
import subprocess
import sys
import time

import polars as pl
import psutil
import pytest
from polars.testing import assert_frame_equal

import starcast
from starcast.training.checkpoint import STATE

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
STARCAST = [*TORCHRUN, "-m", "starcast"]
TRAIN = [*STARCAST, "train", "r.csv", "--effort=quick", "--ranker=svd", "--device=cpu"]


@pytest.fixture(scope="module")
def parts(timed):
    return starcast.split(timed)


@pytest.fixture(scope="module")
def folder(parts, tmp_path_factory):
    """With r.csv, and the model of an unbroken run."""
    folder = tmp_path_factory.mktemp("workers")
    parts[0].write_csv(folder / "r.csv")
    done = subprocess.run([*TRAIN, "-o", "whole"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count(f"Read {len(parts[0]):,} ratings from 1 to 5, by 500 users") == 1
    assert done.stderr.count("on 2 workers") == 1
    return folder


def test_the_default_blend_takes_the_user_side(folder):
    _, network = starcast.load(folder / "whole").trained.model.members
    assert network.side == "user"


def test_lists_come_as_a_folder_of_parts(folder):
    (folder / "lists").mkdir()
    (folder / "lists" / "part-00002-of-00003.parquet").write_text("of an earlier run")
    line = [*STARCAST, "recommend", "whole", "--all", "--at=last", "-o", "lists"]
    subprocess.run(line, cwd=folder, check=True, capture_output=True)
    names = ["_SUCCESS", "part-00000-of-00002.parquet", "part-00001-of-00002.parquet"]
    assert sorted(file.name for file in (folder / "lists").iterdir()) == names
    alone = starcast.load(folder / "whole").recommend(all=True, at="last")
    assert_frame_equal(pl.read_parquet(folder / "lists"), alone, rel_tol=1e-3)


def test_parts_do_not_go_among_other_files(run, monkeypatch):
    for name, value in {"TORCHELASTIC_RUN_ID": "none", "RANK": "0", "WORLD_SIZE": "1"}.items():
        monkeypatch.setenv(name, value)
    assert "new or empty folder" in run("recommend m --all -o .", 1).err
    assert "--all and -o FOLDER" in run("recommend m --user 1", 2).err


def test_each_machine_hears_why_another_stopped(folder):
    """Without torchrun, which on one machine would end the other worker at once."""
    (folder / "bad.csv").write_text("user,item,rating\n1,1,4\n1,2,3\n2,1,5\n2,2,five\n")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    shared = {"TORCHELASTIC_RUN_ID": "none", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "1"}
    shared |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    line = [sys.executable, "-m", "starcast", "train", "bad.csv", "-o", "bad", "--device=cpu"]
    workers = [
        subprocess.Popen(
            line,
            cwd=folder,
            env=os.environ | shared | {"RANK": rank},
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    ]
    for worker in workers:
        assert "bad.csv, line 5: the rating 'five'" in worker.communicate(timeout=120)[1]
        assert worker.returncode == 1


def test_a_workers_death_ends_the_job_and_it_resumes(folder):
    line, saved = [*TRAIN, "-o", "broken"], folder / "broken.checkpoint"
    with subprocess.Popen(
        [*line, "--checkpoint-every=0"], cwd=folder, stderr=subprocess.PIPE, text=True
    ) as job:
        while not any(saved.glob(f"member-0*{STATE}")) and job.poll() is None:
            time.sleep(0.005)
        launcher = psutil.Process(job.pid)
        launcher.suspend()  # or it may end the other worker before that has said why
        leader, second = sorted(launcher.children(), key=lambda each: each.environ()["RANK"])
        second.kill()
        deadline = time.monotonic() + 60
        while leader.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
            time.sleep(0.05)
        launcher.resume()
        assert "Error: Another worker has stopped" in job.communicate()[1]
    assert job.returncode and not (folder / "broken").exists()
    subprocess.run([*line, "--resume"], cwd=folder, check=True, capture_output=True)
    assert (folder / "broken").read_bytes() == (folder / "whole").read_bytes()
    assert not saved.exists()


def test_other_commands_refuse_to_run_in_every_worker(run, monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "none")
    assert "only train" in run("tune r.csv --model bias", 2).err
