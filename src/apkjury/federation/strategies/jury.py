"""The jury."""

from apkjury.federation.strategies.base import Merged, Round, State, Strategy, weighted_mean


class Jury(Strategy):
    uses_jurors = True

    def merge(self, replies: Round, state: State) -> Merged:
        return Merged(*weighted_mean(replies.updates, replies.rows))
