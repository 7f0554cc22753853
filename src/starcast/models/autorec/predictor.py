"""A trained AutoRec. With the default settings it answers in NumPy alone."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from starcast.data.arrays import Arrays, Floats, Indices, nest, unnest
from starcast.data.distributions import Prediction
from starcast.data.ratings import Ratings, Scale
from starcast.models.autorec.inputs import Inputs
from starcast.models.base import Predictor
from starcast.models.bias import Biases
from starcast.models.fold_in import growing_trust, ridge

if TYPE_CHECKING:
    from starcast.models.autorec.settings import AutoRec

PAIRS_AT_ONCE = 512  # so that their vectors stay in cache


@dataclass(frozen=True)
class AutoRecPredictor(Predictor):
    """prediction = g(offsets + users[user] · items[item])

    The rows' vectors are their codes times the spread; the columns' are their output weights.
    """

    model: "AutoRec"
    scale: Scale
    offsets: Biases
    inputs: Inputs
    encoder: Arrays
    users: Floats
    items: Floats
    shared: Floats  # the part of the output weights that all columns have in common
    spread: float
    leeway: float  # the prior variance of a new user's vector, over the variance of the noise

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.users), len(self.items)

    def score(self, users: Indices, items: Indices) -> Floats:
        scores = self.offsets.score(users, items)
        for start in range(0, len(users), PAIRS_AT_ONCE):
            part = slice(start, start + PAIRS_AT_ONCE)
            scores[part] += np.vecdot(self.users[users[part]], self.items[items[part]])
        return self._activate(scores)

    def predict(self, users: Indices, items: Indices, times: Floats | None = None) -> Prediction:
        return Prediction(self.score(users, items))

    def predict_all(self, users: Indices, n_items: int) -> Floats:
        return self._activate(
            self.offsets.predict_all(users, n_items) + self.users[users] @ self.items.T
        )

    def fold_in(self, histories: Ratings) -> Self:
        """Each user's vector and offset are a ridge regression on the vectors of their items.

        It shrinks to the shared output weights on the item side, and to the user's encoded row on
        the user side.
        """
        n_users = histories.n_users
        on_items = self.model.side != "user"
        vectors = np.tile(self.shared, (n_users, 1)) if on_items else self._encode(histories)
        offsets = np.zeros(n_users, np.float32)
        # Scaled so that every coefficient has a penalty of 1.
        of_vector, of_offset = math.sqrt(self.leeway), 1 / math.sqrt(self.offsets.user_shrinkage)
        for user, entries in histories.by_user():
            items, values = histories.items[entries], histories.values[entries]
            features = self.items[items]
            prior = self.offsets.mean + self.offsets.items[items] + features @ vectors[user]
            features = np.column_stack([features * of_vector, np.full_like(prior, of_offset)])
            # Under a curved output this is one Gauss-Newton step, with the slope taken as 1.
            coefficients = ridge(features, values - self._activate(prior))
            vectors[user] += coefficients[:-1] * of_vector
            offsets[user] = coefficients[-1] * of_offset
        return replace(self, users=vectors, offsets=replace(self.offsets, users=offsets))

    def fold_in_weight(self, lengths: Indices) -> Floats:
        return growing_trust(lengths)

    def _encode(self, histories: Ratings) -> Floats:
        from starcast.models.autorec.network import encode_users

        inputs = self.inputs.fold_in(histories).of(histories)
        return self.spread * encode_users(self.encoder, self.model.activation, histories, inputs)

    def _activate(self, linear: Floats) -> Floats:
        if self.model.output_activation == "identity":
            return linear
        import torch

        from starcast.models.autorec.network import activate_output

        activation = self.model.output_activation
        return activate_output(torch.from_numpy(linear), activation, self.scale).numpy()

    def arrays(self) -> Arrays:
        own = {
            "users": self.users,
            "items": self.items,
            "shared": self.shared,
            "scale": np.array([self.scale.low, self.scale.high]),
            "spread": np.array(self.spread),
            "leeway": np.array(self.leeway),
            "input_slope": np.array(self.inputs.slope),
            "input_presence": np.array(self.inputs.presence),
        }
        offsets, baseline = self.offsets.arrays(), self.inputs.baseline.arrays()
        return own | nest(offsets=offsets, input_baseline=baseline, encoder=self.encoder)

    @classmethod
    def restore(cls, model: "AutoRec", arrays: Arrays) -> Self:
        baseline = Biases.restore(unnest(arrays, "input_baseline"))
        return cls(
            model,
            Scale(*arrays["scale"].tolist()),
            Biases.restore(unnest(arrays, "offsets")),
            Inputs(baseline, arrays["input_slope"].item(), arrays["input_presence"].item()),
            unnest(arrays, "encoder"),
            arrays["users"],
            arrays["items"],
            arrays["shared"],
            arrays["spread"].item(),
            arrays["leeway"].item(),
        )
