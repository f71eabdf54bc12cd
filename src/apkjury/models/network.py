"""A feed-forward network, the scaling of its inputs, and its optimizer's settings. NumPy only."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal, Self, TypeAlias

import msgspec
import numpy as np

from apkjury.arrays import Floats, Sparse
from apkjury.errors import require
from apkjury.models.base import sigmoid
from apkjury.text import option

Optimizer: TypeAlias = Literal["sgd", "adam"]

USUAL_FIRINGS = 64


class OptimizerSettings(msgspec.Struct, frozen=True):
    """How each batch moves the parameters."""

    rate: float
    batch: int = 32
    optimizer: Optimizer = "sgd"
    momentum: float = 0.0
    decay: float = 0.0
    """The L2 penalty."""
    proximal: float = 0.0
    """FedProx's pull towards the starting parameters."""
    hinge: bool = False
    """The SVM's squared hinge in place of cross-entropy."""
    weight_decay: float = 0.0
    """With Adam only, as in AdamW: each step shrinks the parameters by this times the rate."""
    logit_penalty: float = 0.0
    """Each row's loss gains half of this times the square of its log-odds."""

    def __post_init__(self) -> None:
        require(0 < self.rate < math.inf, f"The learning rate must be above 0, not {self.rate}.")
        require(1 <= self.batch <= 10**9, f"A batch cannot have {self.batch} rows.")
        require(self.optimizer in ("sgd", "adam"), "The optimizer must be sgd or adam.")
        require(0 <= self.momentum < 1, "Momentum must be at least 0 and below 1.")
        require(
            self.optimizer == "sgd" or not self.momentum,
            f"{option('momentum')} needs {option('optimizer', 'sgd')}.",
        )
        penalties = self.decay, self.proximal, self.weight_decay, self.logit_penalty
        require(min(penalties) >= 0, "Penalties cannot be negative.")


@dataclass(frozen=True, eq=False)
class Scaling:
    """Maps each feature's training range to [0, ceiling]; a value beyond it counts as its end.

    A feature that was constant in training maps to 0, since the network learnt nothing of it.
    """

    low: Floats
    high: Floats
    ceiling: float = 1.0
    logarithmic: bool = False
    """Whether values and ranges first go through `signed_log`, so that a few huge counts do not
    squeeze all the others towards 0."""

    @classmethod
    def of(
        cls,
        low: Floats,
        high: Floats,
        prevalence: Floats,
        *,
        shrink: bool,
        logarithmic: bool = False,
    ) -> Self:
        """With `shrink`, the ceiling is lower where the average row has very many features.

        `logarithmic` has no effect where all values lie between -1 and 1.
        """
        firings = float(prevalence.sum())
        ceiling = math.sqrt(USUAL_FIRINGS / firings) if shrink and firings > USUAL_FIRINGS else 1.0
        return cls(low, high, ceiling, logarithmic and bool((low < -1).any() or (high > 1).any()))

    @cached_property
    def start_and_span(self) -> tuple[Floats, Floats]:
        """What to subtract from each feature, and to divide it by, after any logarithm."""
        low, high = (self._warp(end.astype(np.float64)) for end in (self.low, self.high))
        return low, np.where(high > low, high - low, np.inf)

    def apply(self, values: Floats | Sparse) -> Floats | Sparse:
        """Scale dense or CSR rows, keeping their form."""
        if isinstance(values, np.ndarray):
            return self._scale(values, slice(None))
        values = values.tocsr()  # A `DiskMatrix` is loaded here.
        sparse = type(values)
        if self._is_within_flags(values):
            if self.ceiling == 1:
                return values
            data = values.data.astype(np.float32, copy=False) * np.float32(self.ceiling)
            return sparse((data, values.indices, values.indptr), values.shape)
        at_zero = self._scale(np.zeros(len(self.low)), slice(None))
        data = self._scale(values.data, values.indices)
        if not at_zero.any():
            return sparse((data, values.indices, values.indptr), values.shape)
        data -= at_zero[values.indices]
        scaled = sparse((data, values.indices, values.indptr), values.shape)
        return scaled + sparse(np.ones((values.shape[0], 1), np.float32)) @ sparse([at_zero])

    @cached_property
    def _is_for_flags(self) -> bool:
        return not self.low.any() and bool(np.isin(self.high, (0, 1)).all())

    def _is_within_flags(self, values: Sparse) -> bool:
        """True for the usual 0/1 table, which only the ceiling changes."""
        if not self._is_for_flags:
            return False
        within = values.data.min(initial=0) >= 0 and values.data.max(initial=0) <= 1
        return bool(within and (self.high.all() or not (self.high == 0)[values.indices].any()))

    def _scale(self, values: Floats, columns: Any) -> Floats:
        start, span = self.start_and_span
        scaled = np.subtract(self._warp(values), start[columns], dtype=np.float64)
        scaled /= span[columns]
        return np.asarray(np.clip(scaled, 0, 1, out=scaled), np.float32) * np.float32(self.ceiling)

    def _warp(self, values: Floats) -> Floats:
        return signed_log(values) if self.logarithmic else values


def signed_log(values: Floats) -> Floats:
    """log(1 + |x|) with the sign of x."""
    values = np.asarray(values, np.float64)
    return np.asarray(np.copysign(np.log1p(np.abs(values)), values))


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

    @cached_property
    def _sums_at_zero(self) -> list[Floats]:
        """What each layer's units receive when all inputs are 0."""
        sums = [self.precise_layers[0][-1]]
        for layer in self.precise_layers[1:]:
            sums.append(self.activate(sums[-1]) @ layer[:-1] + layer[-1])
        return sums

    def precise_logits(self, inputs: Floats | Sparse, slopes: list[Floats] | None = None) -> Floats:
        """The log-odds of scaled rows, in float64.

        Each layer passes on how it differs from when all inputs are 0. For each hidden layer,
        `slopes` gains the units' change in output over their change in input.
        """
        run = inputs @ self.precise_layers[0][:-1]
        for layer, start in zip(self.precise_layers[1:], self._sums_at_zero, strict=False):
            if self.activation == "relu":
                rise = np.maximum(run, -start, out=run if slopes is None else None)
                rise -= np.maximum(-start, 0)
            else:
                rise = self.activate(start + run) - self.activate(start)
            if slopes is not None:
                with np.errstate(invalid="ignore"):  # `fmax` turns 0 / 0 into 0
                    slopes.append(np.fmax(np.divide(rise, run, out=run), 0, out=run))
            run = rise @ layer[:-1]
        return np.asarray(run[:, 0] + self._sums_at_zero[-1])

    def logits(self, inputs: Floats | Sparse) -> Floats:
        # Rounding makes a row's score the same whichever other rows are scored with it.
        return self.precise_logits(inputs).astype(np.float32)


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
