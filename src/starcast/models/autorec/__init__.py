"""AutoRec (Sedhain, Menon, Sanner and Xie, 2015): an autoencoder over rows of ratings.

A row is an item with the ratings it got, or a user with the ratings they gave. Its observed
ratings, as residuals from the `bias` model, make the sparse input `x`:

    code       = f(V x + c) − f(c)                                   and so on, layer by layer
    prediction = g(offsets + spread × (W[column] + shared) · code)
    loss       = Σ observed weight × ((rating − prediction) / spread)²
                 + l2 / 2 × (|V|² + |W|² + |shared|²)

`spread` is the ratings' standard deviation, and `weight` is 1 without dropout. An empty row has
the code 0, so thin rows fall back on the offsets. docs/models/autorec.md says where this
departs from the paper, and why.
"""

from starcast.models.autorec.settings import AutoRec

__all__ = ["AutoRec"]
