"""A report as one HTML file that loads nothing: text, tables, and charts as inline SVG."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import polars as pl
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from starcast.io.files import atomic_write

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#555555")  # colour-blind safe
MAX_TICKS = 12
STYLE: dict[Any, Any] = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.grid": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "svg.hashsalt": "starcast",
    "text.parse_math": False,
}


@dataclass(frozen=True)
class Chart:
    """A line for each `series` of the points, through `x` and `y`, with a band of ± `spread`."""

    points: pl.DataFrame
    x_label: str
    y_label: str
    logarithmic: bool = False
    diagonal: bool = False  # where y = x is the ideal
    names: Sequence[str] = ()  # of the places 0, 1 and so on along x

    def svg(self) -> str:
        with matplotlib.rc_context(STYLE):
            figure, drawn = Figure((7.2, 3.6), layout="constrained"), io.StringIO()
            axes = figure.add_subplot(xlabel=self.x_label, ylabel=self.y_label)
            lines = self.points.partition_by("series", maintain_order=True)
            for line, colour, marker in zip(lines, cycle(COLOURS), cycle("osD^v")):
                x, y, spread = line.select("x", "y", pl.col("spread").fill_null(0)).to_numpy().T
                axes.plot(x, y, color=colour, marker=marker, markersize=4, label=line["series"][0])
                axes.fill_between(x, y - spread, y + spread, color=colour, alpha=0.15, linewidth=0)
            if self.logarithmic:
                axes.set_xscale("log")
                axes.xaxis.set_minor_locator(NullLocator())
            if self.diagonal:
                axes.axline((0, 0), slope=1, color=COLOURS[-1], linestyle=":", linewidth=1)
            elif self.names:
                axes.set_xticks(range(len(self.names)), self.names)
            elif self.points["x"].n_unique() <= MAX_TICKS:
                ticks = self.points["x"].unique().to_list()
                axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
            axes.legend()
            figure.savefig(drawn, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Type")))
        return drawn.getvalue()[drawn.getvalue().index("<svg") :]


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    table: pl.DataFrame = field(default_factory=pl.DataFrame)
    chart: Chart | None = None


def write_page(title: str, sections: Sequence[Section], path: Path) -> None:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("starcast.evaluation", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: "" if value is None else value,
    )
    html = templates.get_template("page.html").render(title=title, sections=sections)
    with atomic_write(path) as file:
        file.write(html.encode())
