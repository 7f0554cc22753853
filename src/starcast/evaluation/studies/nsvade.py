"""The four experiments of Hui, Ji, Wang and He, and a verdict on the claim that rests on each."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from starcast.data.ratings import Ratings
from starcast.evaluation.page import Section
from starcast.evaluation.studies.study import Arm, Study, curves, over_seeds
from starcast.metrics import mean_interval

METHOD = (
    "As in the paper, a random tenth of the ratings is the test part, and 5% of the rest is for "
    "validation. Rows are users, there are 500 hidden units and weights for every level, and split "
    "points range over the whole row. An unseen user or item gets 3 stars. The error is the MAE of "
    "the expectation, before calibration. Adam takes 12 steps an epoch at 0.001: a constant rate "
    "in the experiment on epochs, and elsewhere the peak of a schedule of 60 epochs, or more for "
    "narrower networks, which learn more slowly. CF-NSVADE's top layer is a reconstruction, whose "
    "linear tails keep its expectation from the ends of the scale. Both networks keep Starcast's "
    "departures from CF-NADE: offsets with a rate of their own, so that they start from the bias "
    "baseline, a gain for the row's length, shared output weights, and no weight averaging."
)
NSVADE, NADE, NMF = "CF-NSVADE", "CF-NADE", "NMF"
CLAIMS = {
    "epochs": "At λ = 0, CF-NSVADE has a lower MAE than CF-NADE over the first 10 epochs",
    "ordinal weight": "MAE falls as λ goes from 0 to 1, for both models",
    "hidden units": "At λ = 1, MAE falls with more hidden units, with CF-NSVADE ahead throughout",
    "models": "CF-NSVADE beats CF-NADE, which beats NMF, on every data set",
}
AXES = {"epochs": "epoch", "ordinal weight": "λ", "hidden units": "hidden units"}
HOLDS, FAILS, NOISE, UNTESTED = "holds", "does not hold", "within noise", "needs more seeds"
RULE = (
    "A gap is the first error less the second, averaged over the seeds, with its 95% t interval. "
    "A claim holds if all its intervals lie below 0, and does not hold if one lies above 0. "
    "Otherwise it is within noise. A fall is judged from the first point to the last."
)


@dataclass(frozen=True)
class Comparison:
    """The claim that one error is lower than another: that the gaps, one a seed, lie below 0."""

    label: str
    gaps: pl.Series

    def interval(self) -> tuple[float, float]:
        return mean_interval(self.gaps.to_numpy(), np.ones(len(self.gaps)))

    def verdict(self) -> str:
        if len(self.gaps) < 2:
            return UNTESTED
        mean, half = self.interval()
        if mean + half < 0:
            return HOLDS
        return FAILS if mean - half > 0 else NOISE


def verdict_on(comparisons: list[Comparison]) -> str:
    """On a claim that needs all of them."""
    return min((each.verdict() for each in comparisons), key=(FAILS, UNTESTED, NOISE, HOLDS).index)


def arms(ratings: Ratings, quick: bool) -> list[Arm]:
    widths = (16, 32) if quick else (50, 150, 500)
    weights, first_epochs = ((0, 1), 3) if quick else ((0, 0.5, 1), 10)

    def network(name: str, weight: float = 1, width: int = widths[-1], epochs: int = 0) -> str:
        epochs = epochs or (2 if quick else round(60 * math.sqrt(500 / width)))
        return (
            f"{name.lower()} side=user hidden={width} ordinal_weight={weight} epochs={epochs} "
            f"learning_rate=0.001 batch_size={math.ceil(ratings.n_users / 12)} split_range=0,1 "
            "knots=10"
        )

    both = NSVADE, NADE
    models = {name: network(name) for name in both} | {NMF: "nmf"}
    models[f"{NSVADE}, SVR loss"] = f"{network(NSVADE, weight=0)} loss=svr"
    return [
        *(Arm("epochs", n, network(n, 0, epochs=first_epochs), by_epoch=True) for n in both),
        *(Arm("ordinal weight", n, network(n, weight), weight) for n in both for weight in weights),
        *(Arm("hidden units", n, network(n, width=width), width) for n in both for width in widths),
        *(Arm("models", name, model, on_all_data=True) for name, model in models.items()),
    ]


def findings(results: pl.DataFrame) -> tuple[pl.DataFrame, list[Section]]:
    rows, sections = [], []
    for number, (experiment, claim) in enumerate(CLAIMS.items(), start=1):
        part = results.filter(experiment=experiment)
        comparisons, points = _comparisons(experiment, part), over_seeds(part, "mae")
        verdict = verdict_on(comparisons)
        data = ", ".join(part["data"].unique(maintain_order=True))
        rows.append({"claim": f"{number}. {claim}", "data": data, "verdict": verdict})
        title, text = f"Test MAE by {AXES.get(experiment, 'model')}", f"On {data}."
        if experiment in AXES:
            labels = AXES[experiment], "test MAE"
            sections.append(curves(points, title, text, labels, experiment == "hidden units"))
        else:
            table = points.pivot("series", index="data", values="text")
            sections.append(Section(title, "With λ = 1, and the plain SVR loss beside it.", table))
            table = over_seeds(part, "rmse").pivot("series", index="data", values="text")
            sections.append(Section("Test RMSE by model", "Of the same runs.", table))
        gaps = [
            (c.label, "{:+.4f} ± {:.4f}".format(*c.interval()), c.verdict()) for c in comparisons
        ]
        evidence = pl.DataFrame(gaps, ["comparison", "gap", "verdict"], orient="row")
        sections.append(Section(f"Claim {number}: {verdict}", f"{claim}.", evidence))
    verdicts = pl.DataFrame(rows)
    return verdicts, [Section("Verdicts", RULE, verdicts), *sections]


def _comparisons(experiment: str, results: pl.DataFrame) -> list[Comparison]:
    def mae(series: str, **point: object) -> pl.Series:
        return results.filter(series=series, **point).sort("seed")["mae"]

    if experiment == "models":
        return [
            Comparison(f"{a} < {b}, on {data}", mae(a, data=data) - mae(b, data=data))
            for data in results["data"].unique(maintain_order=True)
            for a, b in pairwise((NSVADE, NADE, NMF))
        ]
    if experiment == "epochs":
        results = results.group_by("series", "seed").agg(pl.mean("mae"))
        return [Comparison(f"{NSVADE} < {NADE}, averaged over the epochs", mae(NSVADE) - mae(NADE))]
    axis, xs = AXES[experiment], results["x"].unique().sort()
    falls = [
        Comparison(f"{n}: {axis} {xs[-1]:g} < {xs[0]:g}", mae(n, x=xs[-1]) - mae(n, x=xs[0]))
        for n in (NSVADE, NADE)
    ]
    leads = [
        Comparison(f"{NSVADE} < {NADE}, at {axis} {x:g}", mae(NSVADE, x=x) - mae(NADE, x=x))
        for x in xs
    ]
    return falls + leads if experiment == "hidden units" else falls


STUDY = Study("CF-NSVADE: the paper's experiments", METHOD, "mae", 0.05, arms, findings)
