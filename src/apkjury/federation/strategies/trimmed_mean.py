"""The coordinate-wise trimmed mean (Yin et al., 2018)."""

from dataclasses import dataclass

from apkjury.federation.strategies.base import (
    Merged,
    Round,
    State,
    Strategy,
    minority,
    trimmed_mean,
)


@dataclass
class TrimmedMean(Strategy):
    faulty_share: float = 0.3
    """The share to cut from each end."""

    def merge(self, replies: Round, state: State) -> Merged:
        cut = minority(len(replies.updates), self.faulty_share)
        return Merged(trimmed_mean(replies.updates, cut))
