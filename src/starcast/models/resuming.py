"""Training a model from where a checkpoint has it, or from its old weights."""

import json
from dataclasses import astuple, replace

import numpy as np

from starcast.data.arrays import Arrays, Mask, checksum, from_arrays, nest, to_arrays, unnest
from starcast.data.distributions import Prediction
from starcast.data.layouts import Layouts, layouts_of
from starcast.data.ratings import Ratings
from starcast.data.vectors import quantised, widened
from starcast.models.base import Model, Predictor
from starcast.resources import release_memory
from starcast.training.run import Progress, Run


def train_or_resume(
    model: Model, ratings: Ratings, validation: Mask, run: Run
) -> tuple[Predictor, Prediction]:
    """`Model.train`, quantised, unless the checkpoint holds that. A new result is saved there."""
    if model.has_members:  # it calls this for each member, and saves nothing more
        return model.train(ratings, validation, run)

    # A default may follow the number of workers, so the file is named for the settings.
    part = f"{run.checkpoint.part}-{checksum(None, str(model)):08x}"
    run = replace(run, checkpoint=replace(run.checkpoint, part=part))
    saved = run.checkpoint.load(ratings.n_users)
    if "reports" in saved:
        for report in json.loads(saved["reports"].tobytes()):
            run.report(Progress(*report))
        prediction = from_arrays(Prediction, unnest(saved, "prediction"))
        return model.restore(unnest(saved, "result")), prediction

    reports: list[Progress] = []
    run = replace(run.with_listener(reports.append), saved=saved)
    release_memory()
    predictor, prediction = model.train(ratings, validation, run)
    predictor = quantised(predictor)
    release_memory()

    def result() -> tuple[Arrays, Layouts]:
        last_report = json.dumps([astuple(report) for report in reports[-1:]])
        arrays = nest(result=predictor.arrays(), prediction=to_arrays(prediction))
        of_prediction = Prediction.layouts_for(ratings[validation], ratings)
        layouts = nest(result=layouts_of(predictor), prediction=of_prediction)
        return arrays | {"reports": np.frombuffer(last_report.encode(), np.uint8)}, layouts

    run.checkpoint.finish(result)
    return predictor, prediction


def updated(
    model: Model, old: Predictor, ratings: Ratings, new_share: float, run: Run
) -> Predictor:
    """`Model.update`, from quantised weights to quantised ones."""
    if model.has_members:
        return model.update(old, ratings, new_share, run)
    return quantised(model.update(widened(old), ratings, new_share, run))
