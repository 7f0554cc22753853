"""A trained blend."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from starcast.data.arrays import Arrays, Floats, Indices, nest, unnest
from starcast.data.distributions import Prediction
from starcast.data.ratings import Ratings
from starcast.models.base import Model, Predictor
from starcast.models.blend.combiner import Combiner, opinions, shape, terms
from starcast.models.blend.record import Record
from starcast.models.fold_in import growing_trust

PAIRS_AT_ONCE = 2**12


@dataclass(frozen=True)
class Blended(Predictor):
    members: list[Predictor]
    combiner: Combiner
    record: Record
    say: Floats  # for each user, the combiner's share of the answer; the first member has the rest
    merits: Floats  # each member's validation RMSE, and the weighted sum's rise without it

    def score(self, users: Indices, items: Indices) -> Floats:
        return self.predict(users, items).means

    def predict(self, users: Indices, items: Indices, times: Floats | None = None) -> Prediction:
        means, logits = (
            np.empty(len(users)),
            np.empty((len(self.record.levels), len(users)), np.float32),
        )
        for start in range(0, len(users), PAIRS_AT_ONCE):
            part = slice(start, start + PAIRS_AT_ONCE)
            pairs = users[part], items[part], None if times is None else times[part]
            own = [member.predict(*pairs) for member in self.members]
            means[part], joint, outputs = self._joined(own, *pairs)
            logits[:, part] = shape(outputs, terms(self.record, joint, *pairs))
        return Prediction(means, logits)

    def predict_all(self, users: Indices, n_items: int) -> Floats:
        own = np.stack([member.predict_all(users, n_items) for member in self.members], axis=1)
        items = np.arange(own.shape[2])
        for user, means in zip(users, own, strict=True):
            means[0] = self._joined(
                list(map(Prediction, means)), np.full_like(items, user), items, None
            )[0]
        return own[:, 0]

    def _joined(
        self, predictions: list[Prediction], users: Indices, items: Indices, times: Floats | None
    ) -> tuple[Floats, Floats, Floats]:
        """The predicted ratings, the members' weighted sum, and the network's outputs."""
        levels, say = self.record.levels, self.say[users] * self._rated[items]
        inputs = self.combiner.inputs(
            self.record, opinions(levels, predictions, say), users, items, times
        )
        outputs = self.combiner.outputs(inputs)
        say *= self.combiner.credit[self.record.moments(users, times)]
        return levels.mean + levels.std * (inputs[0] + say * outputs[0]), inputs[0], outputs

    @cached_property
    def _rated(self) -> Floats:
        return self.record.items.sum(0).clip(max=1)

    def fold_in(self, histories: Ratings) -> Self:
        members = [
            member.fold_in(histories) or self.record.offsets.fold_in(histories)
            for member in self.predictors()
        ]
        record, say = self.record.fold_in(histories), growing_trust(histories.user_counts)
        return replace(self, members=members, record=record, say=say)

    @property
    def primary(self) -> Predictor:
        return self.predictors()[0]

    def fold_in_weight(self, lengths: Indices) -> Floats:
        return self.primary.fold_in_weight(lengths)

    def predictors(self) -> list[Predictor]:
        return [member for member in self.members if isinstance(member, Predictor)]

    def arrays(self) -> Arrays:
        combiner = self.combiner
        own = {
            "stack": combiner.stack,
            "ranges": combiner.ranges,
            "credit": combiner.credit,
            "say": self.say,
            "merits": self.merits,
        }
        members = {f"member.{n}": member.arrays() for n, member in enumerate(self.predictors())}
        return own | nest(weights=combiner.weights, record=self.record.arrays(), **members)

    @classmethod
    def restore(cls, models: list[Model], arrays: Arrays) -> Self:
        return cls(
            [model.restore(unnest(arrays, f"member.{n}")) for n, model in enumerate(models)],
            Combiner(
                arrays["stack"], unnest(arrays, "weights"), arrays["ranges"], arrays["credit"]
            ),
            Record.restore(unnest(arrays, "record")),
            arrays["say"],
            arrays["merits"],
        )
