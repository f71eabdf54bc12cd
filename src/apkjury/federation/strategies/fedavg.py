"""FedAvg (McMahan et al., 2017): the mean of the client models, weighted by their rows."""

from apkjury.federation.strategies.base import Merged, Round, State, Strategy, weighted_mean


class FedAvg(Strategy):
    def merge(self, replies: Round, state: State) -> Merged:
        return Merged(*weighted_mean(replies.updates, replies.rows))
