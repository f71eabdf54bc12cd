"""The coordinate-wise trimmed mean (Yin et al., 2018)."""

from apkjury.federation.strategies.base import Merged, Robust, Round, State, minority, trimmed_mean


class TrimmedMean(Robust):
    def merge(self, replies: Round, state: State) -> Merged:
        cut = minority(len(replies.updates), self.faulty_share)
        return Merged(trimmed_mean(replies.updates, cut))
