"""Prometheus metrics. With several workers, each reports the sums of them all."""

import os
import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class Metrics:
    def __init__(self) -> None:
        self.registry = own = CollectorRegistry()
        self.requests = Histogram(
            "starcast_request_seconds",
            "Requests, and their time.",
            ("route", "status"),
            buckets=BUCKETS,
            registry=own,
        )
        self.loads = Counter(
            "starcast_model_loads", "Model files, by what came of them.", ("result",), registry=own
        )
        self.written = Gauge(
            "starcast_model_written_seconds",
            "When the live model's file was written.",
            multiprocess_mode="mostrecent",
            registry=own,
        )

    def text(self) -> bytes:
        if SHARED_FOLDER not in os.environ:
            return generate_latest(self.registry)
        MultiProcessCollector(everyone := CollectorRegistry())  # type: ignore[no-untyped-call]
        return generate_latest(everyone)


class Meter:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self.app, self.metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, status = time.perf_counter(), 500

        async def watched(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self.app(scope, receive, watched)
        finally:
            if scope["type"] == "http":  # a route's name, since paths and methods are unbounded
                route = getattr(scope.get("route"), "name", "other")
                self.metrics.requests.labels(route, status).observe(time.perf_counter() - started)
