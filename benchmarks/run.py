"""Measure Starcast beside its peers, and rewrite the tables of the docs."""

import argparse
import os
import re
from importlib.metadata import version
from pathlib import Path

import accuracy
import footprint
import headline
import inputs
import limits
import lists
import race
import reading
import scale
import serving
import sharing
import speed

DOCS = Path(__file__).parents[1] / "docs"
TABLES = {
    "headline": headline.headline,
    "errors": accuracy.errors,
    "variants": accuracy.variants,
    "distributions": accuracy.distributions,
    "futures": accuracy.futures,
    "histories": accuracy.histories,
    "inputs": inputs.inputs,
    "updates": inputs.updates,
    "lists": lists.lists,
    "viewers": lists.viewers,
    "reasons": lists.reasons,
    "list speed": lists.list_speed,
    "reading": reading.reading,
    "serving": serving.serving,
    "sharing": sharing.sharing,
    "race": race.race,
    "sweeps": speed.sweeps,
    "epochs": speed.epochs,
    "sizes": scale.whole,
    "footprint": footprint.footprint,
    "worker memory": footprint.worker_memory,
    "start and update": footprint.start_and_update,
    "untimed": scale.untimed,
    "passes": scale.passes,
    "smurff": scale.smurff,
    "tuning": scale.tuning,
    "limits": limits.machine,
    "kernels": limits.kernels,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "files", nargs="+", type=Path, help="ratings files, each in a folder named for its data set"
    )
    parser.add_argument("--only", action="append", choices=TABLES, help="measure just this table")
    arguments = parser.parse_args()
    for name in arguments.only or TABLES:
        table = markdown(TABLES[name](arguments.files))
        print(table, end="\n\n", flush=True)
        rewrite(name, table)
    if not arguments.only:
        rewrite("machine", machine())


def markdown(rows: list[dict[str, str]]) -> str:
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def rewrite(name: str, text: str) -> None:
    for page in DOCS.glob("*.md"):
        before, opening, rest = page.read_text("utf-8").partition(f"<!-- {name} -->\n")
        if opening:
            page.write_text(
                f"{before}{opening}{text}\n{rest[rest.index('<!-- end -->') :]}", "utf-8"
            )


def machine() -> str:
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or ["a CPU"]
    libraries = ", ".join(
        f"{name} {version(name)}"
        for name in (
            "torch",
            "numba",
            "scikit-surprise",
            "lenskit",
            "cmfrec",
            "myfm",
            "implicit",
        )
    )
    return f"{os.cpu_count()} cores of {processor[0]}, with {libraries}."


if __name__ == "__main__":
    main()
