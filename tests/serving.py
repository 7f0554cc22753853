"""Servers for the tests, and short ways to ask them."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx
from starlette.testclient import TestClient

from starcast.server.app import Config, create_app

TOKEN, PUBLIC = "main-token", "public-token"
AS_PUBLIC = {"Authorization": f"Bearer {PUBLIC}"}


@contextmanager
def served(model, *options, tokens=(TOKEN, PUBLIC), **popen):
    """A client that holds the main token. Its `process` is the server, and `link` its page."""
    environment = os.environ | dict(
        zip(("STARCAST_TOKEN", "STARCAST_PUBLIC_TOKEN"), tokens, strict=True)
    )
    command = [sys.executable, "-m", "starcast", "serve", model, "--port", "0", *options]
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, text=True, **popen
    ) as process:
        try:
            link = process.stdout.readline().strip()
            address, _, printed = link.partition("#token=")
            headers = {"Authorization": f"Bearer {printed or tokens[0]}"}
            with httpx.Client(
                base_url=address, headers=headers, timeout=60, trust_env=False
            ) as client:
                client.process, client.link = process, link
                client.get("/health").raise_for_status()
                yield client
        finally:
            process.terminate()


def in_process(model, db=None, **settings):
    """Like `served`, and far quicker to start."""
    config = Config(
        model=model, db=db or f"{model}.db", token=TOKEN, public_token=PUBLIC, **settings
    )
    return TestClient(create_app(config), headers={"Authorization": f"Bearer {TOKEN}"})


def get(api, route, **query):
    (rows, *_) = api.get(f"/api/{route}", params=query).raise_for_status().json().values()
    return rows


def rate(api, *rows):
    ratings = [
        dict(zip(("user", "item", "rating", "timestamp"), row, strict=False)) for row in rows
    ]
    return api.post("/api/ratings", json={"ratings": ratings})


def put(api, *items):
    return api.put("/api/items", json={"items": items})


def delete(api, **query):
    return api.delete("/api/ratings", params=query)


def stars(api, user):
    return {row["item"]: row["rating"] for row in get(api, "ratings", user=user)}


def wait_until(condition):
    for _ in range(600):
        if condition():
            return
        time.sleep(0.05)
    raise AssertionError("It never happened.")
