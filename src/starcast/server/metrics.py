"""What `/metrics` tells Prometheus."""

import os

import polars as pl
import prometheus_client.values
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from starcast.server.statistics import with_labels

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
LIST_DAYS = 7


def share_through(folder: str) -> None:
    """Call this in each of several workers, before it has any `Metrics`."""
    os.environ[SHARED_FOLDER] = folder
    prometheus_client.values.ValueClass = prometheus_client.values.MultiProcessValue()  # type: ignore[no-untyped-call]


class Metrics:
    """With several workers, each reports the sums of them all."""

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
        everyone = CollectorRegistry()
        MultiProcessCollector(everyone)  # type: ignore[no-untyped-call]
        return generate_latest(everyone)


class ListMetrics(Collector):
    """From `Store.list_counts`, and so the same from every host."""

    def __init__(self, counts: pl.DataFrame) -> None:
        group = pl.when(is_control=1).then(pl.lit("control")).otherwise(pl.lit("model"))
        groups = with_labels(counts).group_by("day", "model", group=group)
        self.totals = groups.agg(pl.sum("lists", "responses")).sort("day", "model", "group")

    def collect(self) -> list[GaugeMetricFamily]:
        labels, families = ["day", "model", "group"], []
        for name, text in (("lists", "Lists served."), ("responses", "Lists with a response.")):
            families.append(GaugeMetricFamily(f"starcast_{name}", text, labels=labels))
            for *values, total in self.totals.select(*labels, name).rows():
                families[-1].add_metric(values, total)
        return families

    def text(self) -> bytes:
        return generate_latest(self)
