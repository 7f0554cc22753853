"""The rating models. Each is a `model.py`, with its equations and NumPy answers, and a `train.py`.

Importing them here puts their names in `Model.registry`, which holds users' own too.
"""

from starcast.models.autorec import AutoRec
from starcast.models.base import Model
from starcast.models.bayes import Bayes
from starcast.models.bias import Bias
from starcast.models.blend import Blend
from starcast.models.nade import CFNade, CFNsvade
from starcast.models.nmf import NMF
from starcast.models.rbm import RBM

MODELS: dict[str, type[Model]] = {
    model.name: model for model in (Blend, Bayes, AutoRec, CFNade, CFNsvade, RBM, NMF, Bias)
}
DEFAULT_MODEL = Blend.name

__all__ = ["NMF", "RBM", "AutoRec", "Bayes", "Bias", "Blend", "CFNade", "CFNsvade", "Model"]
