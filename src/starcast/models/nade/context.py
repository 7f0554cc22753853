"""CF-NSVADE's other inputs. The paper leaves them as future work, so all of this is Starcast's.

a row's attributes and events    join its ratings as inputs to the first hidden layer
a column's attributes            add a linear term to the regression
a rating's periods               each add an offset to it
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from starcast.data.arrays import Indices, Mask
from starcast.data.ratings import Ratings
from starcast.kernels.autograd import encode
from starcast.models.levelwise.learner import Weights
from starcast.models.nade.settings import Autoregressive
from starcast.models.time_bias import SPANS, USUAL_VARIANCE, Periods
from starcast.training.batches import Batch, Partition
from starcast.training.device import pick, to_array, to_tensor

TERM_RATE = 0.02
LINEAR_L2 = 300.0
ATTRIBUTE_GAIN = 0.5  # beside a rating's: more, and the network fits its rows' noise
USUAL_EVENTS, LEAST_EVENTS = 60, 20


class ContextInputs:
    def __init__(self, model: Autoregressive, ratings: Ratings, partition: Partition) -> None:
        context, device = ratings.features, partition.device
        self.of_rows, self.of_columns = (
            None if side is None else to_tensor(side.values, device)
            for side in model.orient(context.users, context.items)
        )
        self.events = {}  # by each batch's first row
        if context.events is not None:
            positions, strengths = (
                model.orient(context.events.users, context.events.items),
                context.events.values,
            )
            gains = np.sqrt(USUAL_EVENTS / (np.bincount(positions[0])[positions[0]] + LEAST_EVENTS))
            batches = partition.batches(*positions, (gains * strengths)[None], strengths)
            self.events = {batch.rows[0]: batch for batch in batches}
        spans = SPANS if ratings.times is not None else {}
        self.periods = {n: Periods.over(s, ratings) for n, s in spans.items()}

    def start(
        self, add: Callable[..., None], n_columns: int, width: int, rate: float, l2: float
    ) -> None:
        """All at 0, so that an input which says nothing adds no noise."""
        if self.of_rows is not None:
            add("row_attributes", torch.zeros(self.of_rows.shape[1], width), rate, l2)
            add("row_linear", torch.zeros(self.of_rows.shape[1]), TERM_RATE, LINEAR_L2)
        if self.of_columns is not None:
            add("column_linear", torch.zeros(self.of_columns.shape[1]), TERM_RATE, LINEAR_L2)
        if self.events:
            add("events", torch.zeros(n_columns, 1, width), rate, l2)
        for name, (periods, _) in self.periods.items():
            add(name, torch.zeros(len(periods.keys)), TERM_RATE, 1 / USUAL_VARIANCE)

    def inputs(self, weights: Weights, batch: Batch) -> tuple[Tensor | None, Tensor | float]:
        """What is added to the first layer of the batch's rows, and to their terms."""
        signal = None
        terms: Tensor | float = 0.0
        if self.of_rows is not None:
            own = pick(self.of_rows, batch.rows, dim=0)
            signal, terms = (
                ATTRIBUTE_GAIN * own @ weights["row_attributes"],
                own @ weights["row_linear"],
            )
        if events := self.events.get(batch.rows[0]):
            seen = encode(events.cells, events.inputs, weights["events"])
            signal = seen if signal is None else signal + seen
        return signal, terms

    def column_terms(self, weights: Weights) -> Tensor | float:
        return 0.0 if self.of_columns is None else self.of_columns @ weights["column_linear"]

    def offsets(self, weights: Weights, entries: Indices) -> Tensor | float:
        """Of the periods of these ratings."""
        return sum(
            pick(weights[name], groups[entries]) for name, (_, groups) in self.periods.items()
        )

    def fitted_periods(self, weights: Weights, seen: Ratings, kept: Mask) -> dict[str, Periods]:
        counts = seen.user_counts, seen.item_counts
        return {
            name: periods.with_offsets(to_array(weights[name]), groups[kept], counts)
            for name, (periods, groups) in self.periods.items()
        }
