"""The round loop. It knows the clients only through a cohort, and checks every reply."""

import time
from collections.abc import Sequence
from typing import Literal

import numpy as np
from msgspec.structs import replace
from threadpoolctl import ThreadpoolController

from apkjury.arrays import UNLABELLED
from apkjury.detector.detector import Detector
from apkjury.errors import UserError, require
from apkjury.features.feature import Feature
from apkjury.federation import checks
from apkjury.federation.inquiry import Inquiry, rejection_notes
from apkjury.federation.messages import Cohort, Score, Train
from apkjury.federation.panel import Panel, trusted_rows
from apkjury.federation.plan import Plan
from apkjury.federation.standing import Standing
from apkjury.federation.strategies.base import Merged, Round
from apkjury.metrics import Tally, histogram_levels, threshold_for_fpr
from apkjury.results.federation import RoundRecord
from apkjury.training.fit import is_sound
from apkjury.training.randomness import stream
from apkjury.training.run import draft_card
from apkjury.wording import listed


class Diverged(UserError):
    """A round gave no usable model."""


class Coordinator:
    """From `preparation.prepare`, call `run_round` as often as the plan says, then `detector`."""

    def __init__(self, cohort: Cohort, features: Sequence[Feature], plan: Plan) -> None:
        self._cohort, self._features, self._plan = cohort, features, plan
        self._settings = plan.settings
        self._trusted = None if plan.trusted is None else trusted_rows(plan.trusted, features)
        self._blas = ThreadpoolController()

    def run_round(self, standing: Standing) -> Standing:
        """Have the clients train, and merge their updates. The new record has no metrics yet."""
        start, names, before = time.perf_counter(), self._cohort.names, standing.network
        inquiry, invited = Inquiry(self._cohort), self._invite(standing)
        # BLAS threads would fight the clients' threads, and make sums depend on their number.
        with self._blas.limit(limits=1):
            clients, updates, rows, accuracies = inquiry.updates(
                self._request(standing), invited, standing.client_rows
            )
            answered, merged = set(inquiry.answered), Merged(np.zeros(1), None, standing.state)
            panel = Panel(inquiry, standing, self._settings, self._trusted)
            if len(clients):
                judge = panel.judge if self._has_jurors(standing) else None
                by_class = standing.client_rows[clients, :UNLABELLED]
                replies = Round(
                    before, clients, len(names), updates, rows, by_class, accuracies, judge
                )
                merged = self._plan.strategy.merge(replies, standing.state)
        network = before.with_parameters(before.parameters + merged.step)
        most_failed = not len(clients) and 2 * len(inquiry.rejected) > len(invited)
        if most_failed or not is_sound(network.parameters):
            cause = f"Training diverged in round {len(standing.rounds) + 1}."
            raise Diverged(" ".join([cause, *rejection_notes(inquiry.rejected), "Lower --rate."]))
        weights = np.zeros(len(names))
        weights[clients] = 0 if merged.weights is None else merged.weights
        record = RoundRecord(
            number=len(standing.rounds) + 1,
            seconds=time.perf_counter() - start,
            merged=len(clients),
            weights=None if merged.weights is None else tuple(weights.tolist()),
            absent=tuple(names[client] for client in invited if client not in answered),
            rejected=dict(sorted(inquiry.rejected.items())),
            discounted={names[client]: why for client, why in merged.discounted.items()},
            bytes_up=len(answered) * before.parameters.nbytes,
            bytes_down=(len(invited) + panel.models_sent) * before.parameters.nbytes,
        )
        rounds = (*standing.rounds, record)
        return replace(standing, network=network, state=merged.state, rounds=rounds)

    def tally(
        self, standing: Standing, rows: Literal["validation", "test"], threshold: float = 0.5
    ) -> tuple[Tally, list[str]]:
        """The clients' summed histograms of held-out scores, and notes on any rejected."""
        levels, inquiry = histogram_levels(threshold), Inquiry(self._cohort)
        # What the shares held out allow, so that no client outweighs the rows that it declared.
        kept = (1 - self._settings.test_share) * (1 - self._settings.validation_share())
        most = 4 * (standing.client_rows.sum(axis=1) + 2) / kept

        def problem(client: int, reply: object) -> str | None:
            return checks.histogram_problem(reply, len(levels), most[client])

        request = Score(rows, standing.inputs, standing.network, threshold)
        counts = np.zeros((2, len(levels)), np.int64)
        # Labels that the model may not learn from may not measure it, or set its threshold.
        shut_out = self._plan.strategy.shut_out(standing.state)
        asked = [client for client in standing.members if client not in shut_out]
        for _, reply in inquiry.ask(request, asked or standing.members, problem):
            counts += reply
        notes = rejection_notes(inquiry.rejected)
        if shut_out and asked:
            names = listed(self._cohort.names[client] for client in sorted(shut_out))
            notes.append(f"Left out the {rows} rows of {names}, which the strategy shut out.")
        return Tally(levels, counts), notes

    def detector(self, standing: Standing) -> Detector:
        """The detector as it stands, with its threshold and a card that has no figures yet."""
        settings, rounds, inputs = self._settings, standing.rounds, standing.inputs
        require(any(record.merged for record in rounds), "No round had a usable update.")
        rejected = {name: why for record in rounds for name, why in record.rejected.items()}
        notes = [*self._plan.notes, *standing.notes, *rejection_notes(rejected)]
        threshold = settings.fixed_threshold
        if settings.fpr:
            tally, more_notes = self.tally(standing, "validation")
            threshold, notes = threshold_for_fpr(tally, settings.fpr), notes + more_notes
        features = tuple(self._features[column] for column in inputs.columns)
        where = (
            f"by {len(standing.members):,} clients in {len(rounds)} rounds of {settings.strategy}"
        )
        if settings.jurors and not self._has_jurors(standing):
            settings = replace(settings, jurors="none")
        card = draft_card(settings, self._plan.recipe, len(features), where, notes)
        prevalence = standing.prevalence[None]
        return Detector(features, inputs.scaling, standing.network, threshold, prevalence, card)

    def _has_jurors(self, standing: Standing) -> bool:
        return self._settings.jurors in ("clients", "trusted") or standing.firing_rates is not None

    def _invite(self, standing: Standing) -> list[int]:
        count = max(1, round(self._settings.participation * len(standing.members)))
        rng = stream(self._settings.seed, "participation", len(standing.rounds))
        return sorted(rng.choice(standing.members, count, replace=False).tolist())

    def _request(self, standing: Standing) -> Train:
        number, strategy = len(standing.rounds), self._plan.strategy
        descent = self._plan.recipe.descent_at(number, self._settings.rounds)
        request = Train(
            number,
            standing.inputs,
            standing.network,
            descent,
            strategy.needs_accuracy,
            standing.malware_share,
            # To jurors, an honest client with little malware would look like one that hides it.
            cautious=self._has_jurors(standing),
        )
        return strategy.instruct(request)
