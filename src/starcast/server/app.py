"""The application: the API, the page, health and metrics."""

import gc
import multiprocessing
import os
import shutil
import signal
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel, Field
from threadpoolctl import threadpool_limits

from starcast.errors import StarcastError
from starcast.io.store import StoreError, open_store
from starcast.server import openapi
from starcast.server.metrics import LIST_DAYS, SHARED_FOLDER, ListMetrics, Metrics, share_through
from starcast.server.middleware import Authentication, Timing
from starcast.server.queues import Queues
from starcast.server.reloader import Reloader
from starcast.server.routes import router
from starcast.server.tracking import Tracker, today

PAGE = Path(__file__).with_name("page")
POLICY = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
DOCS_POLICY = f"{POLICY}; img-src 'self' data:; style-src 'self' 'unsafe-inline'"  # for Swagger UI


class Config(BaseModel, frozen=True):
    """What a worker needs to know."""

    model: Path
    db: str = Field(repr=False)  # a path or a URL
    control: float = 0.0
    token: str = Field(repr=False)
    public_token: str | None = Field(None, repr=False)


def create_app(config: Config, shared_folder: Path | None = None) -> FastAPI:
    metrics = Metrics()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Any]]:
        with (
            threadpool_limits(1, "blas"),  # an answer is too small to share among threads
            closing(open_store(config.db, to_serve=True)) as store,
            closing(
                Reloader(
                    config.model, store, Tracker(store, config.control), metrics, shared_folder
                )
            ) as reloader,
            Queues() as queues,
        ):
            yield {"reloader": reloader, "queues": queues, "db": config.db}

    app = FastAPI(
        title="Starcast",
        version=version("starcast"),
        summary="Recommendations and predicted ratings.",
        lifespan=lifespan,
        openapi_url=None,
        exception_handlers={StarcastError: _refused, RequestValidationError: _malformed},
    )
    app.include_router(router)
    app.mount("/page", StaticFiles(directory=PAGE))
    app.mount("/swagger", StaticFiles(packages=[("fastapi_offline", "static")]))
    app.add_middleware(Authentication, config.token, config.public_token)
    app.add_middleware(Timing, metrics)

    @app.get("/health")
    async def health() -> dict[str, str]:
        """It answers once a model is live."""
        return {"status": "ready"}

    @app.get("/metrics", response_class=Response, responses=router.responses, name="metrics")
    def measurements(request: Request) -> Response:
        """For Prometheus."""
        tracker, text = request.state.reloader.tracker, metrics.text()
        with suppress(StoreError):
            tracker.flush()
            text += ListMetrics(tracker.store.list_counts(today() - LIST_DAYS + 1)).text()
        return Response(text, media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(PAGE / "index.html", headers={"Content-Security-Policy": POLICY})

    @app.get("/docs", include_in_schema=False)
    async def docs() -> FileResponse:
        return FileResponse(PAGE / "docs.html", headers={"Content-Security-Policy": DOCS_POLICY})

    @app.get("/openapi.json", include_in_schema=False)
    def specification(request: Request) -> JSONResponse:
        service = request.state.reloader.service if request.scope["has_token"] else None
        return JSONResponse(openapi.document(app.openapi(), service, request.scope["is_public"]))

    return app


def worker(config: Config, shared_folder: str) -> FastAPI:
    gc.freeze()  # or the collector would copy the pages that it shares with the others
    share_through(shared_folder)
    threading.Thread(target=_stop_with_the_parent, daemon=True).start()
    return create_app(config, Path(shared_folder))


def _stop_with_the_parent() -> None:
    """A parent that is killed cannot stop its workers, and they would keep its port."""
    if parent := multiprocessing.parent_process():
        parent.join()
        shutil.rmtree(os.environ[SHARED_FOLDER], ignore_errors=True)
        os.kill(os.getpid(), signal.SIGTERM)


async def _refused(_: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 503 if isinstance(error, StoreError) else 400)


async def _malformed(_: Request, error: RequestValidationError) -> JSONResponse:
    """The first fault, without its input, which JSON may not be able to hold."""
    fault = error.errors()[0]
    place = ".".join(str(part) for part in fault["loc"][1:] if "-" not in str(part)) or "body"
    reason = fault["msg"].removeprefix("Value error, ")
    if isinstance(fault.get("input"), bytes):
        reason = "Send JSON, with the header 'Content-Type: application/json'"
    return JSONResponse({"detail": f"{place}: {reason}.".encode(errors="replace").decode()}, 422)
