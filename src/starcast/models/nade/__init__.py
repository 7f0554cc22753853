"""CF-NADE (Zheng, Tang, Ding and Zhou, 2016) and CF-NSVADE (Hui, Ji, Wang and He).

A row's likelihood is a product of conditionals, in a random order. Each step shows the network d
of a row's D ratings, and it predicts the others:

    code    = tanh(c + gain(d) × Σ shown, Σ t ≤ its level W^t[column]) − tanh(c)
    outputs = terms + (V[column] + shared) · code
    loss    = Σ rows D / (D − d) × Σ not shown cost + l2 / 2 × (|W|² + |V|² + |shared|²)

CF-NADE's outputs are the levels' logits, summed over t ≤ level as the inputs are. CF-NSVADE's one
output z is a regression, and a level's logit is −C × loss_ε(z − level). docs/models/nade.md says
what follows the papers, what departs from them and what is reconstructed.
"""

from starcast.models.nade.settings import CFNade, CFNsvade

__all__ = ["CFNade", "CFNsvade"]
