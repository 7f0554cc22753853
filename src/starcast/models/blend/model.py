"""A blend of several models, by stacked generalisation (Wolpert, 1992).

The members are fitted with the validation ratings held out. A combiner learns from their
predictions of those ratings. For z-scored ratings:

    blended = member_weights @ the members' means
    outputs = network(blended, the members' differences from it, stacking features)
    mean    = blended + shrinkage[phase] × outputs[0]
    logits  = Σ (1 + outputs[1 + n]) × logit_terms[n] + the other outputs

Where a user or an item has no ratings, the first member gives the mean alone.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, PlainValidator

from starcast.data.arrays import (
    Arrays,
    Floats,
    Indices,
    Mask,
    from_arrays,
    nest,
    slices,
    to_arrays,
    unnest,
)
from starcast.data.distributions import Prediction
from starcast.data.layouts import ROWS, Layouts
from starcast.data.levels import Levels
from starcast.data.ratings import DAY, Ratings
from starcast.errors import StarcastError, option
from starcast.models.base import PAIR_CHUNK, Model, Predictor, TrainedApart
from starcast.models.blend.features import StackingFeatures, phases
from starcast.models.blend.neighbours import NeighbourResiduals, WithNeighbours
from starcast.models.blend.timeline import Timeline
from starcast.models.fold_in import history_weight
from starcast.models.neural.model import MAX_COLUMNS, RowNetwork
from starcast.settings import Effort, SearchSpace, Subsets, listed

MEMBERS = {
    "quick": "bayes(effort=quick),autorec(epochs=10)",
    "normal": "bayes,autorec,cf-nade,cf-nade(side=user)",
    "best": "bayes(effort=best),autorec,autorec(side=user),"
    "cf-nade(epochs=80),cf-nade(side=user epochs=80)",
}
NEIGHBOURS = 32
MAX_NEIGHBOUR_RATINGS = {"quick": 0, "normal": 2e7, "best": np.inf}  # past which there are none
N_TERMS = 5  # of `StackingFeatures.logit_terms`


def member_means(
    levels: Levels, predictions: Sequence[Prediction], timed_member: int, gates: Floats | Mask
) -> Floats:
    """Each member's z-scored means, and in a last row how far time has moved them.

    One member sees the timestamps, and its shift is added to the others. Where a pair's gate is
    below 1, the others are drawn towards the first member.
    """
    timing = predictions[timed_member].timing
    if timing is None:
        timing = np.zeros_like(predictions[0].means)
    first, *others = (
        prediction.means if n == timed_member else prediction.means + timing
        for n, prediction in enumerate(predictions)
    )
    means = np.array([first, *(first + gates * (other - first) for other in others)])
    return np.vstack([levels.standardise(means), timing / levels.std], dtype=np.float32)


def network_inputs(blended: Floats, members: Floats, *features: Floats) -> Floats:
    """Inputs × pairs, from `member_means` and the stacking features."""
    means, timing = members[:-1], members[-1]
    return np.vstack([blended, 3 * (means - blended), 3 * timing, *features], dtype=np.float32)


def network(weights: Mapping[str, Any], inputs: Any) -> Any:
    """Folds × outputs × pairs: an MLP with a skip connection. It serves NumPy and PyTorch alike."""
    hidden = (weights["first"] @ inputs + weights["first_bias"]).clip(min=0)
    hidden = (weights["second"] @ hidden + weights["second_bias"]).clip(min=0)
    return weights["last"] @ hidden + weights["last_bias"] + weights["skip"] @ inputs


def blend_logits(outputs: Any, terms: Any) -> Any:
    """Levels × pairs, from the network's outputs and the logit terms; in NumPy or PyTorch."""
    gains = outputs[..., 1 : 1 + N_TERMS, None, :]
    return ((1 + gains) * terms).sum(-3) + outputs[..., 1 + N_TERMS :, :]


@dataclass(frozen=True)
class Blended(Predictor):
    members: list[Predictor]
    timed_member: int  # the one that learnt from the timestamps
    member_weights: Floats
    weights: Arrays  # the network's, for each fold
    input_ranges: Floats  # the lowest and highest in training, to which its inputs are clipped
    shrinkage: Floats  # the share of the network's correction that is applied, in each of PHASES
    features: StackingFeatures
    neighbours: NeighbourResiduals | None  # of the first member
    neighbour_slopes: Floats | None  # of the blend's errors, in the neighbours' means
    user_gates: Floats  # the combiner's share of each user's answers; the first member has the rest
    ablation: Floats  # members × (the validation RMSE alone, the weighted sum's rise without it)

    def predict(self, users: Indices, items: Indices, times: Floats | None = None) -> Prediction:
        means = np.empty(len(users))
        logits = np.empty((len(self.features.levels), len(users)), np.float32)
        for chunk in slices(len(users), PAIR_CHUNK):
            pairs = users[chunk], items[chunk]
            when = None if times is None else times[chunk]
            predictions = [
                member.predict(*pairs, when if n == self.timed_member else None)
                for n, member in enumerate(self.members)
            ]
            timeline = self.features.timeline(pairs[0], when)
            means[chunk], blended, outputs = self._combine(predictions, *pairs, timeline)
            terms = self.features.logit_terms(*pairs, timeline, blended)
            logits[:, chunk] = blend_logits(outputs, terms)
        return Prediction(means, logits)

    def predict_all(self, users: Indices, n_items: int) -> Floats:
        by_member = np.stack([member.predict_all(users, n_items) for member in self.members])
        items = np.arange(by_member.shape[2])
        for row, user in enumerate(users):
            predictions = [Prediction(means) for means in by_member[:, row]]
            by_member[0, row] = self._combine(predictions, np.full_like(items, user), items)[0]
        return by_member[0]

    def _combine(
        self,
        predictions: list[Prediction],
        users: Indices,
        items: Indices,
        timeline: Timeline | None = None,
    ) -> tuple[Floats, Floats, Floats]:
        """The predicted ratings, the members' weighted sum, and the network's outputs."""
        levels = self.features.levels
        gates = self.user_gates[users] * self._item_gates[items]
        members = member_means(levels, predictions, self.timed_member, gates)
        blended = self.member_weights @ members[:-1]
        features = [self.features.at(users, items, timeline, blended)]
        if self.neighbours:
            features.append(self.neighbours.at(users, items))
        inputs = network_inputs(blended, members, *features)
        outputs = network(self.weights, inputs.clip(*self.input_ranges)).mean(0)
        gates *= self.shrinkage[phases(timeline, len(users))]
        return levels.mean + levels.std * (blended + gates * outputs[0]), blended, outputs

    @cached_property
    def _item_gates(self) -> Floats:
        """1 for an item that has ratings, and otherwise 0."""
        return self.features.item_histograms.sum(0).clip(max=1)

    def fold_in(self, ratings: Ratings) -> Self:
        """The biases stand in for a member that has no fold-in."""
        features = self.features.fold_in(ratings)
        members = [member.fold_in(ratings) or features.biases for member in self.members]
        return self.with_members(members, features, ratings, history_weight(ratings.user_counts))

    def with_members(
        self, members: list[Predictor], features: StackingFeatures, ratings: Ratings, gates: Floats
    ) -> Self:
        """The same combiner, for members and features that have learnt from other ratings."""
        neighbours = self.neighbours
        if neighbours:
            neighbours = neighbours.of_model(members[0], ratings, features.levels.std)
        return replace(
            self, members=members, features=features, neighbours=neighbours, user_gates=gates
        )

    def layouts(self) -> Layouts:
        return {"user_gates": ROWS}

    def with_ratings(self, ratings: Ratings) -> Self:
        return replace(self, features=replace(self.features, ratings=ratings))

    def fold_in_weight(self, counts: Indices) -> Floats:
        return self.primary.fold_in_weight(counts)

    @property
    def primary(self) -> Predictor:
        if self.neighbours is None or self.neighbour_slopes is None:
            return self.members[0]
        std = self.features.levels.std
        return WithNeighbours(self.members[0], self.neighbours, self.neighbour_slopes, std)

    def arrays(self) -> Arrays:
        """A member may store its arrays in its own way."""
        features = replace(self.features, ratings=None)
        members = {f"members.{n}": member.arrays() for n, member in enumerate(self.members)}
        return to_arrays(replace(self, members=[], features=features)) | nest(**members)


def _no_blends(members: tuple[Model, ...]) -> tuple[Model, ...]:
    if not members or any(isinstance(member, Blend) for member in members):
        raise ValueError("should be one or more other models")
    return members


Member = Annotated[Model, PlainValidator(Model.parse), PlainSerializer(str)]
Members = Annotated[tuple[Member, ...], BeforeValidator(listed), AfterValidator(_no_blends)]
Window = Annotated[int, Field(ge=0, le=10**10)]  # a longer one could reach another user's keys


class Blend(TrainedApart):
    """Bayesian factors and networks, joined by a combiner. The default model."""

    name: ClassVar[str] = "blend"
    has_members = True
    fitted: ClassVar[type[Predictor]] = Blended
    trainer: ClassVar[str] = "starcast.models.blend.train"
    max_validation: ClassVar[int] = 80_000
    search_space: ClassVar[SearchSpace] = {
        "members": Subsets(("bayes", "autorec", "cf-nade", "cf-nsvade", "rbm", "nmf"))
    }

    effort: Effort = Field(
        "normal", description="`quick`, `normal` or `best`: picks the members, or goes to yours."
    )
    members: Members | None = Field(None, description="Such as `bayes(rank=8),cf-nade`.")
    neighbours: int | None = Field(
        None, ge=0, le=1000, description="Similar items whose residuals the combiner sees."
    )
    time_windows: Annotated[tuple[Window, ...], BeforeValidator(listed)] = Field(
        (0, 20, 120, 1800, DAY, 30 * DAY),
        description="Seconds around a pair's time in which the combiner sees the user's ratings.",
    )

    def __init__(self, /, **settings: Any) -> None:
        super().__init__(**settings)
        if self.neighbours and not self.models()[0].gives_residuals:
            raise StarcastError("blend: neighbours need bayes as the first member.")
        if self.effort != "normal" and not any(map(_has_effort, self.models())):
            raise StarcastError(
                f"blend: effort={self.effort} goes to the members, but none of these has an effort "
                "to set. Leave it out, or add bayes to the members."
            )

    def models(self) -> list[Model]:
        """The members, given or default. Those that state no effort get the blend's."""
        models = []
        for member in self.members or map(Model.parse, listed(MEMBERS[self.effort])):
            inherits = _has_effort(member) and "effort" not in member.explicit()
            if inherits and self.effort != "normal":
                member = member.with_effort(self.effort)
            models.append(member)
        return models

    @property
    def uses(self) -> frozenset[str]:
        return frozenset({"times"}).union(*(model.uses for model in self.models()))

    @property
    def timed_member(self) -> int:
        """The place of the only member that gets the timestamps: the first that uses them."""
        return next((n for n, model in enumerate(self.models()) if "times" in model.uses), 0)

    def member_ratings(self, ratings: Ratings, timed_member: int) -> list[Ratings]:
        """What each member learns from."""
        untimed = replace(ratings, times=None)
        return [
            model.supported(ratings if n == timed_member else untimed)
            for n, model in enumerate(self.models())
        ]

    def resolved(self, ratings: Ratings) -> Self:
        models = [model.resolved(ratings) for model in self.models()]
        if self.members is None:
            # On large or sharded data, a network that picks its side may now repeat another.
            distinct = {str(model): model for model in models}
            models = [model for model in distinct.values() if _is_affordable(model, ratings)]
        is_affordable = ratings.total_size() <= MAX_NEIGHBOUR_RATINGS[self.effort]
        has_neighbours = is_affordable and models[0].gives_residuals
        blend = self.with_defaults(neighbours=NEIGHBOURS if has_neighbours else 0)
        return blend.model_copy(update={"members": tuple(models)})

    def check_can_shard(self) -> None:
        for model in self.models():
            model.check_can_shard()

    def tunable(self) -> SearchSpace:
        """A given effort has picked the members."""
        return {} if "effort" in self.explicit() else super().tunable()

    def restore(self, arrays: Arrays) -> Blended:
        models = enumerate(self.models())
        members = [model.restore(unnest(arrays, f"members.{n}")) for n, model in models]
        return from_arrays(Blended, arrays, members=members)

    def memory(self, ratings: Ratings) -> tuple[float, float]:
        """Members train one after another, beside the results of those before."""
        peak = kept = 0.0
        inputs = self.member_ratings(ratings, self.timed_member)
        for model, own in zip(self.models(), inputs, strict=True):
            training, result = model.memory(own)
            peak = max(peak, kept + training)
            kept += result
        features = 3 * len(ratings) * bool(self.neighbours)
        return max(peak, kept + 3 * features + 20 * len(ratings)), kept + features

    def memory_advice(self) -> str:
        return f"use {option('effort', 'quick')} or {option('model', 'bayes')}"


def _has_effort(model: Model) -> bool:
    return "effort" in type(model).model_fields


def _is_affordable(model: Model, ratings: Ratings) -> bool:
    """An item-side network has weights for each user, and a user-side one for each item."""
    if not isinstance(model, RowNetwork):
        return True
    _, n_columns = model.orient(ratings.n_users, ratings.n_items)
    return n_columns <= MAX_COLUMNS
