"""AutoRec's layers, in PyTorch."""

from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor, nn

from starcast.data.ratings import Arrays, Floats, Indices, Ratings, Scale
from starcast.kernels.autograd import encode
from starcast.kernels.cells import Cells

# Each activation, and its slope near 0.
ACTIVATIONS: dict[str, tuple[Callable[[Tensor], Tensor], float]] = {
    "identity": (lambda x: x, 1.0),
    "sigmoid": (torch.sigmoid, 0.25),
    "tanh": (torch.tanh, 1.0),
    "relu": (torch.relu, 1.0),
    "selu": (torch.selu, 1.0),
}


class Encoder(nn.Module):
    """From a row's sparse inputs to its code."""

    def __init__(self, weights: list[Tensor], biases: list[Tensor], activation: str) -> None:
        super().__init__()
        self.weights = nn.ParameterList(weights)
        self.biases = nn.ParameterList(biases)
        self.activation, self.slope = ACTIVATIONS[activation]

    @classmethod
    def random(
        cls, n_columns: int, widths: tuple[int, ...], activation: str, generator: torch.Generator
    ) -> Self:
        weights = [small_weights(n_columns, widths[0], generator)]
        for shape in pairwise(widths):  # inner layers start by passing their input on, rotated
            weights.append(nn.init.orthogonal_(torch.empty(shape), generator=generator))
        return cls(weights, [torch.zeros(width) for width in widths], activation)

    @classmethod
    def restore(cls, arrays: Arrays, activation: str) -> Self:
        layers = range(len(arrays) // 2)
        weights, biases = (
            [torch.from_numpy(arrays[f"{kind}.{layer}"]) for layer in layers]
            for kind in ("weights", "biases")
        )
        return cls(weights, biases, activation)

    def arrays(self) -> Arrays:
        return {name: tensor.cpu().numpy() for name, tensor in self.state_dict().items()}

    def forward(self, cells: Cells, inputs: Tensor) -> Tensor:
        """The codes of a batch, given the input at each of its cells."""
        (first, bias), *inner = zip(self.weights, self.biases, strict=True)
        code = self._activate(encode(cells, inputs, first), bias)
        for weights, bias in inner:
            code = self._activate(code @ weights / self.slope, bias)
        return code

    def _activate(self, signal: Tensor, bias: Tensor) -> Tensor:
        return self.activation(signal + bias) - self.activation(bias)

    @torch.no_grad()
    def codes(self, batches: Iterable[Cells], inputs: Tensor) -> Tensor:
        """The codes of the batches' rows, given the input of every entry."""
        return torch.cat([self(cells, pick(inputs, cells.entries)) for cells in batches])


def encode_users(arrays: Arrays, activation: str, histories: Ratings, inputs: Floats) -> Floats:
    """The codes that a stored user-side encoder gives to histories."""
    cells = Cells.at(histories.users, histories.items, (histories.n_users, histories.n_items))
    return Encoder.restore(arrays, activation).codes([cells], torch.from_numpy(inputs)).numpy()


def activate_output(linear: Tensor, activation: str, scale: Scale) -> Tensor:
    """Apply the output activation, fitted to the scale so that it has a slope of 1 within it.

    A bounded one runs from the lowest rating to the highest; the others bend at the lowest.
    """
    function, slope = ACTIVATIONS[activation]
    if activation == "identity":
        return linear
    if activation in ("relu", "selu"):
        return scale.low + function((linear - scale.low) / scale.span) * scale.span
    middle, height = (scale.low + scale.high) / 2, scale.span / (2 if activation == "tanh" else 1)
    centre = function(linear.new_zeros(()))
    return middle + height * (function((linear - middle) / (height * slope)) - centre)


def small_weights(n_columns: int, width: int, generator: torch.Generator) -> Tensor:
    return torch.empty(n_columns, width).normal_(std=0.01, generator=generator)


def pick(values: Tensor, indices: Indices) -> Tensor:
    return values.index_select(0, torch.as_tensor(indices, device=values.device))
