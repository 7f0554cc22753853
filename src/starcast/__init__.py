"""Starcast learns from ratings, predicts the missing ones and recommends what to try next."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from starcast import forks as _forks  # noqa: F401  (it must be there before any fork)

if TYPE_CHECKING:
    from starcast.api import load, train
    from starcast.data.download import fetch
    from starcast.data.ratings import Ratings
    from starcast.data.sources import Input
    from starcast.errors import StarcastError, StarcastWarning
    from starcast.estimator import Regressor as Regressor
    from starcast.evaluation.compare import evaluate
    from starcast.evaluation.export import split
    from starcast.evaluation.studies.runner import reproduce
    from starcast.evaluation.tuning import tune
    from starcast.generation import generate
    from starcast.inspection import inspect
    from starcast.models.autorec import AutoRec
    from starcast.models.bayes import Bayes
    from starcast.models.bias import Bias
    from starcast.models.blend import Blend
    from starcast.models.nade import CFNade, CFNsvade
    from starcast.models.nmf import NMF
    from starcast.models.rbm import RBM
    from starcast.recommender import Recommender
    from starcast.server.launch import serve
    from starcast.showcase import demo
    from starcast.training.run import Progress

__all__ = [
    "NMF",
    "RBM",
    "AutoRec",
    "Bayes",
    "Bias",
    "Blend",
    "CFNade",
    "CFNsvade",
    "Input",
    "Progress",
    "Ratings",
    "Recommender",
    "StarcastError",
    "StarcastWarning",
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

# Names load on first use, so that `starcast --help` waits for no heavy library.
_HOMES = {
    "AutoRec": "models.autorec",
    "Bayes": "models.bayes",
    "Bias": "models.bias",
    "Blend": "models.blend",
    "CFNade": "models.nade",
    "CFNsvade": "models.nade",
    "NMF": "models.nmf",
    "RBM": "models.rbm",
    "Input": "data.sources",
    "Regressor": "estimator",  # not in __all__, since it needs an extra
    "fetch": "data.download",
    "Progress": "training.run",
    "Ratings": "data.ratings",
    "Recommender": "recommender",
    "StarcastError": "errors",
    "StarcastWarning": "errors",
    "demo": "showcase",
    "evaluate": "evaluation.compare",
    "generate": "generation",
    "inspect": "inspection",
    "load": "api",
    "reproduce": "evaluation.studies.runner",
    "serve": "server.launch",
    "split": "evaluation.export",
    "train": "api",
    "tune": "evaluation.tuning",
}

if not TYPE_CHECKING:  # or a misspelt name would pass a type check

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'starcast' has no attribute {name!r}")
        return getattr(import_module(f"starcast.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
