"""Several models, joined into one distribution.

The members are fitted with the validation ratings held out, and then take them in. A combiner
learns from what they made of those ratings unseen:

    mean   = Σ weight × member + a small network's correction
    logits = that network's shape around the mean

The network also sees how much, and how, the user and the item have rated, and the user's ratings
near in time. Where a user or an item has no ratings, the first member answers alone.
"""

from starcast.models.blend.settings import Blend

__all__ = ["Blend"]
