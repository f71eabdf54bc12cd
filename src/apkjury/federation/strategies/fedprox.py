"""FedProx (Li et al., 2020): clients are pulled towards the model that the round began with."""

from dataclasses import dataclass

from msgspec.structs import replace

from apkjury.federation.messages import Train
from apkjury.federation.strategies.base import Merged, Round, State, Strategy, weighted_mean


@dataclass
class FedProx(Strategy):
    mu: float = 0.01

    def instruct(self, request: Train) -> Train:
        return replace(request, descent=replace(request.descent, proximal=self.mu))

    def merge(self, replies: Round, state: State) -> Merged:
        return Merged(*weighted_mean(replies.updates, replies.rows))
