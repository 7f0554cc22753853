"""Reading a large file, beside a plain Polars script. Each run is a process of its own."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import starcast

ROUNDS = 3
READERS = {
    "Starcast": "read_ratings(path)",
    "plain Polars": """(
    pl.read_csv(path, schema_overrides={"user": pl.String, "item": pl.String})
    .with_columns(pl.col("user", "item").cast(pl.Categorical).to_physical())
    .unique(["user", "item"], keep="last")
)""",
}
PROGRAM = """
import json, re, sys, time
import polars as pl
from starcast.io.readers import read_ratings
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1000
path, before, started = sys.argv[1], peak(), time.perf_counter()
{}
print(json.dumps([time.perf_counter() - started, peak() - before]))
"""


def reading(_: list[Path]) -> list[dict[str, str]]:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for size in (10**6, 10**7):
            table = starcast.generate(size).train
            table.sample(fraction=1, shuffle=True, seed=0).write_csv(path := Path(folder, "r.csv"))
            runs = [[_run(code, path) for code in READERS.values()] for _ in range(ROUNDS)]
            medians = zip(READERS, np.median(runs, axis=0), strict=True)
            rows.append(
                {"rows": f"{size:,}"}
                | {name: f"{s:.2f} s, {mb:.0f} MB" for name, (s, mb) in medians}
            )
    return rows


def _run(code: str, path: Path) -> list[float]:
    command = [sys.executable, "-c", PROGRAM.format(code), path]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
