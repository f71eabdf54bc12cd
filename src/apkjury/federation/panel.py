"""Collecting jurors' votes: the clients', or the coordinator's on trusted or stand-in rows."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from apkjury.arrays import BENIGN, MALWARE, Floats, Ints
from apkjury.errors import require
from apkjury.features.feature import Feature
from apkjury.federation import checks
from apkjury.federation.inquiry import Inquiry
from apkjury.federation.messages import Judge
from apkjury.federation.settings import FederationSettings
from apkjury.federation.stand_ins import draw
from apkjury.federation.standing import Standing
from apkjury.federation.strategies.jury import SHUT_OUT
from apkjury.federation.votes import FEWEST_ROWS, vote
from apkjury.tables.align import line_up
from apkjury.tables.table import Table
from apkjury.training.randomness import stream

MAX_JURORS = 15
TRUSTED_ROWS_PER_CLASS = 256


def trusted_rows(table: Table, features: Sequence[Feature]) -> Table:
    """The trusted table in the federation's columns."""
    fewest = min(int((table.labels == label).sum()) for label in (BENIGN, MALWARE))
    require(fewest >= FEWEST_ROWS, f"A trusted table needs {FEWEST_ROWS} rows of each class.")
    lined = line_up(table, features)
    require(lined.known.mean() >= 0.5, "The trusted table lacks most of the federation's features.")
    return lined


class Panel:
    """One round's jurors."""

    def __init__(
        self,
        inquiry: Inquiry,
        standing: Standing,
        settings: FederationSettings,
        trusted: Table | None,
    ) -> None:
        self._inquiry, self._standing, self._trusted = inquiry, standing, trusted
        self._rng = stream(settings.seed, "jurors", len(standing.rounds))
        self.models_sent = 0

    def judge(self, updates: Sequence[Floats], suspects: Ints, credibility: Floats) -> Floats:
        """See `Round.judge`."""
        standing = self._standing
        request = Judge(
            len(standing.rounds), standing.inputs, standing.network, list(updates), suspects
        )
        if self._trusted is not None:
            rows = standing.inputs.of(self._trusted.values), self._trusted.labels
            votes = [vote(request, *rows, self._rng, TRUSTED_ROWS_PER_CLASS)]
        elif standing.firing_rates is not None:
            votes = self._stand_in(request, standing.firing_rates, credibility)
        else:
            votes = self._ask_clients(request, credibility)
        return np.array(votes).reshape(len(votes), len(updates), 2 + len(suspects))

    def _stand_in(self, request: Judge, rates: Floats, credibility: Floats) -> list[Floats]:
        votes = []
        for juror in self._choose(np.flatnonzero(rates.any(axis=(1, 2))), credibility):
            values, labels = draw(rates[juror], self._standing.client_rows[juror], self._rng)
            votes.append(vote(request, request.inputs.scaling.apply(values), labels, self._rng))
        return votes

    def _ask_clients(self, request: Judge, credibility: Floats) -> list[Floats]:
        jurors = self._choose(np.array(sorted(self._inquiry.answered)), credibility)
        self.models_sent += len(jurors) * len(request.updates)
        # A secret order keeps the models unnamed. Each is judged alone, so no vote depends on it.
        order = np.random.default_rng().permutation(len(request.updates))
        shuffled = replace(request, updates=[request.updates[i] for i in order])
        shape = len(order), 2 + len(request.suspects)
        replies = self._inquiry.ask(
            shuffled, jurors, lambda _, reply: checks.votes_problem(reply, shape)
        )
        return [cast[np.argsort(order)] for _, cast in sorted(replies, key=lambda each: each[0])]

    def _choose(self, clients: Ints, credibility: Floats) -> list[int]:
        if (credible := credibility[clients] >= SHUT_OUT).any():
            clients = clients[credible]
        if len(clients) > MAX_JURORS:
            chances = credibility[clients] + 1e-9
            clients = self._rng.choice(clients, MAX_JURORS, False, chances / chances.sum())
        return [int(client) for client in clients]
