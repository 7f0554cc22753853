"""`starcast train` beside another training, and beside a server under load."""

import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import serving
from processes import STARCAST, duration, measured

import starcast

ROUNDS = 5


def sharing(files: list[Path]) -> list[dict[str, str]]:
    with tempfile.TemporaryDirectory() as folder:

        def train(name: str) -> None:
            measured(*STARCAST, "train", files[0], "-o", Path(folder, name))

        def at_once(*names: str) -> float:
            started = time.perf_counter()
            with ThreadPoolExecutor() as pool:
                list(pool.map(train, names))
            return time.perf_counter() - started

        train("served")
        users = starcast.load(Path(folder, "served")).trained.users.text.to_list()
        rounds = []
        with serving.started(Path(folder, "served")) as (_, port):
            for _ in range(ROUNDS):
                alone, two, done = at_once("a"), at_once("a", "b"), threading.Event()
                load = threading.Thread(target=serving.ask_for_lists, args=(port, users, done))
                load.start()
                rounds.append((alone, two, at_once("a")))
                done.set()
                load.join()
    names = "alone", "two at once", "beside a server under load"
    return [
        {
            "": name,
            "time": duration(statistics.median(times[n] for times in rounds)),
            "over alone": f"{statistics.median(times[n] / times[0] for times in rounds):.2f}",
        }
        for n, name in enumerate(names)
    ]
