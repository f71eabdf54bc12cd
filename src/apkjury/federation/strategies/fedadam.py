"""FedAdam (Reddi et al., 2021): the coordinator runs Adam on the mean update."""

from dataclasses import dataclass

import numpy as np

from apkjury.errors import require
from apkjury.federation.strategies.base import Merged, Round, State, Strategy, weighted_mean

FIRST_DECAY, SECOND_DECAY, TAU = 0.9, 0.99, 1e-3


@dataclass
class FedAdam(Strategy):
    rate: float = 0.03

    def __post_init__(self) -> None:
        require(self.rate > 0, "The rate of fedadam must be above 0.")

    def merge(self, replies: Round, state: State) -> Merged:
        mean, shares = weighted_mean(replies.updates, replies.rows)
        first = FIRST_DECAY * state.get("first", 0.0) + (1 - FIRST_DECAY) * mean
        second = SECOND_DECAY * state.get("second", TAU**2) + (1 - SECOND_DECAY) * mean**2
        step = self.rate * first / (np.sqrt(second) + TAU)
        return Merged(step, shares, {"first": first, "second": second})
