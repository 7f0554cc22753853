"""Which rows of a table are a worker's.

Every worker reads the whole input twice, a piece at a time. The first pass samples the users, to
cut their ids into ranges with equal numbers of rows. The second keeps the rows of one range.
"""

from dataclasses import dataclass, field

import polars as pl

from starcast.data.workers import SINGLE_PROCESS, ProcessGroup, too_many_workers
from starcast.errors import StarcastError

SAMPLE_ROWS = 4096  # of each piece


@dataclass(frozen=True)
class Shard:
    """The users whose ids sort from `low` up to `high`. By default, all of them."""

    group: ProcessGroup = SINGLE_PROCESS
    low: str = ""
    high: str | None = None

    def holds(self, ids: pl.Series) -> pl.Series:
        keys = _keys(ids)
        return keys >= self.low if self.high is None else (keys >= self.low) & (keys < self.high)

    def kept(self, cells: pl.DataFrame) -> pl.DataFrame:
        return cells if self.group.size == 1 else cells.filter(self.holds(cells["user"]))


ALL_USERS = Shard()


@dataclass(frozen=True)
class Survey(Shard):
    """The first pass. It keeps no rows, but a sample of their users, and their checksums."""

    samples: list[pl.DataFrame] = field(default_factory=list)
    checksums: list[int] = field(default_factory=list)

    def kept(self, cells: pl.DataFrame) -> pl.DataFrame:
        step = len(cells) // SAMPLE_ROWS + 1
        keys = _keys(cells["user"].gather_every(step)).to_list()  # a view would keep all the text
        sample = pl.DataFrame({"key": keys}, {"key": pl.String})
        self.samples.append(sample.with_columns(rows=pl.lit(step, pl.Int64)))
        self.checksums.append(int(cells.drop("row", strict=False).hash_rows().to_numpy().sum()))
        return cells.clear()

    def check_same_everywhere(self) -> None:
        """The order of the rows does not count, since a database may give them in any."""
        if len(set(self.group.gather(sum(self.checksums) % 2**64))) > 1:
            raise StarcastError(
                "The workers differ in their data, or in their release of Polars. Give each "
                "of them the same."
            )

    def shard(self, no_users: list[str]) -> Shard:
        """This worker's. Ids that may stand for nobody, such as "guest", are not counted."""
        group = self.group
        rows = pl.concat(self.samples).filter(~pl.col("key").is_in(["", *no_users]))
        rows = rows.group_by("key").sum().sort("key")
        if len(rows) < group.size:
            raise too_many_workers(group)
        ends, firsts = rows["rows"].cum_sum(), [0]
        for rank in range(1, group.size):  # each gets one user at least
            even = ends.search_sorted(ends[-1] * rank // group.size, "right")
            firsts.append(min(max(even, firsts[-1] + 1), len(rows) - group.size + rank))
        bounds = group.broadcast(["", *rows["key"].gather(firsts[1:]), None])
        return Shard(group, bounds[group.rank] or "", bounds[group.rank + 1])


def _keys(ids: pl.Series) -> pl.Series:
    """Text by which all the forms of an id sort alike."""
    return ids.cast(pl.String).str.strip_suffix(".0").fill_null("")
