"""AutoRec's layers, in PyTorch."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor
from torch.nn import Parameter

from starcast.data.arrays import Arrays, Floats
from starcast.data.ratings import Ratings, Scale
from starcast.kernels.autograd import ColumnWeights, encode
from starcast.kernels.cells import Cells
from starcast.training.adam import INNER_L2, INNER_RATE, Trainable
from starcast.training.device import threads_for, to_array
from starcast.training.starts import noise, rotation

# Each activation, and its slope near 0.
ACTIVATIONS: dict[str, tuple[Callable[[Tensor], Tensor], float]] = {
    "identity": (lambda x: x, 1.0),
    "sigmoid": (torch.sigmoid, 0.25),
    "tanh": (torch.tanh, 1.0),
    "relu": (torch.relu, 1.0),
    "selu": (torch.selu, 1.0),
}


class Encoder:
    """From a row's sparse inputs to its code."""

    def __init__(self, weights: list[Tensor], biases: list[Tensor], activation: str) -> None:
        self.weights, self.biases = weights, biases
        self.activation, self.slope = ACTIVATIONS[activation]

    def __call__(self, cells: Cells, inputs: Tensor) -> Tensor:
        """The codes of a batch, given the input at each of its cells."""
        (first, bias), *inner = zip(self.weights, self.biases, strict=True)
        code = self._activate(encode(cells, inputs, first), bias)
        for weights, bias in inner:
            code = self._activate(code @ weights / self.slope, bias)
        return code

    def _activate(self, signal: Tensor, bias: Tensor) -> Tensor:
        # Adding the negative spares the backward pass a copy of the batch.
        return self.activation(signal + bias) + -self.activation(bias)

    def arrays(self) -> Arrays:
        return {name: to_array(tensor) for name, tensor in self.named().items()}

    def named(self) -> dict[str, Tensor]:
        return {
            f"{kind}.{layer}": tensor
            for kind, tensors in (("weights", self.weights), ("biases", self.biases))
            for layer, tensor in enumerate(tensors)
        }

    @classmethod
    def restore(cls, arrays: Arrays, activation: str) -> Self:
        weights, biases = (
            [torch.from_numpy(arrays[f"{kind}.{layer}"]) for layer in range(len(arrays) // 2)]
            for kind in ("weights", "biases")
        )
        return cls(weights, biases, activation)


class Network:
    """The encoder and the output weights, as they start."""

    def __init__(
        self,
        n_columns: int,
        widths: tuple[int, ...],
        activation: str,
        source: torch.Generator,
        device: torch.device,
    ) -> None:
        zeros = partial(torch.zeros, dtype=torch.float32, device=device)
        first = ColumnWeights(noise((n_columns, 1, widths[0]), source).to(device))
        inner = [Parameter(rotation(shape, source).to(device)) for shape in pairwise(widths)]
        biases: list[Tensor] = [Parameter(zeros(width)) for width in widths]
        self.encoder = Encoder([first, *inner], biases, activation)
        # At 0, so that a network which learns nothing adds no noise to the offsets.
        self.decoder = ColumnWeights(zeros(n_columns, 1, widths[-1]))
        self.shared = Parameter(zeros(widths[-1]))

    def trained(self, rate: float, l2: float, share: bool) -> list[Trainable]:
        first, *inner = self.encoder.weights
        return [
            *(Trainable(weights, rate, l2) for weights in (first, self.decoder)),
            Trainable(self.shared, rate * share, l2),
            *(Trainable(weights, rate * INNER_RATE, l2 * INNER_L2) for weights in inner),
            *(Trainable(bias, rate) for bias in self.encoder.biases),
        ]


def encode_users(arrays: Arrays, activation: str, histories: Ratings, inputs: Floats) -> Floats:
    """The codes that a stored user-side encoder gives to histories."""
    shape = histories.n_users, histories.n_items
    cells, order = Cells.at(histories.users, histories.items, shape)
    with threads_for(len(histories)):
        return Encoder.restore(arrays, activation)(
            cells, torch.from_numpy(inputs[None, order])
        ).numpy()


def activate_output(linear: Tensor, activation: str, scale: Scale) -> Tensor:
    """Apply the output activation, fitted to the scale with a slope of about 1 in its middle.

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
