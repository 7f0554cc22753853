"""Error against time, for Starcast's whole command and for every peer."""

import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from rivals import PEERS, measure

import starcast
from starcast.evaluation.page import COLOURS, STYLE

PLOT = Path(__file__).parents[1] / "docs" / "race.svg"
OURS = [
    "blend effort=best",
    "blend",
    "blend effort=quick",
    "bayes",
    "bayes effort=quick",
    "bayes effort=quick rank=14 sweeps=6",
    "autorec",
    "cf-nade",
    "cf-nsvade",
]


def race(files: list[Path]) -> list[dict[str, str]]:
    theirs = {name: measure(files[0], name) for name in PEERS}
    with tempfile.TemporaryDirectory() as folder:
        starcast.split(files[0], folder)
        _command(Path(folder), "blend effort=quick")  # to warm up
        ours = {name: _command(Path(folder), name) for name in OURS}
    fits = {name: measure(files[0], name) for name in OURS}
    _plot(fits, theirs)
    return [
        {
            "": name if name in PEERS else f"`{name}`",
            "RMSE": f"{error:.4f}",
            "fit and predict": f"{seconds:.3g} s",
            **dict(
                zip(
                    ("`starcast train`", "peak memory"),
                    ours.get(name, [""] * 2),
                    strict=True,
                )
            ),
        }
        for name, (error, seconds) in sorted((fits | theirs).items(), key=lambda entry: entry[1])
    ]


def _command(folder: Path, model: str) -> tuple[str, str]:
    """The whole command's time and peak memory."""
    command = [sys.executable, "-m", "starcast", "train", "train.csv", "-o", "m", "--model", model]
    timed, started = ["/usr/bin/time", "--format=%M", "--output=kB", *command], time.perf_counter()
    subprocess.run(timed, cwd=folder, check=True, capture_output=True)
    seconds, peak = time.perf_counter() - started, int((folder / "kB").read_text()) * 1024
    return f"{seconds:.3g} s", f"{peak / 1e6:.0f} MB"


def _plot(ours: dict[str, tuple[float, float]], theirs: dict[str, tuple[float, float]]) -> None:
    with matplotlib.rc_context(STYLE | {"svg.fonttype": "none"}):
        figure = Figure((8.5, 5.5), layout="constrained")
        axes = figure.add_subplot(
            xscale="log", xlabel="seconds to fit and predict", ylabel="test RMSE"
        )
        for family, points, colour in (
            ("Starcast", ours, COLOURS[0]),
            ("peers", theirs, COLOURS[1]),
        ):
            errors, seconds = zip(*points.values(), strict=True)
            axes.scatter(seconds, errors, color=colour, label=family, zorder=3)
            for name, (error, taken) in points.items():
                label, place = textwrap.fill(name, 20), (taken, error)
                style = {"size": 8, "color": colour, "ha": "center", "va": "top"}
                axes.annotate(label, place, (0, -5), textcoords="offset points", **style)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.margins(0.08)
        axes.legend(loc="lower right")
        figure.savefig(PLOT, metadata={"Date": None, "Creator": None})
