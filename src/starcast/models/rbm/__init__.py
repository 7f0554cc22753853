"""The restricted Boltzmann machine of Salakhutdinov, Mnih and Hinton (2007).

Each row has a softmax unit for each of its ratings, and binary hidden units:

    p(hidden_j = 1 | row) = sigmoid(c_j + Σ rated W[column, level, j])
    p(level | hidden)     = softmax(b[column, level] + W[column, level] · hidden)

It learns by contrastive divergence, and predicts from the hidden units' probabilities.
"""

from starcast.models.rbm.settings import RBM

__all__ = ["RBM"]
