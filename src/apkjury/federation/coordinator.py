"""The coordinator's round loop, and how it collects the jurors' votes.

It knows the clients only through a `Cohort`, and validates every reply.
"""

import time
from collections.abc import Sequence
from typing import Literal

import numpy as np
from msgspec.structs import replace
from threadpoolctl import ThreadpoolController

from apkjury.arrays import BENIGN, MALWARE, UNLABELLED, Bools, Floats, Ints
from apkjury.detector import Detector
from apkjury.errors import UserError, require
from apkjury.features.feature import Feature
from apkjury.federation import validation
from apkjury.federation.backdoors import TriggerSearch, monotone
from apkjury.federation.client import train_locally
from apkjury.federation.jurors import MIN_ROWS_PER_CLASS, synthetic_rows, vote
from apkjury.federation.messages import NOISY_LEVELS, Cohort, Judge, Score, Train
from apkjury.federation.own_model import OwnNetwork
from apkjury.federation.preparation import Plan, ServerState, prepare
from apkjury.federation.settings import FederationSettings
from apkjury.federation.strategies.base import Merged, Round, Strategy
from apkjury.federation.strategies.gradients import SummedGradients
from apkjury.federation.strategies.jury import SHUT_OUT
from apkjury.federation.validation import ReplyCollector, rejection_notes
from apkjury.metrics import (
    ScoreHistogram,
    collapse_of,
    histogram_levels,
    threshold_for_f1,
    threshold_for_fpr,
)
from apkjury.models.fitting import is_sound
from apkjury.models.network_model import NetworkModel
from apkjury.progress import Progress, silent
from apkjury.results.federation import RoundRecord
from apkjury.seeds import stream
from apkjury.tables.align import line_up
from apkjury.tables.table import Table
from apkjury.text import listed, option
from apkjury.training.run import initial_card

MAX_JURORS = 15
TRUSTED_ROWS_PER_CLASS = 256
NOISY_COLLAPSED_SHARE = 0.03
# With privacy: the gain for which the threshold is moved, and far more than a histogram's noise.
F1_GAIN, MAX_NOISE_PER_EPSILON = 0.01, 10_000


class Diverged(UserError):
    """A round gave no usable model."""


def collapse_advice(settings: FederationSettings) -> str:
    remedies = [f"more {option('rounds')}"]
    if settings.threshold or settings.fpr:
        remedies.append(f"another {option('fpr' if settings.fpr else 'threshold')}")
    if settings.epsilon:
        remedies.append(f"a larger {option('epsilon')}")
    if settings.strategy != "gradients":
        remedies.append(f"{option('strategy', 'gradients')}, which suits clients with one class")
    return f"No detector was saved. Try {', or '.join(remedies)}."


class Coordinator:
    """Call `prepare`, then `run_round` as often as the plan says, then `detector`."""

    def __init__(self, cohort: Cohort, features: Sequence[Feature], plan: Plan) -> None:
        self._cohort, self._features, self._plan = cohort, features, plan
        self._settings = plan.settings
        self._trusted = None if plan.trusted is None else trusted_rows(plan.trusted, features)
        self._blas = ThreadpoolController()
        self.noisy_collapse: str | None = None
        """After `detector` in a private run: what `collapse_of` says of the noisy scores."""

    def prepare(
        self, *, extracted: bool, nameable: Bools | None = None, progress: Progress = silent
    ) -> ServerState:
        """The state before the first round, as `preparation.prepare` makes it."""
        return prepare(
            *(self._cohort, self._features, self._plan),
            extracted=extracted,
            nameable=nameable,
            progress=progress,
        )

    def run_round(self, state: ServerState) -> ServerState:
        """Have the clients train, and merge their updates. The new record has no metrics yet."""
        start, names, before = time.perf_counter(), self._cohort.names, state.network
        collector, invited = ReplyCollector(self._cohort), self._invite(state)
        panel = JurorPanel(collector, state, self._settings, self._trusted)
        count = self._strategy(state).gradient_steps
        steps = range(min(count, 1) if state.private else count) or [None]
        asked, sent, received, after = invited, 0, 0, state
        # BLAS threads would fight the clients' threads, and make sums depend on their number.
        with self._blas.limit(limits=1):
            for step in steps:
                collector.answered.clear()
                clients, merged = self._merge(after, step, asked, collector, panel)
                network = after.network.with_parameters(after.network.parameters + merged.step)
                if self._settings.monotone and state.uncommon is not None:
                    network = monotone(network, state.uncommon)
                after = replace(after, network=network, strategy_state=merged.state)
                # Nobody waits twice in a round for a client that is away.
                sent, asked = sent + len(asked), sorted(collector.answered)
                received += len(asked)
        most_failed = not len(clients) and 2 * len(collector.rejected) > len(invited)
        if most_failed or not is_sound(network.parameters):
            cause = f"Training diverged in round {len(state.rounds) + 1}."
            raise Diverged(
                " ".join(
                    [cause, *rejection_notes(collector.rejected), f"Try a lower {option('rate')}."]
                )
            )
        weights = np.zeros(len(names))
        weights[clients] = 0 if merged.weights is None else merged.weights
        record = RoundRecord(
            number=len(state.rounds) + 1,
            seconds=time.perf_counter() - start,
            merged=len(clients),
            weights=None if merged.weights is None else tuple(weights.tolist()),
            absent=tuple(names[client] for client in invited if client not in asked),
            rejected=dict(sorted(collector.rejected.items())),
            discounted={names[client]: why for client, why in merged.discounted.items()},
            bytes_up=received * before.parameters.nbytes,
            bytes_down=(sent + panel.models_sent) * before.parameters.nbytes,
        )
        return replace(after, triggers=merged.triggers, rounds=(*state.rounds, record))

    def _merge(
        self,
        state: ServerState,
        gradient_step: int | None,
        asked: Sequence[int],
        collector: ReplyCollector,
        panel: "JurorPanel",
    ) -> tuple[Ints, Merged]:
        """Whose updates were usable, and what the strategy made of them."""
        request, size = self._request(state, gradient_step), len(self._cohort.names)
        clients, updates, rows, accuracies = collector.updates(request, asked, state.client_rows)
        if not len(clients):
            return clients, Merged(np.zeros(1), None, state.strategy_state, {}, state.triggers)
        unlike = np.isin(np.arange(size), state.profile.unlike if state.profile else ())
        by_feature = 2 * unlike.sum() > size and not isinstance(state.network, OwnNetwork)
        replies = Round(
            *(state.network, clients, size, updates, rows),
            class_rows=state.client_rows[clients, :UNLABELLED],
            accuracies=accuracies,
            judge=panel.judge if self._has_jurors(state) else None,
            request=request,
            unlike=unlike,
            present=state.present if by_feature else None,
            trusted_update=self._trusted_update(request),
            inverted=np.isin(clients, state.profile.inverted if state.profile else ()),
            search=self._search(state, request),
        )
        return clients, self._strategy(state).merge(replies, state.strategy_state)

    def _trusted_update(self, request: Train) -> Floats | None:
        if self._trusted is None or not self._plan.strategy.needs_trusted:
            return None
        rows = request.inputs.of(self._trusted.values), self._trusted.labels
        rng = stream(self._settings.seed, "trusted batches", request.round)
        trained, _ = train_locally(
            request, *rows, self._plan.recipe, self._settings, rng, lambda _: None
        )
        return trained.parameters - request.network.parameters

    def _search(self, state: ServerState, request: Train) -> TriggerSearch | None:
        if not state.profile or request.uncommon is None or request.gradient_step is not None:
            return None
        rng = stream(self._settings.seed, "triggers", request.round)
        return TriggerSearch.of(request, self._settings.rounds, state.profile.malware_rates, rng)

    def score_histogram(
        self, state: ServerState, rows: Literal["validation", "test"], threshold: float = 0.5
    ) -> tuple[ScoreHistogram, list[str]]:
        """The clients' summed histograms of held-out scores, and notes on any rejected."""
        levels, collector = histogram_levels(threshold), ReplyCollector(self._cohort)
        # What the shares held out allow, so that no client outweighs the rows that it declared.
        kept = (1 - self._settings.test_share) * (1 - self._settings.validation_share())
        most = 4 * (state.client_rows.sum(axis=1) + 2) / kept

        def problem(client: int, reply: object) -> str | None:
            return validation.histogram_problem(reply, len(levels), most[client])

        request = Score(rows, state.inputs, state.network, threshold)
        counts = np.zeros((2, len(levels)), np.int64)
        # Labels that the model may not learn from may not measure it, or set its threshold.
        shut_out = self._plan.strategy.shut_out(state.strategy_state)
        asked = [client for client in state.members if client not in shut_out]
        for _, reply in collector.ask(request, asked or state.members, problem):
            counts += reply
        notes = rejection_notes(collector.rejected)
        if shut_out and asked:
            names = listed(self._cohort.names[client] for client in sorted(shut_out))
            notes.append(f"Left out the {rows} rows of {names}, which the strategy shut out.")
        return ScoreHistogram(levels, counts), notes

    def detector(self, state: ServerState) -> Detector:
        """The detector as it stands, with its threshold and a card that has no figures yet."""
        settings, rounds, inputs = self._settings, state.rounds, state.inputs
        require(any(record.merged for record in rounds), "No round had a usable update.")
        rejected = {name: why for record in rounds for name, why in record.rejected.items()}
        notes = [*self._plan.notes, *state.notes, *rejection_notes(rejected)]
        threshold = settings.fixed_threshold
        if settings.fpr:
            histogram, more_notes = self.score_histogram(state, "validation")
            threshold, notes = threshold_for_fpr(histogram, settings.fpr), notes + more_notes
        elif settings.epsilon and state.private:
            threshold, more_notes = self._private_threshold(state)
            notes += more_notes
        features = tuple(self._features[column] for column in inputs.columns)
        members = self._count_members(state)
        where = f"by {members:,} clients in {len(rounds)} rounds of {settings.strategy}"
        if settings.jurors and not self._has_jurors(state):
            settings = replace(settings, jurors="none")
        if isinstance(state.network, OwnNetwork):
            fitted = state.network.model.fitted()
        else:
            model = NetworkModel(inputs.scaling, state.network)
            fitted = model.fitted_by(settings.model, self._plan.recipe)
        card = initial_card(settings, fitted, len(features), where, notes)
        prevalence = state.prevalence[None]
        if state.present is not None:
            # A row for each set of features, so that every member's table has full coverage.
            rows = state.client_rows.sum(axis=1)[: len(state.present)]
            share_having = np.maximum(rows @ state.present / rows.sum(), 1e-12)
            masks = np.unique(state.present[state.present.any(axis=1)], axis=0)
            prevalence = np.minimum(masks * prevalence / share_having, 1).astype(np.float32)
        low, high = inputs.scaling.low, inputs.scaling.high
        return Detector(features, fitted.model, threshold, low, high, prevalence, card)

    def _private_threshold(self, state: ServerState) -> tuple[float, list[str]]:
        """Clipped gradients favour the larger class, so the usual threshold may flag nothing."""
        settings, collector = self._settings, ReplyCollector(self._cohort)

        def problem(client: int, reply: object) -> str | None:
            most = 2 * state.client_rows[client].sum() + MAX_NOISE_PER_EPSILON / (
                settings.epsilon or 1
            )
            return validation.noisy_histogram_problem(reply, len(NOISY_LEVELS), most)

        shut_out = self._plan.strategy.shut_out(state.strategy_state)
        asked = [client for client in state.members if client not in shut_out] or state.members
        counts = np.zeros((2, len(NOISY_LEVELS)), np.int64)
        for _, reply in collector.ask(
            Score("training", state.inputs, state.network), asked, problem
        ):
            counts += reply
        threshold, notes = settings.fixed_threshold, rejection_notes(collector.rejected)
        histogram = ScoreHistogram(NOISY_LEVELS, counts)
        if not settings.threshold and counts.any():
            threshold = threshold_for_f1(histogram, threshold, F1_GAIN)
        if threshold != settings.fixed_threshold:
            notes.append(
                f"The threshold is {threshold:.3g}, which had the best F1 in the clients' noisy "
                "histograms of scores."
            )
        self.noisy_collapse = collapse_of(histogram, threshold, NOISY_COLLAPSED_SHARE)
        return threshold, notes

    def _count_members(self, state: ServerState) -> int:
        return len(state.members)

    def _strategy(self, state: ServerState) -> Strategy:
        split_by_class = state.profile and state.profile.split_by_class
        return SummedGradients() if split_by_class else self._plan.strategy

    def _has_jurors(self, state: ServerState) -> bool:
        if not self._strategy(state).uses_jurors:
            return False
        return self._settings.jurors in ("clients", "trusted") or state.firing_rates is not None

    def _invite(self, state: ServerState) -> list[int]:
        count = max(1, round(self._settings.participation * len(state.members)))
        rng = stream(self._settings.seed, "participation", len(state.rounds))
        return sorted(rng.choice(state.members, count, replace=False).tolist())

    def _request(self, state: ServerState, gradient_step: int | None) -> Train:
        number, strategy = len(state.rounds), self._strategy(state)
        descent = self._plan.recipe.optimizer_at(number, self._settings.rounds)
        request = Train(
            number,
            state.inputs,
            state.network,
            descent,
            strategy.needs_accuracy,
            state.malware_share,
            # To jurors, an honest client with little malware would look like one that hides it.
            cautious=self._has_jurors(state),
            # The first round's network is random, so there is nothing to search yet.
            uncommon=state.uncommon if number and not self._settings.monotone else None,
            triggers=state.triggers,
            gradient_step=gradient_step,
        )
        return strategy.instruct(request)


class JurorPanel:
    """One round's jurors: the clients, or the coordinator on trusted or synthetic rows."""

    def __init__(
        self,
        collector: ReplyCollector,
        state: ServerState,
        settings: FederationSettings,
        trusted: Table | None,
    ) -> None:
        self._collector, self._state, self._trusted = collector, state, trusted
        self._rng = stream(settings.seed, "jurors", len(state.rounds))
        self.models_sent = 0

    def judge(self, updates: Sequence[Floats], suspects: Ints, credibility: Floats) -> Floats:
        """See `Round.judge`."""
        state = self._state
        request = Judge(
            len(state.rounds), state.inputs, state.network, list(updates), suspects, state.triggers
        )
        if self._trusted is not None:
            rows = state.inputs.of(self._trusted.values), self._trusted.labels
            votes = [vote(request, *rows, self._rng, TRUSTED_ROWS_PER_CLASS)]
        elif state.firing_rates is not None:
            votes = self._synthetic_votes(request, state.firing_rates, credibility)
        else:
            votes = self._ask_clients(request, credibility)
        return np.array(votes).reshape(len(votes), len(updates), request.questions)

    def _synthetic_votes(self, request: Judge, rates: Floats, credibility: Floats) -> list[Floats]:
        votes = []
        for juror in self._choose(np.flatnonzero(rates.any(axis=(1, 2))), credibility):
            values, labels = synthetic_rows(rates[juror], self._state.client_rows[juror], self._rng)
            votes.append(vote(request, request.inputs.scaling.apply(values), labels, self._rng))
        return votes

    def _ask_clients(self, request: Judge, credibility: Floats) -> list[Floats]:
        jurors = self._choose(np.array(sorted(self._collector.answered)), credibility)
        self.models_sent += len(jurors) * len(request.updates)
        # A secret order keeps the models unnamed. Each is judged alone, so no vote depends on it.
        order = np.random.default_rng().permutation(len(request.updates))
        shuffled = replace(request, updates=[request.updates[i] for i in order])
        shape = len(order), request.questions
        replies = self._collector.ask(
            shuffled, jurors, lambda _, reply: validation.votes_problem(reply, shape)
        )
        return [cast[np.argsort(order)] for _, cast in sorted(replies, key=lambda each: each[0])]

    def _choose(self, clients: Ints, credibility: Floats) -> list[int]:
        if (credible := credibility[clients] >= SHUT_OUT).any():
            clients = clients[credible]
        if len(clients) > MAX_JURORS:
            chances = credibility[clients] + 1e-9
            clients = self._rng.choice(clients, MAX_JURORS, False, chances / chances.sum())
        return [int(client) for client in clients]


def trusted_rows(table: Table, features: Sequence[Feature]) -> Table:
    """The trusted table in the federation's columns."""
    fewest = min(int((table.labels == label).sum()) for label in (BENIGN, MALWARE))
    require(
        fewest >= MIN_ROWS_PER_CLASS,
        f"A trusted table needs at least {MIN_ROWS_PER_CLASS} rows of each class.",
    )
    lined = line_up(table, features)
    require(lined.known.mean() >= 0.5, "The trusted table lacks most of the federation's features.")
    return lined
