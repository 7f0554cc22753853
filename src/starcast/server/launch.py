"""`serve`: checks, tokens, and the workers."""

import multiprocessing
import os
import secrets
import socket
import sys
from collections.abc import Callable
from contextlib import closing
from functools import partial
from numbers import Real
from tempfile import TemporaryDirectory

import uvicorn
from uvicorn.supervisors import Multiprocess

from starcast.errors import StarcastError, check_whole, option
from starcast.io.files import FilePath, as_path
from starcast.io.store import open_store
from starcast.io.tabular.sql import is_url
from starcast.recommender.api import load
from starcast.server.app import Config, create_app, worker
from starcast.server.tracking import SHARE_UNITS

WORKER_TIMEOUT = 120  # seconds in which a worker may be too busy loading to answer its parent


def serve(
    model: FilePath,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    db: FilePath | None = None,
    control: float = 0.0,
    workers: int = 1,
    announce: Callable[[str], object] = print,
) -> None:
    """Serve a model file until interrupted, and each file that replaces it.

    The API's token is `STARCAST_TOKEN`, or else a new one. `STARCAST_PUBLIC_TOKEN` may hold a
    second, for browsers: it can name no user, and its answers rest on several people.

    Args:
        host: The address to listen on. The default is reachable from this machine only.
        port: 0 takes a free one.
        db: For new ratings, events and items: a SQLite file or, for several hosts, a
            `postgresql://` URL. By default, the model's path with `.db` added.
        control: The share of users who always get the popular list, to measure the lift against.
        workers: Processes, which share the model in memory.
        announce: Called with the page's link, which holds the token if that is a new one.
    """
    check_whole("workers", workers, least=1)
    if not (isinstance(control, Real) and (control == 0 or 1 / SHARE_UNITS <= control < 1)):
        raise StarcastError(f"control is a share of users, such as 0.05, not {control!r}.")
    path = as_path(model).absolute()
    given = os.environ.get("STARCAST_TOKEN", "").strip()
    config = Config(
        model=path,
        db=str(db if is_url(db) else as_path(db or f"{path}.db").absolute()),
        control=control,
        token=given or secrets.token_urlsafe(24),
        public_token=os.environ.get("STARCAST_PUBLIC_TOKEN", "").strip() or None,
    )
    if config.token == config.public_token:
        raise StarcastError("STARCAST_PUBLIC_TOKEN must differ from STARCAST_TOKEN.")
    load(path, mmap=True)  # to fail now, and not in each worker
    with closing(_listener(host, port)) as listener:
        open_store(config.db, to_serve=True).close()
        shown = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        shown = f"[{shown}]" if ":" in shown else shown
        fragment = "" if given else f"#token={config.token}"
        announce(f"http://{shown}:{listener.getsockname()[1]}/{fragment}")
        _run(config, listener, workers)


def _listener(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (")[0].rstrip(".")
        raise StarcastError(
            f"Cannot listen on {host}:{port}: {reason}. Try another {option('port')}."
        ) from None


def _run(config: Config, listener: socket.socket, workers: int) -> None:
    settings = partial(
        uvicorn.Config,
        factory=True,
        workers=workers,
        lifespan="on",
        log_level="warning",
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=10,
        timeout_worker_healthcheck=WORKER_TIMEOUT,
    )
    if workers == 1:
        return uvicorn.Server(settings(partial(create_app, config))).run([listener])
    if sys.platform == "linux":
        _share_libraries()
    with TemporaryDirectory(prefix="starcast-") as folder:
        return Multiprocess(settings(partial(worker, config, folder)), [listener]).run()


def _share_libraries() -> None:
    """Fork the workers from one process that has imported them. Uvicorn has no setting for it."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([worker.__module__])
    vars(uvicorn._subprocess)["spawn"] = context
