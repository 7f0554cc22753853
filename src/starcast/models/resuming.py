"""Training a model from where a checkpoint has it."""

import json
from dataclasses import astuple, replace

import numpy as np

from starcast.data.arrays import Mask, nest, unnest
from starcast.data.distributions import Prediction
from starcast.data.ratings import Ratings
from starcast.models.base import Model, Predictor
from starcast.training.run import Progress, Run


def train_or_resume(
    model: Model, ratings: Ratings, validation: Mask, run: Run
) -> tuple[Predictor, Prediction]:
    if model.name == "blend":  # its members have checkpoints of their own
        return model.train(ratings, validation, run)
    saved = run.checkpoint.load(run.team)
    if result := unnest(saved, "result"):
        for report in json.loads(saved["reports"].tobytes()):
            run.report(Progress(*report))
        return model.restore(result), Prediction(**unnest(saved, "prediction"))
    reports: list[Progress] = []
    predictor, prediction = model.train(
        ratings, validation, replace(run.also_to(reports.append), saved=saved)
    )
    last = np.frombuffer(json.dumps(list(map(astuple, reports[-1:]))).encode(), np.uint8)
    run.checkpoint.finish(
        lambda: nest(result=predictor.arrays(), prediction=prediction.arrays()) | {"reports": last}
    )
    return predictor, prediction
