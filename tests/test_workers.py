"""Two workers under torchrun, each in a process of its own."""

import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import starcast
from starcast.training.checkpoint import STATE

MEMBERS = "bayes(sweeps=24),autorec,cf-nade(epochs=20),cf-nsvade(epochs=20),rbm(epochs=20)"
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
TRAIN = [
    *TORCHRUN,
    "-m",
    "starcast",
    "train",
    "r.csv",
    "--set",
    f"members={MEMBERS}",
    "--device=cpu",
]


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
    assert done.stderr.count("Read ") == done.stderr.count("on 2 workers") == 1
    return folder


def test_two_workers_do_as_well_as_one(folder, parts, error):
    two, one = (
        starcast.load(folder / "whole"),
        starcast.train(folder / "r.csv", f"blend members={MEMBERS}", threads=1),
    )
    assert error(two, parts[1]) == pytest.approx(error(one, parts[1]), abs=0.005)
    shared, alone = (each.trained.predictor.ablation[:, 0] for each in (two, one))
    assert shared == pytest.approx(alone, abs=0.02)
    assert shared[0] == alone[0], "bayes draws the same numbers"
    assert (shared[1:] != alone[1:]).all(), "each worker has dropout of its own"


def test_a_workers_death_ends_the_job_and_it_resumes(folder):
    line, saved = [*TRAIN, "-o", "broken"], Path(folder, "broken.checkpoint", f"member-2{STATE}")
    with subprocess.Popen(
        [*line, "--checkpoint-every=0"], cwd=folder, stderr=subprocess.PIPE, text=True
    ) as job:
        while not saved.exists() and job.poll() is None:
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
    assert not saved.parent.exists()


def test_other_commands_refuse_to_run_in_every_worker(run, monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "none")
    assert "only train" in run("tune r.csv --model bias", 2).err
