"""How well the title search forgives typos, and how seldom it matches a title that is not there.

    python benchmarks/search.py MODEL [OTHER_ITEMS]

It asks `/api/items` of a model file. OTHER_ITEMS is a CSV file with a `title` column, of which the
titles that the model lacks are searched for too.
"""

import random
import re
import statistics
import string
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import polars as pl
from starlette.testclient import TestClient

from starcast.server.app import Config, create_app

POPULAR, SHOWN, MADE_UP = 100, 5, 500
QUALITIES = (
    "silent last broken golden midnight crimson hidden frozen lonely electric wild dark little "
    "burning secret hollow endless bitter lost american"
)
THINGS = (
    "harbor garden kingdom promise stranger winter machine river dream witness summer mirror "
    "city heart road night empire letter island game"
)
PATTERNS = ("{quality} {thing}", "the {quality} {thing}", "{thing} of the {quality}")


def as_typed(title: str) -> str:
    """`Matrix, The (1999)` as `the matrix`."""
    name = re.sub(r"\s*\([^()]*\)", "", title)
    return re.sub(r"^(.*), (The|An?)$", r"\2 \1", name).lower()


def typos(name: str, rng: random.Random) -> Iterator[tuple[str, str]]:
    """At every place, one typo of each kind. A new letter is a random one."""
    for at, own in enumerate(name):
        before, after = name[:at], name[at + 1 :]
        letter = rng.choice(string.ascii_lowercase.replace(own, ""))
        yield "dropped", before + after
        yield "added", before + letter + own + after
        yield "changed", before + letter + after
        if after and after[0] != own:
            yield "swapped", before + after[0] + own + after[1:]


def made_up(rng: random.Random) -> dict[str, list[str]]:
    titles = [
        pattern.format(quality=quality, thing=thing)
        for pattern, quality, thing in product(PATTERNS, QUALITIES.split(), THINGS.split())
    ]
    letters = [rng.choices(string.ascii_lowercase, k=rng.randint(5, 12)) for _ in range(MADE_UP)]
    return {
        "made-up titles": rng.sample(titles, MADE_UP),
        "random letters": list(map("".join, letters)),
    }


def report(api: TestClient, others: list[str]) -> None:
    rng, seconds = random.Random(0), []

    def search(typed: str, n: int = SHOWN) -> list[dict]:
        started = time.perf_counter()
        reply = api.get("/api/items", params={"q": typed[:200], "n": n}).raise_for_status()
        seconds.append(time.perf_counter() - started)
        return reply.json()["items"]

    rows = []
    for film in search("", POPULAR):
        for kind, typo in typos(as_typed(film["title"]), rng):
            found = [row["item"] for row in search(typo)]
            rows.append((film["item"], kind, film["item"] in found, found[:1] == [film["item"]]))
    table = pl.DataFrame(rows, ["item", "typo", "in the first five", "first"], orient="row")
    table = pl.concat([table, table.with_columns(typo=pl.lit("all"))])
    # Each film counts alike, though a long title has more typos.
    by_film = table.group_by("typo", "item").agg(pl.len(), pl.col(pl.Boolean).mean())
    shares = (pl.col(pl.Float64).mean() * 100).round(1)
    print(by_film.group_by("typo").agg(pl.col("len").sum(), shares).sort("typo"))

    catalogue = api.app_state["reloader"].service.catalogue
    for name, queries in (made_up(rng) | {"other titles": list(map(as_typed, others))}).items():
        absent = [typed for typed in queries if not catalogue.matches(typed)]
        if results := [search(typed) for typed in dict.fromkeys(absent)]:
            no_match = statistics.mean(all(row["guess"] for row in rows) for rows in results)
            nothing = statistics.mean(not rows for rows in results)
            print(f"{len(results):,} {name}: no match {no_match:.1%}, nor a guess {nothing:.1%}")
    print(f"A search takes {1000 * statistics.median(seconds):.1f} ms, at the median.")


if __name__ == "__main__":
    model, *other_items = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        app = create_app(Config(model=Path(model), db=f"{folder}/db", token="token"))
        with TestClient(app, headers={"Authorization": "Bearer token"}) as client:
            report(client, [title for path in other_items for title in pl.read_csv(path)["title"]])
