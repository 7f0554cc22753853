import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import starcast
from starcast import StarcastError
from starcast.evaluation.studies import nsvade
from starcast.evaluation.studies.study import Arm, winners
from starcast.evaluation.studies.trials import Trial
from starcast.io.readers import read_ratings
from starcast.training.run import Run


@pytest.fixture(scope="module")
def small(ratings):
    return ratings.head(4000)


@pytest.mark.parametrize(("study", "charts"), [("autorec", 1), ("nsvade", 3)])
def test_a_quick_run_writes_a_whole_report(study, charts, small, tmp_path):
    """The second file is laid out as MovieLens 10M's is."""
    (tmp_path / "ml-10M").mkdir()
    lines = [f"{u}::{i}::{r - u % 2 / 2:g}::838985046\n" for u, i, r in small.rows()]
    (files := [tmp_path / "<b>.csv", tmp_path / "ml-10M/ratings.dat"])[1].write_text("".join(lines))
    small.write_csv(files[0])
    result = starcast.reproduce(study, files, tmp_path / "r.html", quick=True, seeds=2)

    page = (tmp_path / "r.html").read_text("utf-8")
    assert page.count("<svg") == charts
    assert "&lt;b&gt;.csv" in page and "<b>" not in page and "mean nothing" in page
    assert not re.search(r'<script|<link|<img|src=|href="[^#]', page)
    assert page.index("The winner") < page.index("Verdicts" if study == "nsvade" else "Activations")
    saved = pl.read_csv(tmp_path / "r.csv", schema=result.results.schema)
    assert_frame_equal(saved, result.results)
    assert saved.select("data", "seed").n_unique() == 4 and set(saved["data"]) == {
        "<b>.csv",
        "ml-10M",
    }
    assert saved["mae"].is_between(0.4, 1.2).all()


def test_an_interrupted_run_resumes_to_the_same_results(small, tmp_path):
    def run(output, progress=None, seeds=1):
        return starcast.reproduce(
            "nsvade", small, output, quick=True, seeds=seeds, progress=progress
        )

    def interrupt(label, done, total):
        if done == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "r.html", interrupt)
    reports = []
    resumed = run(tmp_path / "r.html", lambda _, *counts: reports.append(counts))
    assert reports == [(done, 9) for done in range(4, 10)]
    assert_frame_equal(resumed.results.drop("seconds"), run(None).results.drop("seconds"))
    assert set(resumed.summary["verdict"]) == {"needs more seeds"}
    extended = run(tmp_path / "r.html", seeds=2).results
    assert_frame_equal(extended.filter(seed=0), resumed.results)


@pytest.mark.parametrize("other", ["ratings", "study", "a user's file", "an empty file"])
def test_other_results_are_never_mixed_in_or_replaced(small, tmp_path, other):
    page, table = tmp_path / "r.html", tmp_path / "r.csv"
    if "file" in other:
        table.write_text("" if "empty" in other else "user,item,rating\n1,2,3\n")
    else:
        study, data = ("autorec", small) if other == "study" else ("nsvade", small[1:])
        starcast.reproduce(study, data, page, quick=True, seeds=1)
    before = table.read_bytes()
    with pytest.raises(StarcastError, match="Choose another name"):
        starcast.reproduce("nsvade", small, page, quick=True, seeds=1)
    assert table.read_bytes() == before


def test_the_penalty_is_chosen_on_validation_ratings_alone(ratings):
    trial, arm = Trial.of(nsvade.STUDY, read_ratings(ratings), Run()), Arm("", "", "nmf l2=80")
    assert trial.validation.mean() == pytest.approx(0.05, abs=1e-3)
    users, items, actual = trial.test
    (untuned,), (tuned,) = (trial.outcomes(arm, tuned) for tuned in (False, True))
    (misled,) = replace(trial, test=(users, items, 6 - actual)).outcomes(arm, True)
    assert tuned.l2 < untuned.l2 == 80 and tuned.mae < untuned.mae
    assert (misled.l2, misled.validation) == (tuned.l2, tuned.validation)
    (unseen,) = replace(trial, test=(np.full_like(users, -1), items, actual)).outcomes(arm, False)
    assert unseen.mae == pytest.approx(np.abs(actual - 3).mean())


def test_an_epochs_error_does_not_depend_on_how_many_follow(ratings):
    trial = Trial.of(nsvade.STUDY, read_ratings(ratings), Run())
    short, long = (
        [
            each.mae
            for each in trial.outcomes(Arm("", "", f"cf-nade epochs={n}", by_epoch=True), False)
        ]
        for n in (2, 6)
    )
    assert long[:2] == short and len(long) == 6 and long[5] < long[0] - 0.05


def test_nsvades_tuning_covers_c_and_epsilon_and_carries_over_to_a_wider_network(small):
    trial, model = Trial.of(nsvade.STUDY, read_ratings(small), Run()), "cf-nsvade epochs=4 C=0.4"
    arms = (Arm("", "", f"{model} hidden={n}", tuned_on=f"{model} hidden=4") for n in (4, 8))
    (narrow,), (wide,) = (trial.outcomes(arm, tuned=True) for arm in arms)
    assert (wide.l2, wide.C, wide.epsilon) == (narrow.l2, narrow.C, narrow.epsilon)
    assert wide.C > 0.4 and wide.mae != narrow.mae
    assert len({outcomes[0].epsilon for outcomes in trial._attempts.values()}) >= 3


def test_the_winner_and_its_gap_by_hand():
    errors = {"far": [9, 9, 9], "best": [1, 2, 3], "next": [5, 7, 9]}
    rows = [("e", "films", s, None, n, float(x)) for s in errors for n, x in enumerate(errors[s])]
    results = pl.DataFrame(rows, ["experiment", "data", "series", "x", "seed", "mae"], orient="row")
    assert winners(results, "mae").text.startswith(
        "On films, the lowest test MAE is 2.0000, by best. Its gap to the next, next, is "
        "-5.0000 ± 2.4841. "
    )


def test_verdicts_by_hand():
    gaps = [-4, -5, -6], [-1, -2, -3], [4, 5, 6]
    sure, unsure, wrong = (nsvade.Comparison(pl.Series(each)) for each in gaps)
    assert unsure.interval() == pytest.approx((-2, 4.3027 / 3**0.5), abs=1e-4)
    assert nsvade.verdict_on([sure]) == "holds"
    assert nsvade.verdict_on([sure, unsure]) == "within noise"
    assert nsvade.verdict_on([sure, unsure, wrong]) == "not reproduced with our reconstruction"


@pytest.mark.parametrize(("sign", "verdict"), [(1, "holds"), (-1, nsvade.FAILS)])
def test_each_claim_is_read_the_right_way_round(small, sign, verdict):
    results = starcast.reproduce("nsvade", small, quick=True, seeds=2).results
    behind = pl.col("series").replace_strict({"CF-NADE": 1, "NMF": 2}, default=0)
    as_claimed = results.with_columns(mae=100 + sign * (behind - pl.col("x").fill_null(0)))
    assert nsvade.findings(as_claimed)[0]["verdict"].to_list() == [verdict] * 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["nsvad"], "Did you mean 'nsvade'"), (["autorec", None, "r.csv"], "end its name in .html")],
)
def test_bad_requests_are_named(arguments, message):
    with pytest.raises(StarcastError, match=message):
        starcast.reproduce(*arguments)
