"""Non-negative matrix factorisation, fitted to the observed ratings only.

    prediction = origin + spread × users[user] · items[item]                 users, items ≥ 0
    loss = Σ observed ((rating − prediction) / spread)² + l2 × Σ |vector − its side's mean|²

The origin lies one standard deviation below the scale. Shrinking to the mean vector, not to 0,
lets a user with few ratings be an average one.
"""

from starcast.models.nmf.settings import NMF

__all__ = ["NMF"]
