"""The models: maths on numbered users and items, and nothing else."""

from starcast.errors import StarcastError, unknown_name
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


def as_model(description: Model | str) -> Model:
    """A model as it is, or from a name and settings such as `autorec side=user hidden=500`."""
    if isinstance(description, Model):
        return description
    if not isinstance(description, str):
        raise StarcastError(f"Expected a model such as AutoRec() or 'bias', not {description!r}.")
    name, *assignments = description.split() or [""]
    if name.lower() not in MODELS:
        raise unknown_name("model", name, MODELS)
    settings = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not (key and equals):
            raise StarcastError(f"Write a setting as KEY=VALUE with no spaces, not {assignment!r}.")
        owners = [other for other, model in MODELS.items() if key in model.model_fields]
        if owners and name.lower() not in owners:
            raise StarcastError(
                f"{name} has no setting {key!r}. These models have: {', '.join(owners)}."
            )
        settings[key] = value
    return MODELS[name.lower()](**settings)
