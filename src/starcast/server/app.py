"""The application: the API, the page, health and metrics."""

import multiprocessing
import os
import shutil
import signal
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel, Field
from threadpoolctl import threadpool_limits

from starcast.errors import StarcastError
from starcast.io.store import Store, StoreError
from starcast.server.middleware import OPEN, SHARED_FOLDER, Authentication, Metrics, Timing
from starcast.server.queues import Queues
from starcast.server.routes import router
from starcast.server.service import Reloader

PAGE = Path(__file__).with_name("page")
POLICY = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
CONFIG_VARIABLE = "STARCAST_WORKER_CONFIG"


class Config(BaseModel, frozen=True):
    """What a worker needs to know, in a form that passes through the environment."""

    model: Path
    db: Path
    token: str = Field(repr=False)
    public_token: str | None = Field(None, repr=False)


def create_app(config: Config) -> FastAPI:
    metrics = Metrics()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Any]]:
        with (
            threadpool_limits(1, "blas"),  # an answer is too small to share among threads
            closing(Store(config.db, create=True)) as store,
            closing(Reloader(config.model, store, metrics)) as reloader,
            Queues() as queues,
        ):
            yield {"reloader": reloader, "queues": queues}

    app: FastAPI = FastAPIOffline(
        title="Starcast",
        version=version("starcast"),
        summary="Recommendations and predicted ratings.",
        lifespan=lifespan,
        redoc_url=None,
        static_url="/swagger",
        swagger_ui_parameters={"validatorUrl": None},
        exception_handlers={StarcastError: _refused, RequestValidationError: _malformed},
    )
    app.include_router(router)
    app.mount("/page", StaticFiles(directory=PAGE))
    app.add_middleware(Authentication, config.token, config.public_token)
    app.add_middleware(Timing, metrics)

    @app.get("/health")
    async def health() -> dict[str, str]:
        """It answers once a model is live."""
        return {"status": "ready"}

    @app.get("/metrics", response_class=Response, responses=router.responses, name="metrics")
    async def measurements() -> Response:
        """For Prometheus."""
        return Response(metrics.text(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(PAGE / "index.html", headers={"Content-Security-Policy": POLICY})

    _declare_the_token(app.openapi())
    return app


def worker() -> FastAPI:
    threading.Thread(target=_stop_with_the_parent, daemon=True).start()
    return create_app(Config.model_validate_json(os.environ[CONFIG_VARIABLE]))


def _stop_with_the_parent() -> None:
    """A parent that is killed cannot stop its workers, and they would keep its port."""
    if parent := multiprocessing.parent_process():
        parent.join()
        shutil.rmtree(os.environ[SHARED_FOLDER], ignore_errors=True)
        os.kill(os.getpid(), signal.SIGTERM)


def _declare_the_token(document: dict[str, Any]) -> None:
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    for path, operations in document["paths"].items():
        for operation in operations.values() if path not in OPEN else ():
            operation["security"] = [{"token": []}]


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
