"""What makes the lists: item scorers, the hybrid that re-ranks their candidates, and top-N.

Importing them here puts their names in `RankerSettings.registry`, which holds users' own too.
"""

from starcast.ranking.base import NoRanker, RankerSettings
from starcast.ranking.hybrid import Hybrid
from starcast.ranking.scorers.popular import Popular

RANKERS = dict(RankerSettings.registry)  # the built-in ones
DEFAULT_RANKER = Hybrid.name

__all__ = ["Hybrid", "NoRanker", "Popular", "RankerSettings"]
