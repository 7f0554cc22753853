"""Two servers on one PostgreSQL, under load, while they are killed and the database crashes.

PYTHONPATH=tests python -P benchmarks/outages.py
"""

import random
import tempfile
import threading
import time
from itertools import count
from pathlib import Path

import httpx
from postgres import Cluster
from serving import get, rate, served, stars, wait_until

import starcast
from starcast.io.datasets import sample

KILLS, WRITERS = 20, 4


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as data:
        starcast.train(sample.ratings(), "bias").save(model := Path(folder, "model"))
        cluster = Cluster(data)
        cluster.start()
        try:
            measure(model, cluster)
        finally:
            cluster.crash()


def measure(model: Path, cluster: Cluster) -> None:
    url, numbers, done = cluster.new_database(), count(1000), threading.Event()
    acknowledged, unseen, servers = [], [], {}

    def write(user: int) -> None:
        """Each write is read back at once, from the other server."""
        while not done.is_set():
            own, other = random.sample(["steady", "killed"], 2)
            try:
                if rate(servers[own], (user, item := next(numbers), 5)).is_success:
                    acknowledged.append((user, item))
                    if item not in [
                        row["item"] for row in get(servers[other], "ratings", user=user)
                    ]:
                        unseen.append(item)
            except httpx.HTTPError, KeyError, RuntimeError:  # that server is down
                time.sleep(0.02)

    with served(model, "--db", url) as servers["steady"]:
        users = range(10**6, 10**6 + WRITERS)
        writers = [threading.Thread(target=write, args=[user]) for user in users]
        for writer in writers:
            writer.start()
        for kill in range(KILLS):
            with served(model, "--db", url) as servers["killed"]:
                time.sleep(random.uniform(0.3, 1))
                if kill == KILLS // 2:
                    cluster.crash()
                    cluster.start()
                    started, before = time.perf_counter(), len(acknowledged)
                    wait_until(lambda before=before: len(acknowledged) > before)
                    recovery = time.perf_counter() - started
                servers["killed"].process.kill()
        done.set()
        for writer in writers:
            writer.join()
        stored = {(user, item) for user in users for item in stars(servers["steady"], user)}
    lost = set(acknowledged) - stored
    print(f"{len(acknowledged):,} acknowledged, {len(lost)} lost, {len(unseen)} not seen at once")
    print(f"Writes went on {recovery:.1f} s after the database was back.")


if __name__ == "__main__":
    main()
