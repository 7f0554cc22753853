"""A trained rating model, with the data that it learnt from."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from starcast.data.arrays import Mask
from starcast.data.catalogue import Catalogue
from starcast.data.dataset import Dataset, Encoders
from starcast.data.features import ID
from starcast.data.ids import Ids
from starcast.data.interactions import Interactions
from starcast.data.levels import Levels
from starcast.data.packed import unpacked
from starcast.data.query import Query
from starcast.data.ratings import Ratings
from starcast.models.base import Model, Predictor
from starcast.models.bias import Biases
from starcast.models.calibration import Calibrator, RatingHistograms
from starcast.models.none import NoModel
from starcast.training.run import Progress


@dataclass(frozen=True)
class Origin:
    """The last training from scratch, as opposed to an update."""

    settings: dict[str, Any]  # as they were given, before the defaults
    seed: int
    ratings: int  # or events, for a model of those alone
    outcome: Progress | None  # the last report, from a model that trains by epochs


@dataclass(frozen=True)
class Trained:
    model: Model
    predictor: Predictor
    fallback: Biases  # for cold-start users and items
    calibrator: Calibrator
    fallback_calibrator: Calibrator
    histograms: RatingHistograms
    dataset: Dataset  # lists leave out what a user has rated, and histories and updates add to it
    encoders: Encoders
    origin: Origin

    @property
    def interactions(self) -> Interactions:
        return self.dataset.interactions

    @property
    def users(self) -> Ids:
        return self.interactions.users

    @property
    def items(self) -> Ids:
        return self.interactions.items

    @property
    def ratings(self) -> Ratings:
        return self.interactions.ratings

    @property
    def levels(self) -> Levels:
        return self.calibrator.levels

    @property
    def predicts_ratings(self) -> bool:
        return not isinstance(self.model, NoModel)

    @property
    def uses_times(self) -> bool:
        return "times" in self.model.uses and self.ratings.times is not None

    def with_interactions(self, log: Interactions) -> Self:
        return replace(self, dataset=replace(self.dataset, interactions=log))

    def unpacked(self) -> Self:
        """For work on all the ratings of a model that has been loaded."""
        ratings = unpacked(self.ratings)
        if ratings is self.ratings:
            return self
        return self.with_interactions(replace(self.interactions, ratings=ratings))

    def with_catalogue(self, catalogue: Catalogue) -> Self:
        """For serving: the copy keeps its caches, and its `dataset` is not changed."""
        twin = copy.copy(self)
        vars(twin)["catalogue"] = catalogue
        return twin

    def query(self, ids: pl.Series, live: Interactions | None, now: float) -> Query:
        return Query.of(ids, self.interactions, live, self.catalogue.ids, self.levels, now)

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue.of(self.dataset.catalogue_ids(), self.dataset.item_table())

    @cached_property
    def cold_start_biases(self) -> Biases:
        return self.fallback.with_cold_start()

    @cached_property
    def is_unlearnt(self) -> Mask:
        """The users with a number but no data, as deleted ones may be in a file of format 1."""
        is_unlearnt = np.append(self.ratings.user_counts == 0, True)  # the last is for UNKNOWN
        tables = self.dataset.side_information(self.model.uses)
        for name, column in (("users", ID), ("events", "user")):
            if name in tables and is_unlearnt[:-1].any():
                is_unlearnt[self.users.numbers(tables[name][column])] = False
        return is_unlearnt
