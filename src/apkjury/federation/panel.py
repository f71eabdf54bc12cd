"""Collecting jurors' votes: the clients', or the coordinator's own on a trusted table."""

from collections.abc import Sequence

import numpy as np

from apkjury.arrays import BENIGN, MALWARE, Floats, Ints
from apkjury.errors import require
from apkjury.features.feature import Feature
from apkjury.federation import checks
from apkjury.federation.inquiry import Inquiry
from apkjury.federation.messages import Judge
from apkjury.federation.settings import FederationSettings
from apkjury.federation.standing import Standing
from apkjury.federation.votes import FEWEST_ROWS, vote
from apkjury.tables.align import line_up
from apkjury.tables.table import Table
from apkjury.training.randomness import stream

MAX_JURORS = 15
LEAST_CREDIBILITY = 0.1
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
        inputs, network = self._standing.inputs, self._standing.network
        # A secret order keeps the models unnamed. Each is judged alone, so no vote depends on it.
        order = np.random.default_rng().permutation(len(updates))
        number = len(self._standing.rounds)
        request = Judge(number, inputs, network, [updates[i] for i in order], suspects)
        if self._trusted is not None:
            rows = inputs.of(self._trusted.values), self._trusted.labels
            return vote(request, *rows, self._rng, TRUSTED_ROWS_PER_CLASS)[None, np.argsort(order)]

        jurors = np.array(sorted(self._inquiry.answered))
        if (credible := credibility[jurors] >= LEAST_CREDIBILITY).any():
            jurors = jurors[credible]
        if len(jurors) > MAX_JURORS:
            chances = credibility[jurors] + 1e-9
            jurors = self._rng.choice(jurors, MAX_JURORS, False, chances / chances.sum())
        self.models_sent += len(jurors) * len(updates)
        shape = len(updates), 2 + len(suspects)
        replies = self._inquiry.ask(
            request, jurors.tolist(), lambda _, reply: checks.votes_problem(reply, shape)
        )
        votes = [cast[np.argsort(order)] for _, cast in sorted(replies, key=lambda each: each[0])]
        return np.array(votes).reshape(len(votes), *shape)
