"""A feed-forward network: a flat float32 vector and its layer sizes. Needs NumPy alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Literal, Self, TypeAlias

import numpy as np

from apkjury.arrays import Floats, Sparse

Activation: TypeAlias = Literal["relu", "sigmoid"]


@dataclass(frozen=True, eq=False)
class Network:
    """Inputs, any hidden layers, and one output whose sigmoid is the score."""

    sizes: tuple[int, ...]
    parameters: Floats
    activation: Activation = "relu"

    @classmethod
    def initial(
        cls, sizes: Sequence[int], rng: np.random.Generator, activation: Activation = "relu"
    ) -> Self:
        """Glorot-uniform weights and zero biases, as Keras starts."""
        network = cls(tuple(sizes), np.zeros(parameter_count(sizes), np.float32), activation)
        for layer in network.layers:
            weights = layer[:-1]
            limit = np.sqrt(6 / sum(weights.shape))
            weights[:] = rng.uniform(-limit, limit, weights.shape)
        return network

    @property
    def layers(self) -> list[Floats]:
        return split_layers(self.parameters, self.sizes)

    def with_parameters(self, parameters: Floats) -> Self:
        return replace(self, parameters=np.asarray(parameters, np.float32))

    @cached_property
    def precise_layers(self) -> list[Floats]:
        return split_layers(self.parameters.astype(np.float64), self.sizes)

    def activate(self, sums: Floats) -> Floats:
        return np.maximum(sums, 0) if self.activation == "relu" else sigmoid(sums)

    def sums(self, inputs: Floats | Sparse) -> list[Floats]:
        """What each layer's units receive, for scaled rows, in float64."""
        sums: list[Floats] = []
        for layer in self.precise_layers:
            sums.append((self.activate(sums[-1]) if sums else inputs) @ layer[:-1])
            sums[-1] += layer[-1]
        return sums

    def logits(self, inputs: Floats | Sparse) -> Floats:
        # Rounding makes a row's score the same whichever other rows are scored with it.
        return self.sums(inputs)[-1][:, 0].astype(np.float32)


def parameter_count(sizes: Sequence[int]) -> int:
    return sum((inputs + 1) * outputs for inputs, outputs in pairwise(sizes))


def split_layers(parameters: Floats, sizes: Sequence[int]) -> list[Floats]:
    """Views of each layer as (inputs + 1) x outputs: the weights, then the biases."""
    layers, start = [], 0
    for inputs, outputs in pairwise(sizes):
        stop = start + (inputs + 1) * outputs
        layers.append(parameters[start:stop].reshape(inputs + 1, outputs))
        start = stop
    return layers


def sigmoid(logits: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-np.clip(logits, -700, 700, dtype=np.float64))))
