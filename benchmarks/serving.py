"""`starcast serve` under load, from a generator on the same cores."""

import asyncio
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil

import starcast

CONNECTIONS, WRITES = 16, 0.1
SHORT, LONG = 15, 90  # seconds
HEADERS = "HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer benchmark\r\n"


def serving(files: list[Path]) -> list[dict[str, str]]:
    with tempfile.TemporaryDirectory() as folder:
        recommender = starcast.train(files[0])
        recommender.save(model := Path(folder, "model"))
        dataset = recommender.trained.interactions
        return measure(model, dataset.users.text.to_list(), dataset.items.text.to_list(), LONG)


def measure(model: Path, users: list[str], items: list[str], long: float) -> list[dict[str, str]]:
    rng = random.Random(0)

    def listing() -> str:
        return _list_for(rng.choice(users))

    def mixed() -> str:
        if rng.random() > WRITES:
            return listing()
        rating = {"user": rng.choice(users), "item": rng.choice(items), "rating": rng.randint(1, 5)}
        body = json.dumps({"ratings": [rating]})
        kind = f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n"
        return f"POST /api/ratings {HEADERS}{kind}\r\n{body}"

    loads = [("`/health`", lambda: f"GET /health {HEADERS}\r\n", SHORT), ("lists", listing, SHORT)]
    loads += [(f"with writes, part {part} of 3", mixed, long / 3) for part in (1, 2, 3)]
    rows = []
    with started(model) as (pid, port):
        for name, request, seconds in loads:
            reads, times, errors = asyncio.run(_load(port, request, seconds))
            memory = re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
            rows.append(
                {
                    "": name,
                    "reads a second": f"{reads / seconds:,.0f}",
                    "p99": f"{1000 * np.percentile(times, 99):.0f} ms",
                    "errors": str(errors),
                    "memory after": f"{int(memory[1]) / 1000:.0f} MB",
                }
            )
    return rows


def shared_memory(model: Path, users: list[str], workers: int) -> float:
    """The bytes of all a server's processes after a load of lists, with shared pages once."""
    with started(model, "--workers", str(workers)) as (pid, port):
        for _ in range(SHORT):  # new connections, which each worker gets some of
            asyncio.run(_load(port, lambda: _list_for(random.choice(users)), 1))
        server = psutil.Process(pid)
        return sum(x.memory_full_info().pss for x in (server, *server.children(recursive=True)))


@contextmanager
def started(model: Path, *options: str) -> Iterator[tuple[int, int]]:
    """A server's process id and port, once it answers."""
    command = [sys.executable, "-m", "starcast", "serve", model, "--port", "0", *options]
    environment = os.environ | {"STARCAST_TOKEN": "benchmark"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = int(re.search(r":(\d+)/", server.stdout.readline())[1])
            asyncio.run(_load(port, lambda: _list_for("nobody"), 0.1))
            yield server.pid, port
        finally:
            server.terminate()


def ask_for_lists(port: int, users: list[str], done: threading.Event) -> None:
    while not done.is_set():
        asyncio.run(_load(port, lambda: _list_for(random.choice(users)), 1))


def _list_for(user: str) -> str:
    return f"GET /api/recommend?user={user} {HEADERS}\r\n"


async def _load(
    port: int, request: Callable[[], str], seconds: float
) -> tuple[int, list[float], int]:
    """The number of GET requests, the time of every request, and the number that failed."""
    done, end = [], time.perf_counter() + seconds

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while (started := time.perf_counter()) < end:
            writer.write((text := request()).encode())
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            done.append(
                (text.startswith("GET"), time.perf_counter() - started, head[9:12] != b"200")
            )
        writer.close()

    await asyncio.gather(*(client() for _ in range(CONNECTIONS)))
    reads, times, failures = zip(*done, strict=True)
    return sum(reads), list(times), sum(failures)
