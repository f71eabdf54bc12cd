"""The coordinate-wise median (Yin et al., 2018)."""

from apkjury.federation.strategies.base import (
    Merged,
    Round,
    State,
    Strategy,
    minority,
    trimmed_mean,
)


class Median(Strategy):
    def merge(self, replies: Round, state: State) -> Merged:
        return Merged(trimmed_mean(replies.updates, minority(len(replies.updates))))
