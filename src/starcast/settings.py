"""Settings, as rating models and item scorers declare them.

A field is declared once. It is then an argument in Python, a `KEY=VALUE` in a command, a line of
the docs and a part of the model file.
"""

import re
from collections.abc import Mapping
from dataclasses import is_dataclass
from numbers import Integral
from typing import Any, ClassVar, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, PlainSerializer, ValidationError

from starcast.errors import StarcastError, unknown_name


class Around(NamedTuple):
    """A range for tuning: from `low` to `high` times the default, on a logarithmic scale."""

    low: float
    high: float


class Between(NamedTuple):
    """A range for tuning: from `low` to `high`."""

    low: float
    high: float


class Subsets(NamedTuple):
    """A range for tuning: the first of these names, with any of the others."""

    names: tuple[str, ...]


Effort = Literal["quick", "normal", "best"]
AS_TEXT = PlainSerializer(str)  # marks a field that holds other settings
SearchSpace = Mapping[str, Around | Between | Subsets | list[Any]]


class Settings(BaseModel):
    """Frozen, checked settings. A subclass that has a `name` can be given as text, and loaded."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True
    )

    kind: ClassVar[str]  # what messages call it: "model" or "ranker"
    registry: ClassVar[dict[str, type[Any]]]  # the named classes of this kind
    name: ClassVar[str]
    search_space: ClassVar[SearchSpace] = {}  # what `tune` tries for each setting
    can_shard: ClassVar[bool] = False  # whether it can train on the workers' shards of the users

    def check_can_shard(self) -> None:
        if not self.can_shard:
            raise StarcastError(
                f"{self.name} cannot be sharded by user. Train it without torchrun, or choose "
                f"another {self.kind}."
            )

    @classmethod
    def __pydantic_init_subclass__(cls, **_: Any) -> None:
        if "can_shard" not in vars(cls) and vars(cls).keys() & {"fit", "train"}:
            cls.can_shard = False  # its parent's promise was about other code
        if "name" not in vars(cls):
            return
        if not re.fullmatch(r"[a-z0-9_-]+", cls.name):
            raise StarcastError(f"Write the name {cls.name!r} in a-z, 0-9, - and _ alone.")
        taken_by = cls.registry.get(cls.name)
        if taken_by and taken_by.__module__.startswith("starcast."):
            raise StarcastError(f"{cls.name!r} is a built-in {cls.kind}. Choose another name.")
        cls.registry[cls.name] = cls

    def __init__(self, /, **settings: Any) -> None:
        if "name" not in vars(type(self)):
            raise StarcastError(f'Give the class {type(self).__name__} a name: name = "...".')
        try:
            super().__init__(**settings)
        except ValidationError as invalid:
            fault = invalid.errors()[0]
            key, fields = str(fault["loc"][0]), type(self).model_fields
            if key not in fields:
                raise unknown_name(f"{self.name} setting", key, fields) from None
            if key not in settings:
                raise StarcastError(f"{self.name} needs the setting {key}.") from None
            reason = re.sub(r"^(Input|Value error,|Value) | after validation.*", "", fault["msg"])
            raise StarcastError(
                f"{self.name}: {key}={settings[key]} {reason.rstrip('.')}."
            ) from None

    @classmethod
    def named(cls, name: str) -> type[Self]:
        if name.lower() not in cls.registry:
            raise unknown_name(cls.kind, name, cls.registry)
        return cls.registry[name.lower()]

    @classmethod
    def parse(cls, description: Self | str) -> Self:
        """From text such as `autorec side=user` or `blend members=bayes(rank=8),bias`."""
        if isinstance(description, cls):
            return description
        if not isinstance(description, str):
            raise StarcastError(f"Expected a {cls.kind} or its name, not {description!r}.")
        unwrapped = re.sub(r"^\s*([\w-]+)\((.*)\)\s*$", r"\1 \2", description)
        name, *assignments = _split(unwrapped, r"\s") or [""]
        chosen = cls.named(name)
        settings = {}
        for assignment in assignments:
            key, equals, value = assignment.partition("=")
            if not (key and equals):
                raise StarcastError(
                    f"Write a setting as KEY=VALUE with no spaces, not {assignment!r}."
                )
            owners = [other.name for other in cls.registry.values() if key in other.model_fields]
            if owners and chosen.name not in owners:
                raise StarcastError(
                    f"{name} has no setting {key!r}. These {cls.kind}s have: {', '.join(owners)}."
                )
            settings[key] = value
        return chosen(**settings)

    def __str__(self) -> str:
        """The name and the explicit settings, as `parse` reads them."""
        assignments = [f"{key}={show(value)}" for key, value in self.explicit().items()]
        return " ".join([self.name, *assignments])

    def summary(self) -> str:
        """The name, and the settings that differ from the defaults."""
        defaults = type(self).model_fields
        changed = [f"{key}={show(x)}" for key, x in self if x != defaults[key].default]
        return " ".join([self.name, *changed])

    def check_fitted(self, result: object) -> None:
        """A class of the user's must not train and save, and then fail to load."""
        fitted = getattr(self, "fitted", None)
        if type(result) is not fitted or not is_dataclass(result):
            raise StarcastError(
                f"{type(self).__name__}.fit returned a {type(result).__name__}. Make that a "
                f"dataclass, and name it in the class: fitted = {type(result).__name__}."
            )

    def explicit(self) -> dict[str, Any]:
        """The settings that were given, or that `with_defaults` has filled in."""
        return {key: x for key, x in self if key in self.model_fields_set and x is not None}

    def with_defaults(self, **defaults: object) -> Self:
        """With these values for the settings that are None."""
        unset = {key: value for key, value in defaults.items() if getattr(self, key) is None}
        return self.model_copy(update=unset)

    def tunable(self) -> SearchSpace:
        """The search space, less the settings that were given. By default, each positive number."""
        numbers = [key for key, value in self if type(value) in (int, float) and value > 0]
        space = self.search_space or dict.fromkeys(numbers, Around(0.25, 4))
        return {key: choices for key, choices in space.items() if key not in self.explicit()}


def listed(value: Any) -> Any:
    """Validates a list setting: `500,250`, `bayes(rank=8),bias` or a lone value becomes a list."""
    if isinstance(value, str):
        return _split(re.sub(r"^[(\[](.*)[)\]]$", r"\1", value), ",")
    return [value] if isinstance(value, Integral | Settings) else value


def show(value: object) -> str:
    """A setting's value, as `parse` reads it."""
    if isinstance(value, Settings):
        name, _, assignments = str(value).partition(" ")
        return f"{name}({assignments})" if assignments else name
    return ",".join(map(show, value)) if isinstance(value, tuple | list) else str(value)


def _split(text: str, separator: str) -> list[str]:
    """At each separator that is outside brackets."""
    return re.findall(rf"(?:\([^()]*\)|[^{separator}])+", text)
