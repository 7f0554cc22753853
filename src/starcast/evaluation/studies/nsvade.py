"""The four experiments of Hui, Ji, Wang and He, and a verdict on the claim that rests on each."""

from dataclasses import dataclass
from itertools import pairwise

import polars as pl

from starcast.data.ratings import Ratings
from starcast.evaluation.page import Section
from starcast.evaluation.studies.study import Arm, Gap, Study, curves, errors, over_seeds, winners

METHOD = (
    "As in the paper, a random tenth of the ratings is the test part, and 5% of the rest is for "
    "validation. An unseen user or item gets 3 stars, and the error is the MAE of the expectation. "
    "Both networks are plain=true on the user side: 500 hidden units, Adam at a constant 0.001 "
    "with the usual betas, 512 users a step, and weight averaging. CF-NSVADE's top layer is a "
    "reconstruction: a support vector regression for each step between two levels. Each network "
    "is tuned at λ = 1 with 500 hidden units, and the same factors then serve its other runs. "
    "C also scales CF-NSVADE's logits, and so acts as a learning rate that CF-NADE cannot tune. "
    "Every width has the same limit on its steps, which narrow networks may reach."
)
NSVADE, NADE, NMF = "CF-NSVADE", "CF-NADE", "NMF"
CLAIMS = {
    "epochs": "At λ = 0, CF-NSVADE has a lower MAE than CF-NADE over the first 10 epochs",
    "ordinal weight": "MAE falls as λ goes from 0 to 1, for both models",
    "hidden units": "At λ = 1, MAE falls with more hidden units, with CF-NSVADE ahead throughout",
    "models": "CF-NSVADE beats CF-NADE, which beats NMF, on every data set",
}
AXES = {"epochs": "epoch", "ordinal weight": "λ", "hidden units": "hidden units"}
FAILS = "not reproduced with our reconstruction"
HOLDS, NOISE, UNTESTED = "holds", "within noise", "needs more seeds"
RULE = (
    "A claim holds if all its gaps' intervals lie below 0, and is not reproduced if one lies above "
    "0. Otherwise it is within noise. A fall is judged from the first point to the last."
)


@dataclass(frozen=True)
class Comparison(Gap):
    """The claim that one error is lower than another: that the gap lies below 0."""

    label: str = ""

    def verdict(self) -> str:
        if len(self.by_seed) < 2:
            return UNTESTED
        mean, half = self.interval()
        if mean + half < 0:
            return HOLDS
        return FAILS if mean - half > 0 else NOISE


def verdict_on(comparisons: list[Comparison]) -> str:
    """On a claim that needs all of them."""
    return min((each.verdict() for each in comparisons), key=(FAILS, UNTESTED, NOISE, HOLDS).index)


def arms(ratings: Ratings, quick: bool) -> list[Arm]:
    widths = (16, 32) if quick else (100, 250, 500)
    weights, first_epochs = (0, 1), 3 if quick else 10

    def network(name: str, weight: float = 1, width: int = widths[-1], epochs: int = 0) -> str:
        text = f"{name.lower()} plain=true side=user hidden={width} ordinal_weight={weight}"
        epochs = epochs or (2 if quick else 0)
        return f"{text} epochs={epochs}" if epochs else text

    def arm(experiment: str, name: str, model: str, x: float | None = None, **kind: bool) -> Arm:
        return Arm(experiment, name, model, x, tuned_on=network(name), **kind)

    both = NSVADE, NADE
    return [
        *(arm("epochs", n, network(n, 0, epochs=first_epochs), by_epoch=True) for n in both),
        *(arm("ordinal weight", n, network(n, weight), weight) for n in both for weight in weights),
        *(arm("hidden units", n, network(n, width=width), width) for n in both for width in widths),
        *(arm("models", n, network(n), on_all_data=True) for n in both),
        Arm("models", NMF, "nmf", on_all_data=True),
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
            sections.append(Section(title, "With λ = 1.", table))
            table = over_seeds(part, "rmse").pivot("series", index="data", values="text")
            sections.append(Section("Test RMSE by model", "Of the same runs.", table))
        gaps = [(each.label, str(each), each.verdict()) for each in comparisons]
        evidence = pl.DataFrame(gaps, ["comparison", "gap", "verdict"], orient="row")
        sections.append(Section(f"Claim {number}: {verdict}", f"{claim}.", evidence))
    verdicts = pl.DataFrame(rows)
    winner = winners(results.filter(experiment="models"), "mae")
    return verdicts, [winner, Section("Verdicts", RULE, verdicts), *sections]


def _comparisons(experiment: str, results: pl.DataFrame) -> list[Comparison]:
    def mae(series: str, **point: object) -> pl.Series:
        return errors(results, "mae", series=series, **point)

    if experiment == "models":
        return [
            Comparison(mae(a, data=data) - mae(b, data=data), f"{a} < {b}, on {data}")
            for data in results["data"].unique(maintain_order=True)
            for a, b in pairwise((NSVADE, NADE, NMF))
        ]
    if experiment == "epochs":
        results = results.group_by("series", "seed").agg(pl.mean("mae"))
        return [Comparison(mae(NSVADE) - mae(NADE), f"{NSVADE} < {NADE}, averaged over the epochs")]
    axis, xs = AXES[experiment], results["x"].unique().sort()
    falls = [
        Comparison(mae(n, x=xs[-1]) - mae(n, x=xs[0]), f"{n}: {axis} {xs[-1]:g} < {xs[0]:g}")
        for n in (NSVADE, NADE)
    ]
    leads = [
        Comparison(mae(NSVADE, x=x) - mae(NADE, x=x), f"{NSVADE} < {NADE}, at {axis} {x:g}")
        for x in xs
    ]
    return falls + leads if experiment == "hidden units" else falls


STUDY = Study("CF-NSVADE: the paper's experiments", METHOD, "mae", 0.05, arms, findings)
