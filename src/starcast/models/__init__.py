"""The rating models. Each is a `model.py`, with its equations and NumPy answers, and a `train.py`.

Importing them here puts their names in `Model.registry`, which holds users' own too.
"""

from starcast.models.autorec.model import AutoRec
from starcast.models.base import Model
from starcast.models.bayes.model import Bayes
from starcast.models.bias import Bias
from starcast.models.blend.model import Blend
from starcast.models.nade.model import CFNade
from starcast.models.nade.nsvade import CFNsvade
from starcast.models.nmf.model import NMF
from starcast.models.none import NoModel
from starcast.models.rbm.model import RBM

MODELS: dict[str, type[Model]] = {
    model.name: model for model in (Blend, Bayes, AutoRec, CFNade, CFNsvade, RBM, NMF, Bias)
}
DEFAULT_MODEL = Blend.name

__all__ = [
    "NMF",
    "RBM",
    "AutoRec",
    "Bayes",
    "Bias",
    "Blend",
    "CFNade",
    "CFNsvade",
    "Model",
    "NoModel",
]
