"""A study's results as a CSV file. It is rewritten after each trial, and reruns resume from it."""

import zlib
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Self

import polars as pl

from starcast.data.ratings import Ratings
from starcast.errors import StarcastError
from starcast.evaluation.studies.trials import Outcome
from starcast.io.writers import write_table

KEY = ["checksum", "seed", "model"]  # arms that agree in these share one trial
PLAN = {
    "experiment": pl.String,
    "series": pl.String,
    "x": pl.Float64,
    "data": pl.String,
    "seed": pl.Int64,
    "model": pl.String,
    "checksum": pl.Int64,
}
OUTCOME = {name: pl.Int64 if name == "epoch" else pl.Float64 for name in Outcome._fields}


def checksum(ratings: Ratings, purpose: str) -> int:
    """Of all that a trial's outcome depends on, but for its seed and model."""
    return zlib.crc32(f"{purpose} {version('starcast')}".encode(), ratings.checksum())


@dataclass
class Journal:
    plan: pl.DataFrame
    done: pl.DataFrame
    path: Path | None

    @classmethod
    def open(cls, plan: pl.DataFrame, path: Path | None) -> Self:
        """An existing file must hold nothing but trials of this plan, so that nothing is lost."""
        saved = pl.DataFrame(schema=PLAN | OUTCOME)
        if path and path.exists():
            taken = StarcastError(
                f"{path} is not from this study of the same data, seeds and release. "
                "Choose another name for the report, or delete that file."
            )
            try:
                saved = pl.read_csv(path, schema_overrides=saved.schema, glob=False)
            except pl.exceptions.PolarsError:
                raise taken from None
            if saved.schema != PLAN | OUTCOME or len(saved.join(plan, KEY, "anti")):
                raise taken
            if any(saved[name].has_nulls() for name in OUTCOME if name != "epoch"):
                raise taken
        return cls(plan, saved.select(*KEY, *OUTCOME).unique(maintain_order=True), path)

    def has(self, *key: object) -> bool:
        return key in self.done.select(KEY).rows()

    def add(self, key: tuple[int, int, str], outcomes: list[Outcome]) -> None:
        rows = [(*key, *outcome) for outcome in outcomes]
        self.done = pl.concat([self.done, pl.DataFrame(rows, self.done.schema, orient="row")])
        if self.path:
            write_table(self.results(), self.path)

    def results(self) -> pl.DataFrame:
        joined = self.plan.join(self.done, KEY, maintain_order="left_right")
        return joined.with_columns(x=pl.coalesce("x", "epoch"))
