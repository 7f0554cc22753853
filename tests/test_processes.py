"""Beside other programs, in a container, after a fork, on a Mac, and under Ctrl-C."""

import os
import resource
import signal
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
import torch

import starcast
from starcast import resources

pytestmark = pytest.mark.usefixtures("two_threads")

FORKING = """
import multiprocessing, starcast

def answer(_):
    try:
        recommender = model or starcast.load("m")
        history = [(user, item, 5) for user in range(1000, 1100) for item in range(1, 241)]
        return len(recommender.predict([(1, 1), (1000, 2)], history=history))
    except starcast.StarcastError as error:
        return str(error)

model = None
{before}
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.map_async(answer, [0]).get(40)[0])
"""
INTERRUPTING = """
import os, signal, sys

class Interrupter:
    def find_spec(self, name, *_):
        if name == "{module}":
            sys.meta_path.remove(self)
            try:
                os.kill(os.getpid(), signal.SIGINT)
                (lambda: None)()
            except KeyboardInterrupt:
                raise ImportError("as a compiled module reports it") from None

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Interrupter())
from starcast.cli import main
main()
"""
FREEING = """
import os, signal, time
import llvmlite.binding
import starcast.cli.app

class Handle(llvmlite.binding.ffi.ObjectRef):
    def _dispose(self):
        os.kill(os.getpid(), signal.SIGINT)
        (lambda: None)()
        print("freed")

class HalfMade:
    def __del__(self):
        self.missing

def run():
    half_made = HalfMade()
    Handle(1).close()
    for _ in range(600):
        time.sleep(0.1)

signal.signal(signal.SIGINT, signal.default_int_handler)
starcast.cli.app.run = run
starcast.cli.main()
"""


def python(code, *arguments):
    command = [sys.executable, "-W", "ignore", "-c", code, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def threads_in_training():
    seen = []
    rows = [(1, 1, 4), (1, 2, 5)]
    starcast.train(rows, "bias", progress=lambda _: seen.append(torch.get_num_threads()))
    return seen[-1]


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    def make(memberships, files):
        for name, text in (files | {"memberships": memberships}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        monkeypatch.setattr(resources, "MEMBERSHIPS", tmp_path / "memberships")
        monkeypatch.setattr(resources, "CGROUPS", tmp_path)

    return make


@pytest.mark.parametrize(
    ("memberships", "files"),
    [
        (
            "0::/pod/job\n",
            {
                "pod/cpu.max": "50000 100000\n",
                "pod/memory.max": "3000000000\n",
                "pod/job/cpu.max": "max 100000\n",
                "pod/job/memory.max": "max\n",
            },
        ),
        (
            "4:memory:/a/b\n2:cpu,cpuacct:/seen/from/the/host\n0::/\n",
            {
                "memory/a/memory.limit_in_bytes": "9223372036854771712\n",
                "memory/a/b/memory.limit_in_bytes": "3000000000\n",
                "cpu/cpu.cfs_quota_us": "100000\n",
                "cpu/cpu.cfs_period_us": "100000\n",
            },
        ),
    ],
    ids=["version 2", "version 1"],
)
def test_the_limits_of_nested_cgroups_count(cgroups, memberships, files):
    cgroups(memberships, files)
    assert resources.memory_limit() == 3 * 10**9
    assert threads_in_training() == 1


def test_a_cgroup_without_a_quota_leaves_every_core(cgroups):
    cgroups("1:cpu:/\n", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"})
    assert resources.cores() == len(resources.allowed_cpus())


@pytest.mark.skipif(
    sys.platform != "linux" or resources.cores() < 2, reason="needs GNU OpenMP's threads"
)
def test_threads_sleep_between_kernels_while_other_programs_need_the_cores():
    """A thread that sleeps gives up its core, which the system counts. One that spins does not."""
    regions, sleeps, numbers = 300, [], torch.ones(2**17)

    def count_sleeps(_):
        time.sleep(0.3)  # for the load to be noticed
        before = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
        for _ in range(regions):
            numbers.mul_(1)
            sum(range(10_000))
        sleeps.append(resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw - before)

    with ExitStack() as rivals:
        for _ in resources.allowed_cpus():
            rival = rivals.enter_context(subprocess.Popen([sys.executable, "-c", "while True: 0"]))
            rivals.callback(rival.kill)
        starcast.train([(1, 1, 4), (1, 2, 5)], "bias", progress=count_sleeps)
    assert sleeps[-1] > regions / 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize(
    ("before", "answer"),
    [
        ("", "2"),
        ("model = starcast.load('m')", "2"),
        ("import torch; torch.ones(2**20).sum(); model = starcast.load('m')", "2"),
        ("model = starcast.load('m'); model.predict([(1, 1)])", "spawn"),
        ("import polars; polars.read_csv('r.csv').group_by('user').len()", "spawn"),
    ],
)
def test_a_forked_child_answers_or_names_the_remedy(run, before, answer):
    run("train r.csv --items films.csv --model nmf --set epochs=1 -o m")
    ran = python(FORKING.format(before=before))
    assert answer in ran.stdout, ran.stderr


def test_on_a_mac_numba_keeps_away_from_openmp():
    code = "import numba, torch, sys; sys.platform = 'darwin'; import starcast.kernels.jit"
    assert python(f"{code}; print(numba.config.THREADING_LAYER)").stdout == "workqueue\n"


@pytest.mark.parametrize("module", ["typer", "numpy", "polars", "torch"])
def test_ctrl_c_during_an_import_stops_cleanly(run, module):
    ran = python(INTERRUPTING.format(module=module), "train", "r.csv", "-o", "x")
    assert ran.returncode == 128 + signal.SIGINT
    assert "Stopped" in ran.stderr and "Traceback" not in ran.stderr


def test_ctrl_c_waits_while_the_compiler_frees_memory():
    ran = python(FREEING)
    assert ran.returncode == 128 + signal.SIGINT
    assert ran.stdout == "freed\n"
    assert ran.stderr == "Stopped. No file was left half written.\n"
