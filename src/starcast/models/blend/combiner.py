"""From the members' means to one forecast. `network` and `shape` serve NumPy and PyTorch alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from starcast.data.arrays import Arrays, Floats, Indices, Mask
from starcast.data.distributions import Prediction
from starcast.data.levels import Levels
from starcast.models.blend.record import Record

N_GATES = 5  # outputs that scale a term of the logits; one more is the correction


def network(weights: Mapping[str, Any], inputs: Any) -> Any:
    """Outputs × pairs, for each of the folds' networks."""
    hidden = (weights["first"] @ inputs + weights["first_bias"]).clip(min=0)
    hidden = (weights["second"] @ hidden + weights["second_bias"]).clip(min=0)
    return weights["last"] @ hidden + weights["last_bias"] + weights["direct"] @ inputs


def shape(outputs: Any, terms: Any) -> Any:
    """The logits: free ones, and each term times 1 plus its gate."""
    gates, free = outputs[..., 1 : 1 + N_GATES, None, :], outputs[..., 1 + N_GATES :, :]
    return ((1 + gates) * terms).sum(-3) + free


def opinions(levels: Levels, predictions: Sequence[Prediction], say: Floats | Mask) -> Floats:
    """Each member's standard means, and then the first one's timing, which the others take on.

    With less `say`, the others are drawn to the first.
    """
    first, *others = predictions
    timing = np.zeros_like(first.means) if first.timing is None else first.timing
    means = [first.means + say * (each.means + timing - first.means) for each in others]
    return np.vstack(
        [levels.standardise(np.array([first.means, *means])), timing / levels.std], dtype=np.float32
    )


@dataclass(frozen=True)
class Combiner:
    stack: Floats  # each member's weight
    weights: Arrays
    ranges: Floats  # the lowest and highest inputs in training, beyond which it does not go
    credit: Floats  # the share of the correction that is applied, at each of MOMENTS

    def inputs(
        self, record: Record, opinions: Floats, users: Indices, items: Indices, times: Floats | None
    ) -> Floats:
        """The first is the members' weighted sum."""
        means, timing = opinions[:-1], opinions[-1]
        joint = self.stack @ means
        facts = record.facts(users, items, times, joint)
        return np.vstack([joint, 3 * (means - joint), 3 * timing, facts], dtype=np.float32)

    def outputs(self, inputs: Floats) -> Floats:
        return network(self.weights, inputs.clip(*self.ranges)).mean(0)


def terms(
    record: Record, joint: Floats, users: Indices, items: Indices, times: Floats | None
) -> Floats:
    """Terms × levels × pairs, which start as a bell around the joint mean, bent by habits."""
    gaps = record.levels.z_scores - joint
    bell = np.stack([-0.35 * gaps**2, -0.35 * np.abs(gaps)])
    return np.vstack([bell, 0.2 * record.habits(users, items, times)], dtype=np.float32)
