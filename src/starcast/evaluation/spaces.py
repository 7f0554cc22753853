"""What `tune` tries for each model. Numbers range around the defaults for the data."""

from collections.abc import Mapping
from typing import Any

from optuna import Trial

from starcast.models.base import Model
from starcast.settings import Around, Between, Subsets

NETWORK = {
    "side": ["item", "user"],
    "hidden": Around(0.4, 5),
    "l2": Around(0.15, 6),
    "learning_rate": Around(0.25, 4),
    "epochs": Around(0.5, 4),
}
NADE = NETWORK | {"ordinal_weight": Between(0, 1), "split_range": ["0.25,0.75", "0,1", "0.5,0.95"]}
SPACES: dict[str, Mapping[str, Any]] = {
    "autorec": NETWORK
    | {
        "activation": ["sigmoid", "tanh", "relu", "selu"],
        "dropout": Between(0, 0.9),
        "hidden_dropout": Between(0, 0.5),
    },
    "cf-nade": NADE,
    "cf-nsvade": NADE | {"C": Around(0.3, 3), "epsilon": Between(0, 0.5)},
    "rbm": NETWORK | {"gibbs_steps": [1, 2, 4]},
    "bayes": {"rank": Around(0.25, 3), "components": Around(0.1, 2.5), "sweeps": Around(0.5, 3)},
    "nmf": {"rank": Around(0.25, 4), "l2": Around(0.15, 6), "epochs": Around(0.5, 3)},
    "bias": {"user_shrinkage": Between(0.1, 30), "item_shrinkage": Between(0.1, 30)},
    "blend": {"members": Subsets(("bayes", "autorec", "cf-nade", "cf-nsvade", "rbm", "nmf"))},
}


def free(given: Model) -> dict[str, Any]:
    """The model's space, less the settings that were given."""
    fixed = set(given.explicit())
    if getattr(given, "loss", None) == "svr":
        fixed.add("ordinal_weight")
    if "effort" in fixed:
        fixed.add("members")
    return {key: choices for key, choices in SPACES[given.name].items() if key not in fixed}


def suggested(trial: Trial, given: Model, default: Model) -> Model:
    """`default` is `given`, settled."""
    settings = {key: _pick(trial, key, choices, default) for key, choices in free(given).items()}
    return type(given)(**given.explicit(), **settings)


def start(given: Model, default: Model) -> dict[str, Any]:
    """The trial's parameters that give the defaults, where there are such."""
    parameters: dict[str, Any] = {}
    for key, choices in free(given).items():
        value = getattr(default, key)
        if isinstance(choices, Around):
            parameters[key] = 1.0
        elif isinstance(choices, list):
            parameters[key] = value if value in choices else choices[0]
        elif isinstance(choices, Between) and value is not None:
            parameters[key] = value
    return parameters


def _pick(trial: Trial, key: str, choices: Any, default: Model) -> Any:
    if isinstance(choices, Between):
        return round(trial.suggest_float(key, *choices), 2)
    if isinstance(choices, Subsets):
        first, *others = choices.names
        return first, *(name for name in others if trial.suggest_categorical(name, [True, False]))
    if not isinstance(choices, Around):
        return trial.suggest_categorical(key, choices)
    usual, factor = getattr(default, key), trial.suggest_float(key, *choices, log=True)
    if isinstance(usual, float):
        return float(f"{usual * factor:.3g}")
    return max(round((usual[0] if isinstance(usual, tuple) else usual) * factor), 1)
