"""What the learners of all networks over rows have in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import numpy as np
import torch

from starcast.data.arrays import Arrays, Floats, Indices, Mask
from starcast.data.distributions import Prediction
from starcast.data.random import rng_state, seeded_rng, set_rng_state
from starcast.data.ratings import Ratings
from starcast.models.base import Predictor
from starcast.models.networks import RowNetwork
from starcast.training import loop
from starcast.training.adam import Adam
from starcast.training.batches import Batch, Partition
from starcast.training.device import hardware
from starcast.training.run import Run

Settings = TypeVar("Settings", bound=RowNetwork)


class RowLearner(loop.Learner, ABC, Generic[Settings]):
    """The ratings, cut for validation and dealt into batches of rows."""

    adam: Adam
    batches: list[Batch]

    def __init__(
        self,
        model: Settings,
        ratings: Ratings,
        validation: Mask,
        run: Run,
        device: torch.device,
        old: Any = None,
    ) -> None:
        assert model.batch_size
        self.model, self.ratings, self.device = model, ratings, device
        self.validation = validation
        self.seen, self.held_out = ratings[~validation], ratings[validation]
        self.rng = self.shared_rng = seeded_rng(run.seed, "network")
        self.team = run.team
        self.shape = model.orient(ratings.n_users, ratings.n_items)
        steps = math.ceil(self.shape[0] / model.batch_size)
        self.partition = Partition.deal(self.shape, steps, self.rng, device, run.team)
        self.steps = len(self.partition.members)
        self.prepare(torch.Generator().manual_seed(int(self.rng.integers(2**63))), old)
        self.batches, self.held_out_batches = self.batched(self.seen), self.batched(self.held_out)

    @classmethod
    def fit(
        cls, model: Settings, ratings: Ratings, validation: Mask, run: Run
    ) -> tuple[Predictor, Prediction]:
        assert model.epochs and model.patience
        with hardware(run) as device:
            learner = cls(model, ratings, validation, run, device)
            prediction = loop.train(
                learner, run, epochs=model.epochs, steps=learner.steps, patience=model.patience
            )
            return learner.predictor(), prediction

    @classmethod
    def update(
        cls, model: Settings, old: Any, ratings: Ratings, fresh: float, run: Run
    ) -> Predictor:
        assert model.epochs
        with hardware(run) as device:
            learner = cls(model, ratings, np.zeros(len(ratings), bool), run, device, old)
            learner.rejoin()
            if learner.has_learnt():  # or validation found the network no help, and it stays idle
                novelty = ratings.novelty(*old.shape)
                loop.refresh(
                    learner,
                    run,
                    epochs=model.epochs,
                    steps=learner.steps,
                    fresh=fresh,
                    novelty=novelty,
                )
            return learner.predictor()

    @abstractmethod
    def prepare(self, source: torch.Generator, old: Any) -> None:
        """Set up the network from the ratings in `seen` alone, or from an `old` predictor."""

    @abstractmethod
    def has_learnt(self) -> bool: ...

    @abstractmethod
    def inputs_and_targets(self, ratings: Ratings) -> tuple[Floats, Floats | Indices]: ...

    @abstractmethod
    def predictor(self) -> Predictor: ...

    def batched(self, ratings: Ratings) -> list[Batch]:
        positions = self.model.orient(ratings.users, ratings.items)
        return self.partition.batches(*positions, *self.inputs_and_targets(ratings))

    def momentum(self) -> Arrays:
        return self.adam.arrays() | {"rng": rng_state(self.shared_rng)}

    def resume(self, momentum: Arrays) -> None:
        self.adam.restore(momentum)
        set_rng_state(self.shared_rng, momentum["rng"])

    def shuffled(self, paces: Floats) -> Iterator[tuple[Batch, float]]:
        """The steps of one epoch."""
        self.rng = self.team.own(self.shared_rng)
        for number, pace in zip(self.rng.permutation(self.steps), paces.tolist(), strict=True):
            yield self.batches[number], pace
