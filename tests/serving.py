"""A real server, in a process of its own."""

import os
import subprocess
import sys
from contextlib import contextmanager

import httpx

TOKEN, PUBLIC = "main-token", "public-token"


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
