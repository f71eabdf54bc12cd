"""Multi-Krum (Blanchard et al., 2017): the mean of the updates nearest to their neighbours."""

import numpy as np

from apkjury.federation.strategies.base import (
    Merged,
    Robust,
    Round,
    State,
    minority,
    weighted_mean,
)


class MultiKrum(Robust):
    def merge(self, replies: Round, state: State) -> Merged:
        count = len(replies.updates)
        faulty = minority(count, self.faulty_share)
        products = (replies.updates @ replies.updates.T).astype(np.float64)
        squares = products.diagonal()
        distances = np.sort(squares[:, None] + squares - 2 * products)
        neighbours = max(1, count - faulty - 2)
        ranked = np.argsort(distances[:, 1 : neighbours + 1].sum(axis=1), kind="stable")
        chosen = np.isin(np.arange(count), ranked[: count - faulty])
        dropped = dict.fromkeys(replies.clients[~chosen].tolist(), "far from the other updates")
        return Merged(*weighted_mean(replies.updates, chosen * 1.0), discounted=dropped)
