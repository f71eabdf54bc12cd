"""DW-FedAvg, from "A Dynamic Weighted Federated Learning for Android Malware Classification".

A client's weight grows when the accuracy that it reports rises, and shrinks when it falls.
The paper's equation 2 also divides by the number of clients, which would shrink the model every
round; that division is dropped.
"""

from dataclasses import dataclass

import numpy as np

from apkjury.errors import require
from apkjury.federation.strategies.base import Merged, Round, State, Strategy, weighted_mean


@dataclass
class DynamicWeights(Strategy):
    alpha: float = 0.2

    needs_accuracy = True

    def __post_init__(self) -> None:
        require(0 <= self.alpha < 1, "The alpha of dw-fedavg must be at least 0 and below 1.")

    def merge(self, replies: Round, state: State) -> Merged:
        size, clients = replies.cohort_size, replies.clients
        weights = state.get("weights", np.full(size, 1 / size)).copy()
        accuracies = state.get("accuracies", np.full(size, np.nan)).copy()
        # A first report has nothing to be compared with, and counts as a tie.
        trend = np.nan_to_num(np.sign(replies.accuracies - accuracies[clients]))
        weights[clients] *= 1 + self.alpha * trend
        weights /= weights.sum()
        accuracies[clients] = replies.accuracies
        step, shares = weighted_mean(replies.updates, weights[clients])
        return Merged(step, shares, {"weights": weights, "accuracies": accuracies})
