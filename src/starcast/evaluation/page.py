"""A report as one HTML file that loads nothing: text, tables, and charts as inline SVG."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from starcast.evaluation.glossary import first_uses
from starcast.io.files import atomic_write

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#555555")  # colour-blind safe
DARK_COLOURS = ("#56b4e9", "#ff8a3d", "#2fc79b", "#e69ac4", "#f0e442", "#b5b5b5")
MARKERS = {"o": "●", "s": "■", "D": "◆", "^": "▲", "v": "▼"}
SIZE = 4.2, 3.1  # inches, at which text of 12 points is legible on a phone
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
PAGE_STYLE: dict[Any, Any] = STYLE | {"font.size": 12, "svg.fonttype": "none", "lines.linewidth": 2}
# The page's style sheet sets each colour, for a light or a dark theme.
THEMED = {"#000000": "currentColor", STYLE["grid.color"]: "var(--line)"} | {
    colour: f"var(--series-{number})" for number, colour in enumerate(COLOURS)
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

    def legend(self) -> list[tuple[str, int, str]]:
        """Each series' name, the number of its colour, and its symbol."""
        names = self.points["series"].unique(maintain_order=True)
        return list(zip(names, cycle(range(len(COLOURS))), cycle(MARKERS.values())))

    def svg(self) -> str:
        with matplotlib.rc_context(PAGE_STYLE):
            figure, drawn = Figure(SIZE, layout="constrained"), io.StringIO()
            self._draw(figure.add_subplot(xlabel=self.x_label, ylabel=self.y_label))
            no_metadata = dict.fromkeys(("Date", "Creator", "Type"))
            figure.savefig(drawn, format="svg", transparent=True, metadata=no_metadata)
        svg = drawn.getvalue()[drawn.getvalue().index("<svg") :]
        return re.sub(r"(?<=: )#[0-9a-f]{6}", lambda colour: THEMED.get(colour[0], colour[0]), svg)

    def _draw(self, axes: Axes) -> None:
        lines = self.points.partition_by("series", maintain_order=True)
        for line, colour, marker in zip(lines, cycle(COLOURS), cycle(MARKERS)):
            x, y, spread = line.select("x", "y", pl.col("spread").fill_null(0)).to_numpy().T
            axes.plot(x, y, color=colour, marker=marker, markersize=3.5)
            axes.fill_between(x, y - spread, y + spread, color=colour, alpha=0.2, linewidth=0)
        if self.logarithmic:
            axes.set_xscale("log")
            axes.xaxis.set_minor_locator(NullLocator())
        if self.diagonal:
            axes.axline((0, 0), slope=1, color=COLOURS[-1], linestyle=":", linewidth=1)
        elif self.names:
            slanted: dict[str, Any] = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}
            axes.set_xticks(range(len(self.names)), self.names, **slanted)
        elif self.points["x"].n_unique() <= MAX_TICKS:
            ticks = self.points["x"].unique().sort().to_list()
            axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    table: pl.DataFrame = field(default_factory=pl.DataFrame)
    chart: Chart | None = None

    def words(self) -> str:
        """All that it says, for the glossary to look through."""
        labels = (self.chart.x_label, self.chart.y_label) if self.chart else ()
        return " ".join((self.title, self.text, self.table.write_csv(), *labels))


def write_page(title: str, sections: Sequence[Section], path: Path) -> None:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("starcast.evaluation", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: "" if value is None else value,
    )
    terms = first_uses(section.words() for section in sections)
    html = templates.get_template("page.html").render(
        title=title,
        sections=zip(sections, terms, strict=True),
        colours=COLOURS,
        dark_colours=DARK_COLOURS,
    )
    with atomic_write(path) as file:
        file.write(html.encode())
