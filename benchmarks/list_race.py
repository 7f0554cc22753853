"""NDCG against core-seconds, for Starcast's efforts, sequential rules and RecTools' SASRec.

python benchmarks/sequence_peers.py sasrec ml-1m --epochs 47 > sasrec.log
python benchmarks/list_race.py ml-1m sasrec.log
"""

import re
import sys
from pathlib import Path

import matplotlib
from events import best_rules, measure
from matplotlib.figure import Figure

from starcast.evaluation.page import COLOURS, STYLE

PLOT = Path(__file__).parents[1] / "docs" / "list-race.svg"


def plot(points: dict[str, tuple[float, float]], log: str) -> None:
    """Each point is an NDCG and its core-seconds."""
    epochs = re.findall(r"(\d+) core-seconds, NDCG ([\d.]+)", log)
    with matplotlib.rc_context(STYLE | {"svg.fonttype": "none"}):
        figure = Figure((8.5, 4.5), layout="constrained")
        axes = figure.add_subplot(xscale="log", xlabel="core-seconds to train", ylabel="NDCG@10")
        gains, seconds = zip(*points.values(), strict=True)
        axes.scatter(seconds, gains, color=COLOURS[0], label="Starcast", zorder=3)
        for name, (gain, taken) in points.items():
            style = {"size": 9, "color": COLOURS[0], "ha": "center", "va": "top"}
            axes.annotate(name, (taken, gain), (0, -6), textcoords="offset points", **style)
        seconds, gains = zip(*(map(float, epoch) for epoch in epochs), strict=True)
        axes.plot(seconds, gains, ".-", color=COLOURS[1], label="SASRec, by epoch")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.margins(0.1)
        axes.legend(loc="lower left")
        figure.savefig(PLOT, metadata={"Date": None, "Creator": None})


def main() -> None:
    folder, log = map(Path, sys.argv[1:])
    runs = {"sequential rules": {"ranker": best_rules(folder)}}
    runs |= {effort: {"effort": effort} for effort in ("normal", "best")}
    results = {name: measure(folder, 10, **options) for name, options in runs.items()}
    print(*results.items(), sep="\n")
    plot({name: (each.ndcg, each.core_seconds) for name, each in results.items()}, log.read_text())


if __name__ == "__main__":
    main()
