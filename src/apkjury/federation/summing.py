"""Answers as vectors of whole numbers that add up, and the cohort that shows only their sum.

To the round loop, a `SummedCohort` is one large client. `secagg` does the cryptography.
"""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, Protocol, TypeAlias

import msgspec
import numpy as np
from cryptography.hazmat.primitives.asymmetric import ec

from apkjury.arrays import UNLABELLED, Bools, Floats, Ints
from apkjury.federation import secagg
from apkjury.federation.messages import (
    NOISY_LEVELS,
    Cohort,
    CountPairs,
    Describe,
    Request,
    Score,
    Train,
    Update,
)
from apkjury.federation.secagg import Aggregator, Mask, Masked, Participant, Restarted, Violation
from apkjury.metrics import histogram_levels
from apkjury.models.fitting import is_sound
from apkjury.text import option
from apkjury.training.statistics import FeatureStatistics

# Fractions are multiples of 1 / SCALE. A sum of rows x change may reach 5e11 before it wraps.
SCALE = 2.0**24
# A client lacks a class if that is a smaller share of its labelled rows.
LACKING_SHARE = 0.005
WORDS_PER_FEATURE, OTHER_WORDS = 8, 7

Summable: TypeAlias = Describe | CountPairs | Train | Score


class Summed(msgspec.Struct, frozen=True, tag="Summed"):
    """Asks for the answer to a request, as a `Masked` vector."""

    mask: Mask
    request: Summable


Step: TypeAlias = secagg.Greet | secagg.Share | Summed | secagg.Confirm | secagg.Unmask
"""A message of secure aggregation. The answer is a `secagg.Reply`."""


def contribute(
    participant: Participant, message: Summed, answer: object, terms: str = ""
) -> Masked | Restarted:
    """A client's reply, from its `answer` to the request, which must not leave unmasked.

    `terms` identifies whatever else gives the request its meaning. It must be the same for all.
    """
    if not participant.can_mask(message.mask):
        return Restarted()
    vector = _as_vector(message.request, answer)
    if vector is None:
        return Masked(b"")
    encoded = msgspec.msgpack.encode((terms, message.request), enc_hook=_plain)
    return participant.mask(message.mask, hashlib.sha256(encoded).digest(), vector)


def vector_size(request: Summable, features: int) -> int:
    match request:
        case Describe():
            return OTHER_WORDS + WORDS_PER_FEATURE * features
        case CountPairs():
            return len(request.columns) * (len(request.columns) + 1) // 2
        case Train():
            return 1 + request.network.parameters.size
        case Score(rows="training"):
            return 2 * len(NOISY_LEVELS)
        case Score():
            return 2 * len(histogram_levels(request.threshold))


def _as_vector(request: Summable, answer: object) -> Ints | None:
    """None if the answer holds nothing to add."""
    if isinstance(answer, FeatureStatistics):
        return _statistics_vector(answer)
    if isinstance(answer, Update) and isinstance(request, Train):
        if not (answer.rows and is_sound(answer.parameters)):
            return None
        change = np.subtract(answer.parameters, request.network.parameters, dtype=np.float64)
        return np.append(answer.rows, _fixed(answer.rows * change))
    if not isinstance(answer, np.ndarray):
        return None
    # Even if all are 0: "nothing to add" would tell that this client lacks the chosen features.
    if isinstance(request, CountPairs):
        return np.asarray(answer[np.tri(len(answer), dtype=bool)])
    return answer.ravel() if answer.any() else None


def _statistics_vector(statistics: FeatureStatistics) -> Ints:
    """A maximum is no sum, so the ends of ranges go as logarithms, for their geometric mean."""
    labelled, low, high = statistics.rows[:UNLABELLED], statistics.low, statistics.high
    lacks_a_class = labelled.min() < LACKING_SHARE * labelled.sum()
    is_amount = (high > 0) & (high != 1)
    parts = (
        *(
            statistics.rows,
            [statistics.noisy, lacks_a_class],
            labelled * (not lacks_a_class),
            statistics.fired,
        ),
        *(high > 0, is_amount, _fixed(np.log2(np.where(is_amount, high, 1)))),
        *(low < 0, _fixed(np.log2(np.where(low < 0, -low, 1)))),
    )
    return np.concatenate([np.ravel(part).astype(np.int64) for part in parts])


def _statistics_of(total: Ints) -> tuple[FeatureStatistics, Ints]:
    """Also how many clients have each feature."""
    *fired, having, amounts, highs, negative, lows = total[OTHER_WORDS:].reshape(
        WORDS_PER_FEATURE, -1
    )

    def mean(logarithms: Ints, count: Ints) -> Floats:
        return np.asarray(np.exp2((logarithms / SCALE / np.maximum(count, 1)).clip(-126, 127)))

    high = np.where(2 * amounts >= having, mean(highs, amounts), 1) * (having > 0)
    low = np.where(negative > 0, -mean(lows, negative), 0)
    ranges = low.astype("f4"), high.astype("f4")
    return FeatureStatistics(total[:3], np.array(fired), *ranges), having


def _fixed(values: Floats) -> Ints:
    return np.asarray(np.rint(values.astype(np.float64) * SCALE).clip(-(2**62), 2**62), np.int64)


def _plain(value: Any) -> object:
    if isinstance(value, type):  # the kind of a model of the user's own
        return value.__name__
    return value.dtype.str, value.shape, value.tobytes()


class MaskingCohort(Protocol):
    """Clients that take part in secure aggregation."""

    @property
    def names(self) -> Sequence[str]: ...

    @property
    def roster(self) -> tuple[str, ...]:
        """As in `secagg.Share`."""
        ...

    @property
    def scope(self) -> str: ...

    def ask(self, request: Request | Step, clients: Sequence[int]) -> Iterator[tuple[int, object]]:
        """As in `Cohort`."""
        ...


class SummedCohort:
    """One client, whose answers are the sums of the real clients' answers."""

    names = ("all clients together",)

    def __init__(self, clients: MaskingCohort, features: int) -> None:
        self.clients, self._features = clients, features
        self._aggregator = Aggregator(())
        self.summed: list[int] = []
        """The clients in the last sum."""
        self.answered: set[int] = set()
        """Those that answered then, even if they had nothing to add."""
        self.problem = ""
        """Why there was no sum, if there was none."""
        self._described: list[int] = []
        self.private = self.lacking_a_class = 0
        self.mixed_rows: Ints = np.zeros(2, np.int64)
        """From `Describe`: private clients, clients with one class, and the rest's class rows."""
        self.at_every_client: Bools = np.ones(features, bool)
        """From `Describe`: the features that all clients have. A private client has them all."""

    def ask(self, request: Request, clients: Sequence[int]) -> Iterator[tuple[int, object]]:
        assert isinstance(request, Summable)
        self.summed, self.answered, self.problem = [], set(), ""
        if not clients:
            return
        try:
            summed, total = self._total(request)
            answer = self._answer(request, total, len(summed))
        except Violation as violation:
            self.problem = str(violation)
            return
        self.summed = summed
        if isinstance(request, Describe):
            self._described = summed
        yield 0, answer

    def _total(self, request: Summable) -> tuple[list[int], Ints]:
        def exchange(
            message: secagg.Message, clients: Sequence[int]
        ) -> Iterator[tuple[int, object]]:
            step = Summed(message, request) if isinstance(message, Mask) else message
            for client, reply in self.clients.ask(step, clients):
                if isinstance(reply, Masked):
                    self.answered.add(client)
                yield client, reply

        if (roster := self.clients.roster) != self._aggregator.roster:
            self._aggregator = Aggregator(roster, self.clients.scope)
        size = vector_size(request, self._features)
        if isinstance(request, CountPairs):
            # Pairs repeat the counts, so a sum over other clients would reveal the difference.
            if found := self._aggregator.total(exchange, self._described, size, whole=True):
                return found
            raise Violation(
                "every client that sent counts must also send counts of pairs, for which a site "
                f"joins with {option('share_pairs', True)}"
            )
        if found := self._aggregator.total(exchange, range(len(roster)), size):
            return found
        raise Violation(f"fewer than {self._aggregator.threshold} clients had something to add")

    def _answer(self, request: Summable, total: Ints, clients: int) -> object:
        match request:
            case Describe():
                self.private, self.lacking_a_class = total[3:5].tolist()
                self.mixed_rows = total[5:OTHER_WORDS]
                statistics, having = _statistics_of(total)
                self.at_every_client = having >= clients
                return msgspec.structs.replace(statistics, noisy=self.private == clients)
            case CountPairs():
                pairs = np.zeros((len(request.columns),) * 2, np.int64)
                lower = np.tri(len(pairs), dtype=bool)
                pairs[lower] = pairs.T[lower] = total
                return pairs
            case Train():
                parameters = request.network.parameters + total[1:] / SCALE / max(1, total[0])
                if total[0] <= 0 or not is_sound(parameters):
                    raise Violation("a client sent an impossible update")
                # A lone update needs no weight, and clients may have joined since the first count.
                return Update(parameters.astype(np.float32), 1)
            case Score():
                return total.reshape(2, -1)


class SimulatedMasking:
    """Gives each client of a simulation a new identity, and runs the real protocol for it."""

    scope = "simulation"

    def __init__(self, cohort: Cohort) -> None:
        self._cohort, self.names = cohort, cohort.names
        curve = ec.SECP256R1()
        self._participants = [
            Participant(ec.generate_private_key(curve), self.scope) for _ in self.names
        ]
        self.roster = tuple(participant.identity for participant in self._participants)

    def ask(self, request: Request | Step, clients: Sequence[int]) -> Iterator[tuple[int, object]]:
        if isinstance(request, Summed):
            for client, reply in self._cohort.ask(request.request, clients):
                yield client, contribute(self._participants[client], request, reply)
        elif isinstance(request, Request):
            yield from self._cohort.ask(request, clients)
        else:
            yield from ((each, self._participants[each].answer(request)) for each in clients)
