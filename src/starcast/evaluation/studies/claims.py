"""Verdicts on claims that one error is lower than another, from runs paired by seed."""

from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl
from scipy.special import stdtrit

HOLDS, FAILS, NOISE, UNTESTED = "holds", "does not hold", "within noise", "needs more seeds"
RULE = (
    "A gap is the first error less the second, averaged over the seeds, with its 95% t interval. "
    "A claim holds if all its intervals lie below 0, and does not hold if one lies above 0. "
    "Otherwise it is within noise. A fall is judged from the first point to the last."
)


@dataclass(frozen=True)
class Comparison:
    """The claim that the gaps, one for each seed, lie below 0."""

    label: str
    gaps: pl.Series

    def interval(self) -> tuple[float, float]:
        """The mean, and how far the interval reaches to each side."""
        gaps, n = self.gaps.to_numpy(), len(self.gaps)
        reach = stdtrit(n - 1, 0.975) * gaps.std(ddof=1) / n**0.5 if n > 1 else float("inf")
        return gaps.mean(), reach

    def verdict(self) -> str:
        if len(self.gaps) < 2:
            return UNTESTED
        mean, reach = self.interval()
        return HOLDS if mean + reach < 0 else FAILS if mean - reach > 0 else NOISE


def verdict(comparisons: Iterable[Comparison]) -> str:
    """On a claim that needs all of them."""
    return min((each.verdict() for each in comparisons), key=(FAILS, UNTESTED, NOISE, HOLDS).index)


def evidence(comparisons: Iterable[Comparison]) -> pl.DataFrame:
    rows = [(c.label, "{:+.4f} ± {:.4f}".format(*c.interval()), c.verdict()) for c in comparisons]
    return pl.DataFrame(rows, ["comparison", "gap", "verdict"], orient="row")
