"""Starcast learns from ratings, predicts the missing ones and recommends what to try next."""

import os

from starcast import resources  # noqa: F401  (it must be there before any fork)

# These load on first use, so that `--help` waits for no heavy library.
lazy from starcast.data.distributions import Prediction
lazy from starcast.data.histories import Histories
lazy from starcast.data.query import Query
lazy from starcast.data.ratings import Ratings
lazy from starcast.errors import StarcastError, StarcastWarning
lazy from starcast.evaluation.demo import demo
lazy from starcast.evaluation.evaluate import evaluate
lazy from starcast.evaluation.holdout import split
lazy from starcast.evaluation.studies.reproduce import reproduce
lazy from starcast.evaluation.tuning import tune
lazy from starcast.io.datasets.download import fetch
lazy from starcast.io.datasets.synthetic import generate
lazy from starcast.io.sources import Input
lazy from starcast.models import NMF, RBM, AutoRec, Bayes, Bias, Blend, CFNade, CFNsvade, Model
lazy from starcast.models.base import Predictor
lazy from starcast.ranking import Hybrid
lazy from starcast.ranking.base import FittedScorer, ItemScorer
lazy from starcast.ranking.scorers.content.model import Content
lazy from starcast.ranking.scorers.ease import EASE
lazy from starcast.ranking.scorers.graph import GraphFilter
lazy from starcast.ranking.scorers.item_knn import ItemKNN
lazy from starcast.ranking.scorers.popular import Popular
lazy from starcast.ranking.scorers.repeats import Repeats
lazy from starcast.ranking.scorers.sequence.model import Sequence
lazy from starcast.ranking.scorers.svd import SVD
lazy from starcast.ranking.scorers.transitions import Transitions
lazy from starcast.recommender.api import load, train
lazy from starcast.recommender.estimator import Regressor as Regressor
lazy from starcast.recommender.inspection import inspect
lazy from starcast.recommender.recommender import Recommender
lazy from starcast.server.launch import serve
lazy from starcast.settings import Around, Between
lazy from starcast.training.run import Progress

# Without `Regressor`, since `import *` must work without its extra.
__all__ = [
    "EASE",
    "NMF",
    "RBM",
    "SVD",
    "Around",
    "AutoRec",
    "Bayes",
    "Between",
    "Bias",
    "Blend",
    "CFNade",
    "CFNsvade",
    "Content",
    "FittedScorer",
    "GraphFilter",
    "Histories",
    "Hybrid",
    "Input",
    "ItemKNN",
    "ItemScorer",
    "Model",
    "Popular",
    "Prediction",
    "Predictor",
    "Progress",
    "Query",
    "Ratings",
    "Recommender",
    "Repeats",
    "Sequence",
    "StarcastError",
    "StarcastWarning",
    "Transitions",
    "demo",
    "evaluate",
    "fetch",
    "generate",
    "inspect",
    "load",
    "reproduce",
    "serve",
    "split",
    "train",
    "tune",
]

# PyTorch then takes large tensors in huge pages, as NumPy does. Page faults cost a fifth otherwise.
if os.access("/sys/kernel/mm/transparent_hugepage", os.F_OK):
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
