"""Training a model from where a checkpoint has it."""

import json
from dataclasses import astuple, replace

import numpy as np

from starcast.data.arrays import Arrays, Mask, from_arrays, nest, to_arrays, unnest
from starcast.data.distributions import Prediction
from starcast.data.ratings import Ratings
from starcast.models.base import Model, Predictor
from starcast.training.run import Progress, Run


def train_or_resume(
    model: Model, ratings: Ratings, validation: Mask, run: Run
) -> tuple[Predictor, Prediction]:
    """`Model.train`, unless the checkpoint holds its result. A new result is saved there."""
    if model.has_members:  # it calls this for each member, and saves nothing more
        return model.train(ratings, validation, run)

    saved = run.checkpoint.load(run.process_group)
    if "reports" in saved:
        for report in json.loads(saved["reports"].tobytes()):
            run.report(Progress(*report))
        prediction = from_arrays(Prediction, unnest(saved, "prediction"))
        return model.restore(unnest(saved, "result")), prediction

    reports: list[Progress] = []
    run = replace(run.with_listener(reports.append), saved=saved)
    predictor, prediction = model.train(ratings, validation, run)

    def result() -> Arrays:
        last_report = json.dumps([astuple(report) for report in reports[-1:]])
        arrays = nest(result=predictor.arrays(), prediction=to_arrays(prediction))
        return arrays | {"reports": np.frombuffer(last_report.encode(), np.uint8)}

    run.checkpoint.finish(result)
    return predictor, prediction
