"""The interface of a strategy, and the arithmetic that several strategies share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from apkjury.arrays import Bools, Floats, Ints
from apkjury.errors import require
from apkjury.federation.backdoors import TriggerSearch
from apkjury.federation.messages import Train
from apkjury.models.network import Network

State: TypeAlias = dict[str, Floats]
"""All that a strategy remembers, so that a checkpoint can hold it. Empty in the first round."""


@dataclass(frozen=True, eq=False)
class Round:
    """A round's usable replies, in the order of the clients' numbers."""

    network: Network
    """The model that the round began with."""
    clients: Ints
    """The client of each reply, out of `cohort_size`."""
    cohort_size: int
    updates: Floats
    """Replies x parameters: each client's model minus that one. A strategy may overwrite it."""
    rows: Floats
    class_rows: Ints
    """Replies x (benign, malware), as declared before the first round; 0 for a private client."""
    accuracies: Floats
    """On each client's own validation rows; NaN unless asked for."""
    judge: Callable[[Sequence[Floats], Ints, Floats], Floats] | None
    """Takes candidate updates, suspect features, and each client's credibility as a juror. Gives
    jurors x candidates x questions, as in `jurors.vote`. None where there are no jurors."""
    request: Train | None = None
    """What the clients were asked."""
    unlike: Bools | None = None
    """For each client of the cohort, whether its apps have other features than most clients'."""
    present: Ints | None = None
    """Clients of the cohort x inputs, where most clients are unlike: the features of each."""
    trusted_update: Floats | None = None
    """If the strategy `needs_trusted`: the update that the trusted table gives the coordinator."""
    inverted: Bools | None = None
    """For each reply, whether its client's counts suggest that it has swapped the labels."""
    search: TriggerSearch | None = None
    """If the strategy `adapts`, and the network can be searched for backdoor triggers."""


@dataclass(frozen=True, eq=False)
class Merged:
    step: Floats
    """What to add to the model's parameters."""
    weights: Floats | None = None
    """Each reply's share, if the rule has such a thing."""
    state: State = field(default_factory=dict)
    discounted: dict[int, str] = field(default_factory=dict)
    """Why a client, by its number, got less weight."""
    triggers: tuple[Ints, ...] = ()
    """Sets of inputs that the clients must remove as backdoor triggers in the next round."""


class Strategy(ABC):
    """A rule that merges client updates. It keeps no state of its own between rounds."""

    needs_accuracy = False
    needs_trusted = False
    uses_jurors = False
    works_on_sums = False
    """Whether it can be given the weighted mean as its only reply, as in secure aggregation."""
    adapts = False
    """Whether the coordinator hardens against backdoors, and suits the run to unlike clients."""
    gradient_steps = 0
    """If not 0, a round is this many merges, and each update is minus a client's gradient."""

    def instruct(self, request: Train) -> Train:
        """Adjust how the clients train."""
        return request

    def shut_out(self, state: State) -> set[int]:
        """The clients, by number, whose labels are not to be believed."""
        return set()

    @abstractmethod
    def merge(self, replies: Round, state: State) -> Merged:
        """The step to the next model."""


def per_client(state: State, name: str, clients: int, first: float) -> Floats:
    """A copy of what the state holds for each client. One that is new starts at `first`."""
    known = state.get(name, np.zeros(0))
    return np.append(known, np.full(clients - len(known), first))


def weighted_mean(updates: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The mean, and the weights rescaled to sum to 1."""
    shares = weights / weights.sum()
    return shares.astype(np.float32) @ updates, shares


@dataclass
class Robust(Strategy):
    """A Byzantine-robust rule that is told what share of the clients may be attackers."""

    faulty_share: float = 0.3

    def __post_init__(self) -> None:
        require(
            0 <= self.faulty_share <= 0.5,
            f"A strategy can leave out at most 0.5 of the clients, not {self.faulty_share:g}.",
        )


def minority(count: int, share: float = 0.5) -> int:
    """This share of `count`, rounded up, but always fewer than half."""
    return min(math.ceil(round(share * count, 9)), (count - 1) // 2)


def trimmed_mean(updates: Floats, cut: int) -> Floats:
    """Each parameter's mean without its `cut` lowest and highest values."""
    count, size = updates.shape
    block = max(1, (1 << 18) // count)  # so that no second copy of the updates is held
    blocks = (np.sort(updates[:, start : start + block].T) for start in range(0, size, block))
    return np.concatenate([ordered[:, cut : count - cut].mean(axis=1) for ordered in blocks])
