"""Several models side by side, on the same splits."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np

from starcast.data.extras import Extras
from starcast.data.interactions import Interactions
from starcast.data.ratings import Ends, Scale
from starcast.data.splits import Kind, Moment, Split
from starcast.errors import StarcastError
from starcast.evaluation import holdout
from starcast.evaluation.lists import Judge
from starcast.evaluation.outcome import Outcome, summary
from starcast.evaluation.rivals import OwnModel, as_rival, fitted, name_of, warm_up
from starcast.io.files import FilePath, as_path, check_output
from starcast.io.sources import Input, ReadOptions, Source
from starcast.io.tabular import frames
from starcast.models import DEFAULT_MODEL
from starcast.models.base import Effort, Model
from starcast.models.bias import Bias
from starcast.recommender.audience import basis
from starcast.recommender.listing import Wishes
from starcast.training.run import Device, Progress, Run


def evaluate(
    ratings: Source,
    models: Sequence[Model | OwnModel | str] | Model | OwnModel | str | None = None,
    *,
    split: Kind | None = None,
    folds: int | None = None,
    test_size: float | None = None,
    after: Moment | None = None,
    test: Source = None,
    items: Source = None,
    users: Source = None,
    events: Source = None,
    effort: Effort | None = None,
    scale: Ends = None,
    liked: float | None = None,
    lists: bool = True,
    report: FilePath | None = None,
    seed: int = 0,
    device: Device = "auto",
    threads: int | None = None,
    progress: Callable[[str, Progress], None] | None = None,
    **reading: Unpack[ReadOptions],
) -> Any:
    """Train each model without the test ratings, and measure its error on them.

    Args:
        ratings: A file or a table, as for `train`.
        models: Starcast's, by name or as objects, or your own with `fit` and `score`.
            By default, the default model and `bias`.
        split: `random` (the default), each user's `latest` ratings, or all `after` a time.
        folds: Cross-validate over this many random folds.
        test_size: The share to hold out; 0.1 by default.
        after: The time at which the test part starts, in place of a share.
        test: Test ratings, in place of a split. Their pairs are left out of `ratings`.
        items: As for `train`.
        users: As for `train`.
        events: As for `train`. Those of test pairs are left out, and so are those from the test
            ratings' time on, where these follow the training ratings.
        effort: As for `train`, for the models that have it.
        scale: As for `train`.
        liked: As for `recommend`. A test rating so high is a hit for a list.
        lists: Also measure each user's top ten.
        report: An HTML file to write, with intervals on the differences, and plots.
        seed: Of the split and of training.
        device: As for `train`.
        threads: As for `train`.
        progress: Called after every epoch, with the name of the model and fold.
        reading: The options of `Input`, for the ratings and the test ratings.

    Returns:
        A row per model: `model, rmse, mae`; `median_mae, log_loss, coverage, calibration`, which
        are empty for your own model; and `fit_seconds, predict_seconds, test_ratings, unknown`.
        `unknown` counts the test ratings of an unseen user or item, where every model gets the
        same fallback. Over folds, errors and times are means, and `rmse_sd` and `mae_sd` are added.
        With `lists`: `ndcg, recall, catalogue, popularity`, and the same for the most liked items
        as `popular_ndcg` and so on.
    """
    models = (DEFAULT_MODEL, Bias.name) if models is None else models
    given = [models] if isinstance(models, str) or not isinstance(models, Sequence) else models
    rivals = [as_rival(model, effort) for model in given]
    plan, run = Split(split, folds, test_size, after), Run(seed, device, threads)
    if not rivals:
        raise StarcastError("Give at least one model to evaluate.")
    if test is not None and plan != Split():
        raise StarcastError("Test ratings take the place of a split. Give one or the other.")
    if report is not None:
        check_output(page := as_path(report), [ratings, test, items, users, events])
        if page.suffix.lower() not in (".html", ".htm"):
            raise StarcastError(f"Cannot write {page}: end a report's name in .html.")
    dataset = Interactions.read(Input.of(ratings, reading), Scale.parse(scale))
    wishes = Wishes.of(dataset.ratings.scale, liked=liked)
    extras = Extras.read(items, users, events)
    extras.check_ids(dataset)
    parts = plan.parts(dataset, seed)
    if test is not None:
        alike = {name: option for name, option in reading.items() if name != "query"}
        parts = holdout.given_parts(
            dataset, Interactions.read(Input.of(test, alike), Scale.parse(scale))
        )

    warm_up(rivals, run)
    outcomes: list[list[Outcome]] = [[] for _ in rivals]
    for fold, (training, testing) in enumerate(parts, start=1):
        if scale is not None:
            training = replace(
                training, ratings=replace(training.ratings, scale=dataset.ratings.scale)
            )
        known = replace(extras, events=holdout.unaware(extras.events, training, testing))
        judge = Judge(training, testing, wishes, run) if lists else None
        for model, own in zip(rivals, outcomes, strict=True):
            label = f"fold {fold}, {name_of(model)}" if folds else name_of(model)
            heard = replace(run, progress=partial(progress, label) if progress else None)
            own.append(_outcome(model, training, testing, known, judge, heard))
    table = summary(outcomes)
    if report is not None:
        from starcast.evaluation.report import write_report

        method = "given test ratings" if test is not None else str(plan)
        write_report(outcomes, table, dataset.ratings, f"{method}, seed {seed}", wishes.liked, page)
    return frames.like(ratings, table)


def _outcome(
    model: Model | OwnModel,
    training: Interactions,
    test: Interactions,
    extras: Extras,
    judge: Judge | None,
    run: Run,
) -> Outcome:
    curve: list[Progress] = []
    started = time.perf_counter()
    trained, answer = fitted(model, training, extras, run.also_to(curve.append))
    between = time.perf_counter()
    pairs = (trained.dataset if trained else training).pairs_of(test)
    means, distributions = answer(*pairs, test.ratings.times)
    seconds = between - started, time.perf_counter() - between
    users, items = training.pairs_of(test)
    return Outcome(
        name_of(model),
        test,
        training.ratings.scale.clip(means),
        distributions,
        int(np.count_nonzero(basis(*pairs))),
        (
            np.append(training.ratings.user_counts, 0)[users],
            np.append(training.ratings.item_counts, 0)[items],
        ),
        seconds,
        curve,
        judge.of(trained) if judge and trained else None,
        judge.baseline if judge else None,
    )
