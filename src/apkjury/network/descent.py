"""The settings of gradient descent."""

import math
from typing import Literal, TypeAlias

import msgspec

from apkjury.errors import require

Optimizer: TypeAlias = Literal["sgd", "adam"]


class Descent(msgspec.Struct, frozen=True):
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

    def __post_init__(self) -> None:
        require(0 < self.rate < math.inf, f"The learning rate must be above 0, not {self.rate}.")
        require(1 <= self.batch <= 10**9, f"A batch cannot have {self.batch} rows.")
        require(self.optimizer in ("sgd", "adam"), "The optimizer must be sgd or adam.")
        require(0 <= self.momentum < 1, "Momentum must be at least 0 and below 1.")
        require(
            self.optimizer == "sgd" or not self.momentum, "Momentum goes with --optimizer sgd only."
        )
        require(self.decay >= 0 and self.proximal >= 0, "Penalties cannot be negative.")
