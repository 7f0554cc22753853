"""Bayesian matrix factorisation (Salakhutdinov and Mnih, 2008), by blocked Gibbs sampling.

In standard units, with a vector of factors and an offset for each user and item:

    rating ~ N(factors[user] · factors[item] + offset[user] + offset[item] + periods' offsets,
               1 / (precision × weight[user] × weight[item]))
    vector ~ N(features @ loadings, covariance)                  as in Macau (Simm et al., 2017)

The features are who rated what, how many, and any attributes. Every variance is sampled too, so
there is no rate or penalty to tune.
"""

from starcast.models.bayes.settings import Bayes

__all__ = ["Bayes"]
