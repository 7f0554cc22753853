"""The experiments of Sedhain, Menon, Sanner and Xie (2015), beside their published figures."""

import polars as pl

from starcast.data.ratings import Ratings
from starcast.evaluation.page import Section
from starcast.evaluation.studies.study import Arm, Study, curves, over_seeds, winners

METHOD = (
    "The paper's protocol: a random tenth of the ratings is the test part, and a tenth of the rest "
    "is for validation. An unseen user or item gets 3 stars. AutoRec is the paper's network "
    "(plain=true) with 500 hidden units. It is trained by Adam, with the usual betas and a rate "
    "that falls to 0, in place of RProp, and the deep one has no pre-training. The published "
    "figures come from the authors' own random splits."
)
PLAIN = "autorec plain=true hidden={wide}"
MODELS = "Models and sides"
# Each experiment's rows: the model, and its published RMSE on MovieLens 1M and 10M.
TABLES: dict[str, dict[str, tuple[str, float | None, float | None]]] = {
    MODELS: {
        "AutoRec, item side": (PLAIN, 0.831, 0.782),
        "AutoRec, user side": (f"{PLAIN} side=user", 0.874, 0.867),
        "RBM, item side": ("rbm", 0.854, 0.825),
        "RBM, user side": ("rbm side=user", 0.881, 0.823),
        "Matrix factorisation": ("nmf nonnegative=false", 0.845, 0.803),
        "Starcast's default AutoRec": ("autorec", None, None),
    },
    "Activations": {
        "identity hidden, identity output": (f"{PLAIN} activation=identity", 0.872, None),
        "identity hidden, sigmoid output": (
            f"{PLAIN} activation=identity output_activation=sigmoid",
            0.852,
            None,
        ),
        "sigmoid hidden, identity output": (PLAIN, 0.831, None),
        "sigmoid hidden, sigmoid output": (f"{PLAIN} output_activation=sigmoid", 0.836, None),
    },
    "Depth": {
        "one hidden layer": (PLAIN, 0.831, None),
        "three hidden layers": (PLAIN + ",{half},{wide}", 0.827, None),
    },
}
WIDTHS = "Hidden units"


def arms(ratings: Ratings, quick: bool) -> list[Arm]:
    widths, brief = ((8, 32), " epochs=2") if quick else ((10, 20, 40, 80, 200, 500), "")
    sizes = {"wide": widths[-1], "half": widths[-1] // 2}
    return [
        *(
            Arm(title, name, model.format(**sizes) + brief, on_all_data=title == MODELS)
            for title, rows in TABLES.items()
            for name, (model, *_) in rows.items()
        ),
        *(Arm(WIDTHS, "AutoRec, item side", PLAIN.format(wide=n) + brief, n) for n in widths),
    ]


def findings(results: pl.DataFrame) -> tuple[pl.DataFrame, list[Section]]:
    points, sections = over_seeds(results, "rmse"), []
    for title, rows in TABLES.items():
        table = points.filter(experiment=title).with_columns(data="on " + pl.col("data"))
        table = table.pivot("data", index="series", values="text")
        published = pl.DataFrame(
            [figures for _, *figures in rows.values()],
            {"published, ML-1M": pl.Float64, "published, ML-10M": pl.Float64},
            orient="row",
        )
        known = (column for column in published if column.count())
        sections.append(
            Section(title, "Test RMSE.", table.rename({"series": "model"}).with_columns(known))
        )
    text = f"On {results['data'][0]}. In the paper, RMSE falls to 0.831 at 500 units on ML-1M."
    widths = curves(
        points.filter(experiment=WIDTHS), WIDTHS, text, ("hidden units", "test RMSE"), True
    )
    papers_models = [name for name, (_, figure, _) in TABLES[MODELS].items() if figure]
    winner = winners(
        results.filter(pl.col("series").is_in(papers_models), experiment=MODELS), "rmse"
    )
    return sections[0].table, [winner, *sections, widths]


STUDY = Study("AutoRec: the paper's experiments", METHOD, "rmse", 0.1, arms, findings)
